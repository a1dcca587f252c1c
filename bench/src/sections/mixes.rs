//! Reads and writes in the proportions of three production caches.
//!
//! The sizes, exponents and shares of writes are those of three clusters in Twitter's published
//! statistics: Yang, Yue and Rashmi, "A large scale analysis of hundreds of in-memory cache
//! clusters at Twitter", OSDI 2020. The traces are generated here.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::rounds::{column, interleave, median, ratio_cell};
use crate::subjects::builds::{AnyCache, BUILDS};
use crate::subjects::contender::{Contender, TASKS};
use crate::subjects::origin::{Origin, Reply, version_in};
use crate::subjects::request::PLAIN;
use crate::subjects::writer::Writer;
use crate::subjects::{ours, peers};
use crate::system::redis::Redis;
use crate::system::{cpu, link};
use crate::table::{Table, whole};
use crate::trace;

/// Bytes in a value, Zipf's exponent, and the percentage of writes.
const MIXES: [(usize, f64, u32); 3] = [(120, 1.64, 1), (1936, 1.07, 18), (2439, 1.10, 7)];
const KEYS: u32 = 100_000;
const CACHES: usize = 4;
const LINK: Duration = Duration::from_millis(1);
const ORIGIN: Duration = Duration::from_millis(1);
const WARM_UP: usize = 6_400;
const ROUNDS: usize = 5;
const REQUESTS: usize = 3_200;

#[derive(Clone, Copy)]
struct Step {
    id: u64,
    writes: bool,
}

struct Fleet {
    members: Vec<(Contender, Writer)>,
    /// For each id, the latest version whose write has returned.
    written: Arc<[AtomicU64]>,
}

struct Sample {
    rate: f64,
    calls: f64,
    stale: f64,
    micros: f64,
    redis_micros: f64,
}

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "Production-shaped mixes",
        format!(
            "{TASKS} tasks on {CACHES} caches, a link of {LINK:?} to Redis, an origin that takes \
             {ORIGIN:?}, and {} keys. A peer's write deletes its entry afterwards. A read is stale \
             if it gives an older version than a write that had returned before it began. CPU \
             leaves out the link's. {} requests to warm up, then {ROUNDS} interleaved rounds of \
             {}, the same for all: counts are their sums, and the rest their medians.",
            whole(KEYS.into()),
            whole(WARM_UP as f64),
            whole(REQUESTS as f64)
        ),
        "Mix | Contender | Origin reads | Stale reads | CPU a request, µs | × tower-cache-aside | In Redis, µs | Requests a second",
    );
    for (len, exponent, writes) in MIXES {
        let mut rng = fastrand::Rng::with_seed(2);
        let ids = trace::zipf(KEYS, exponent, WARM_UP + ROUNDS * REQUESTS);
        let step = |id| Step {
            id,
            writes: rng.u32(..100) < writes,
        };
        let steps: Vec<_> = ids.into_iter().map(step).collect();
        let (warm_up, steps) = steps.split_at(WARM_UP);

        let redis = Redis::start().await?;
        let reply = Reply {
            len,
            delay: Some(ORIGIN),
            rows: KEYS as usize,
            ..Reply::PLAIN
        };
        let (mut fleets, caches) = fleets(&redis, reply).await?;
        for fleet in &fleets {
            turn(fleet, warm_up, &redis).await?;
        }
        let samples = interleave(ROUNDS, &mut fleets, async |fleet, round| {
            turn(fleet, &steps[round * REQUESTS..][..REQUESTS], &redis).await
        })
        .await?;
        for (fleet, own) in fleets.iter().zip(&samples) {
            let micros = column(own, |s| s.micros);
            table.row([
                format!("{} B, {exponent:.2}, {writes}% writes", whole(len as f64)),
                fleet.members[0].0.name.into(),
                whole(own.iter().map(|s| s.calls).sum()),
                whole(own.iter().map(|s| s.stale).sum()),
                format!("{:.1}", median(&micros)),
                ratio_cell(&micros, &column(&samples[0], |s| s.micros)),
                format!("{:.1}", median(&column(own, |s| s.redis_micros))),
                whole(median(&column(own, |s| s.rate))),
            ]);
        }
        for cache in caches {
            cache.shutdown().await;
        }
    }
    table.print();
    Ok(())
}

async fn fleets(redis: &Redis, reply: Reply) -> Result<(Vec<Fleet>, Vec<AnyCache>)> {
    let url = link::open(redis.addr, LINK)?;
    let origins: [Origin; 6] = std::array::from_fn(|_| reply.origin());
    let mut fleets = origins.map(|_| Fleet {
        members: Vec::new(),
        written: (0..KEYS).map(|_| AtomicU64::new(0)).collect(),
    });
    let mut caches = Vec::new();
    for _ in 0..CACHES {
        let mut members = Vec::new();
        for (build, origin) in BUILDS.into_iter().zip(origins) {
            let cache = build.on_redis(&url, "mix")?;
            let mut contender = cache.contender(origin, &PLAIN);
            contender.client.get_one(0).await;
            members.push((contender, cache.writer(origin)));
            caches.push(cache);
        }
        members.extend([
            peers::writing_tower_http_cache(&url, origins[3]).await?,
            peers::writing_hitbox(&url, origins[4]).await?,
            peers::writing_hitbox_with_local_tier(&url, KEYS.into(), origins[5]).await?,
        ]);
        for (fleet, member) in fleets.iter_mut().zip(members) {
            fleet.members.push(member);
        }
    }
    ours::settle().await;
    Ok((fleets.into(), caches))
}

async fn turn(fleet: &Fleet, steps: &[Step], redis: &Redis) -> Result<Sample> {
    let first = &fleet.members[0].0;
    let own_cpu = || cpu::used().saturating_sub(link::cpu_used()).as_secs_f64();
    let (calls, redis_cpu) = (first.calls(), redis.cpu_seconds().await?);
    let (start, cpu) = (Instant::now(), own_cpu());
    let shares = steps.chunks(steps.len() / TASKS as usize);
    let tasks = shares
        .zip(fleet.members.iter().cycle())
        .map(|(steps, (contender, writer))| {
            let (steps, written, writer) = (steps.to_vec(), fleet.written.clone(), writer.clone());
            let (mut client, len) = (contender.client.fork(), first.origin.body().len());
            tokio::spawn(async move {
                let mut stale = 0;
                for Step { id, writes } in steps {
                    let written = &written[id as usize];
                    if writes {
                        written.fetch_max(version_in(&writer.write(id).await), SeqCst);
                    } else {
                        let expected = written.load(SeqCst);
                        let body = client.get_one(id).await;
                        ensure!(body.len() == len, "a body of {} bytes", body.len());
                        stale += u32::from(version_in(&body) < expected);
                    }
                }
                Ok(f64::from(stale))
            })
        });
    let stale = try_join_all(tasks)
        .await?
        .into_iter()
        .sum::<Result<f64>>()?;
    let requests = steps.len() as f64;
    Ok(Sample {
        rate: requests / start.elapsed().as_secs_f64(),
        micros: (own_cpu() - cpu) * 1e6 / requests,
        redis_micros: (redis.cpu_seconds().await? - redis_cpu) * 1e6 / requests,
        calls: (first.calls() - calls) as f64,
        stale,
    })
}
