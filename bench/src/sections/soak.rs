//! Memory under an endless supply of distinct keys, and what is left afterwards.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Response;
use http_body_util::Full;
use tokio::runtime::Handle;
use tower::Layer;
use tower_cache_aside::{Cache, CacheLayer};

use crate::subjects::client::Http;
use crate::subjects::contender::{Contender, NoBody, TASKS};
use crate::subjects::handler::handler;
use crate::subjects::origin::{Origin, Reply};
use crate::subjects::ours;
use crate::subjects::request::PLAIN;
use crate::system::memory;
use crate::system::redis::Redis;
use crate::table::{Table, mib, whole};

const CAPACITY: usize = 64 << 20;
const MAXMEMORY: &str = "128mb";
const LARGEST: usize = 256 << 10;
const STEPS: u64 = 10;

pub async fn run() -> Result<()> {
    soak(None, 10_000_000).await?;
    let redis = Redis::start().await?;
    redis.set_config("maxmemory", MAXMEMORY).await?;
    redis.set_config("maxmemory-policy", "allkeys-lru").await?;
    soak(Some(&redis), 500_000).await
}

async fn soak(redis: Option<&Redis>, keys: u64) -> Result<()> {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    pause().await;
    memory::trim();
    let (tasks_before, heap_before, resident_before) =
        (tasks(), memory::heap(), memory::resident()?);
    let builder = Cache::builder().local_capacity(CAPACITY);
    let (store, cache) = match redis {
        Some(redis) => (
            format!("Redis with `maxmemory {MAXMEMORY}`"),
            builder.redis(&redis.url).build()?,
        ),
        None => ("the memory store".into(), builder.build()?),
    };
    let origin = Reply {
        len: LARGEST,
        ..Reply::PLAIN
    }
    .origin();
    let service = CacheLayer::new(&cache, ours::policy()).layer(handler(origin, respond));
    let contender = Contender::new(ours::NAME, origin, Http::<_, NoBody>::new(service, &PLAIN));

    let mut table = Table::new(
        format!("Soak on {store}"),
        format!(
            "{TASKS} tasks ask for distinct keys: 90% of the bodies are under 2 KiB, 0.1% up to \
             {} KiB and the rest up to 16 KiB. The local tier has {} MiB. The process's figures \
             are its growth since before the cache was built. A lease left in Redis after a step \
             fails the run.",
            LARGEST >> 10,
            CAPACITY >> 20
        ),
        "Keys | Misses a second | Local entries | Local tier, MiB | Heap, MiB | Resident, MiB | Tasks | Redis, MiB",
    );
    let step = keys / STEPS;
    for end in (1..=STEPS).map(|n| n * step) {
        let start = Instant::now();
        request(&contender, end - step..end).await?;
        let rate = step as f64 / start.elapsed().as_secs_f64();
        pause().await;
        let stats = cache.stats();
        ensure!(
            stats.local_bytes <= CAPACITY as u64,
            "the local tier is over its capacity"
        );
        let (used, leases) = match redis {
            Some(redis) => (mib(redis.info("used_memory").await?), leases(redis).await?),
            None => ("–".into(), 0),
        };
        ensure!(leases == 0, "{leases} leases outlived their fills");
        table.row([
            whole(end as f64),
            whole(rate),
            whole(stats.local_entries as f64),
            mib(stats.local_bytes as f64),
            mib(memory::heap() - heap_before),
            mib(memory::resident()? - resident_before),
            tasks().saturating_sub(tasks_before).to_string(),
            used,
        ]);
    }
    contender.expect_calls(keys)?;
    table.print();

    cache.shutdown().await;
    drop((contender, cache));
    pause().await;
    let (tasks, heap) = (
        tasks().saturating_sub(tasks_before),
        mib(memory::heap() - heap_before),
    );
    println!("Left once the cache is dropped: {tasks} tasks, {heap} MiB of heap.\n");
    ensure!(tasks == 0, "the soak left tasks behind");
    Ok(())
}

/// Lets fills that have answered their callers come to an end.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(300)).await;
}

async fn request(contender: &Contender, ids: Range<u64>) -> Result<()> {
    let tasks = (0..TASKS).map(|task| {
        let (mut client, body) = (contender.client.fork(), contender.origin.body());
        let ids = (ids.start + task..ids.end).step_by(TASKS as usize);
        tokio::spawn(async move {
            for id in ids {
                ensure!(
                    client.get_one(id).await == body[..len(id)],
                    "a wrong body for id {id}"
                );
            }
            Ok(())
        })
    });
    try_join_all(tasks).await?.into_iter().collect()
}

fn len(id: u64) -> usize {
    let mut rng = fastrand::Rng::with_seed(id);
    match rng.u32(..1000) {
        0 => rng.usize(16 << 10..=LARGEST),
        1..100 => rng.usize(2 << 10..16 << 10),
        _ => rng.usize(..2 << 10),
    }
}

fn respond(origin: Origin, id: u64) -> Response<Full<Bytes>> {
    Response::new(Full::new(Bytes::copy_from_slice(&origin.body()[..len(id)])))
}

/// Entries live for about an hour here, so a key that expires in seconds is a lease.
async fn leases(redis: &Redis) -> Result<u64> {
    let script = "local count = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do
            local ttl = redis.call('PTTL', key)
            if ttl >= 0 and ttl < 10000 then count = count + 1 end
        end
        return count";
    redis.query(&["EVAL", script, "0"]).await
}
