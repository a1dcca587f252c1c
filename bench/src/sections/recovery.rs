//! A cold start under a load that is five times what the database can answer.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

use crate::chart;
use crate::subjects::builds::{AnyCache, Build};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::peers;
use crate::subjects::pool::Pool;
use crate::subjects::request::{HOT, PLAIN};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const RATE: usize = 1000;
const KEYS: u64 = 4000;
const CONNECTIONS: usize = 10;
const QUERY: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(2);
const SECONDS: usize = 40;
/// Requests are sent in this many groups a second.
const TICKS: usize = 200;

/// A title, the number of caches, and whether clients leave once their patience is over.
const LOADS: [(&str, usize, bool); 3] = [
    ("1 cache, clients leave", 1, true),
    ("4 caches, clients leave", 4, true),
    ("4 caches, clients stay", 4, false),
];

struct Fleet {
    pool: &'static Pool,
    members: Vec<Contender>,
}

struct Outcome {
    /// For each second, how many of its requests had a good answer in time.
    good: Vec<f64>,
    longest_backlog: usize,
}

pub async fn run(charts: Option<&Path>) -> Result<()> {
    let mut table = Table::new(
        "Recovery",
        format!(
            "Cold caches on Redis (axum-response-cache has only memory) get {} requests a second \
             for {} keys at random, for {SECONDS} s. Each contender has a pool of {CONNECTIONS} \
             connections of its own, which takes {QUERY:?} a query and finishes what it was sent. \
             A request fails unless it has the right body within {PATIENCE:?}. A contender has \
             recovered once under 1% fail in every later second. All run side by side, once.",
            whole(RATE as f64),
            whole(KEYS as f64)
        ),
        "Load | Contender | Seconds to recover | Requests failed | Failing in the last 5 s | Queries | Longest backlog",
    );
    for (nth, (load, size, leaves)) in LOADS.into_iter().enumerate() {
        let redis = Redis::start().await?;
        let (fleets, caches) = fleets(&redis.url, size).await?;
        let outcomes = join_all(fleets.iter().map(|fleet| play(fleet, leaves))).await;
        let mut lines = Vec::new();
        for (fleet, outcome) in fleets.iter().zip(outcomes) {
            let (name, good) = (fleet.members[0].name, outcome.good);
            let failed = |good: &[f64]| (good.len() * RATE) as f64 - good.iter().sum::<f64>();
            let last_bad = good.iter().rposition(|good| *good <= 0.99 * RATE as f64);
            table.row([
                load.into(),
                name.into(),
                match last_bad.map_or(0, |second| second + 1) {
                    SECONDS => format!("not in {SECONDS}"),
                    seconds => seconds.to_string(),
                },
                whole(failed(&good)),
                format!("{:.0}%", failed(&good[SECONDS - 5..]) * 20.0 / RATE as f64),
                whole(fleet.pool.queries() as f64),
                whole(outcome.longest_backlog as f64),
            ]);
            lines.push((name, good));
        }
        if let (0, Some(folder)) = (nth, charts) {
            let title = "Good answers a second after a cold start (higher is better)";
            chart::lines(title, RATE as f64, &lines, &folder.join("recovery.svg"))?;
        }
        join_all(caches.iter().map(AnyCache::shutdown)).await;
    }
    table.print();
    Ok(())
}

/// For each contender, `size` connected caches in front of one pool.
async fn fleets(url: &str, size: usize) -> Result<([Fleet; 6], Vec<AnyCache>)> {
    let mut fleets = [(); 6].map(|()| Fleet {
        pool: Pool::new(CONNECTIONS, QUERY),
        members: Vec::new(),
    });
    let origin = |fleet: &Fleet| {
        let pool = Some(fleet.pool);
        Reply {
            pool,
            ..Reply::PLAIN
        }
        .origin()
    };
    let [current, release, first, second, third, bare] = fleets.each_ref().map(origin);
    let mut caches = Vec::new();
    for _ in 0..size {
        let mut members = Vec::new();
        for (build, origin) in [(Build::Current, current), (Build::V0_1_1, release)] {
            let cache = build.on_redis(url, "recovery")?;
            members.push(cache.contender(origin, &PLAIN));
            caches.push(cache);
        }
        members.extend(peers::on_redis(url, [first, second]).await?);
        members.push(peers::axum_response_cache(third, &PLAIN));
        members.push(Contender::bare("no cache", bare, &PLAIN));
        for (fleet, mut member) in fleets.iter_mut().zip(members) {
            member.check(HOT).await?;
            fleet.members.push(member);
        }
    }
    Ok((fleets, caches))
}

async fn play(fleet: &Fleet, leaves: bool) -> Outcome {
    // The same requests for every contender.
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut requests, mut longest_backlog) = (JoinSet::new(), 0);
    let mut ticks = interval(Duration::from_secs(1) / TICKS as u32);
    for tick in 0..SECONDS * TICKS {
        ticks.tick().await;
        longest_backlog = longest_backlog.max(fleet.pool.backlog());
        for _ in 0..RATE / TICKS {
            let member = &fleet.members[rng.usize(..fleet.members.len())];
            let (mut client, body) = (member.client.fork(), member.origin.body());
            let (id, sent) = (rng.u64(..KEYS), Instant::now());
            let limit = if leaves { PATIENCE } else { Duration::MAX };
            requests.spawn(async move {
                let answer = timeout(limit, client.get_one(id)).await;
                let is_good = answer.is_ok_and(|it| it == body) && sent.elapsed() <= PATIENCE;
                is_good.then_some(tick / TICKS)
            });
        }
    }
    tokio::time::sleep(PATIENCE).await;
    let mut good = vec![0.0; SECONDS];
    while let Some(answer) = requests.try_join_next() {
        if let Ok(Some(second)) = answer {
            good[second] += 1.0;
        }
    }
    Outcome {
        good,
        longest_backlog,
    }
}
