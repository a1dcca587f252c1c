//! Hits that go to Redis, because there is no local tier.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tower_cache_aside::Cache;

use crate::rounds::{column, interleave, median, ratio_cell};
use crate::subjects::contender::{Contender, TASKS};
use crate::subjects::origin::Reply;
use crate::subjects::request::PLAIN;
use crate::subjects::{ours, peers, plain_redis};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 31;
const TURN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    keys: u64,
    /// A task that yields between requests is not ready when a read ends, like one that waits for
    /// its socket, and so shares fewer reads.
    yields: bool,
}

const LOADS: [Load; 3] = [
    Load {
        name: "1 key",
        keys: 1,
        yields: false,
    },
    Load {
        name: "1 key, tasks yield",
        keys: 1,
        yields: true,
    },
    Load {
        name: "10,000 keys",
        keys: 10_000,
        yields: false,
    },
];

struct Sample {
    rate: f64,
    redis_micros: f64,
}

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "No local tier",
        format!(
            "{TASKS} tasks on two workers ask for stored keys at random. The baseline is a GET of \
             the same 1 KiB on one multiplexed connection, with no HTTP. Medians of {ROUNDS} \
             interleaved rounds of {TURN:?}."
        ),
        "Load | Contender | Requests a second | × plain GETs | × tower-http-cache | Redis CPU a request, µs",
    );
    for load @ Load { name, keys, .. } in LOADS {
        let redis = Redis::start().await?;
        let cache = Cache::builder()
            .redis(&redis.url)
            .local_capacity(0)
            .build()?;
        let origin = || Reply::PLAIN.origin();
        let [tower_http_cache, hitbox] = peers::on_redis(&redis, [origin(), origin()]).await?;
        let mut contenders = [
            plain_redis::contender("plain redis-rs GETs", &redis, origin()).await?,
            ours::contender(ours::NAME, &cache, origin(), &PLAIN),
            tower_http_cache,
            hitbox,
        ];
        for contender in &contenders {
            contender.check_all(0..keys).await?;
        }
        let samples = interleave(ROUNDS, &mut contenders, async |c, _| {
            turn(c, &redis, load).await
        })
        .await?;
        let rates: Vec<_> = samples.iter().map(|own| column(own, |s| s.rate)).collect();
        for (i, contender) in contenders.iter().enumerate() {
            contender.check_all(0..keys).await?;
            contender.expect_calls(keys)?;
            table.row([
                name.into(),
                contender.name.into(),
                whole(median(&rates[i])),
                ratio_cell(&rates[i], &rates[0]),
                ratio_cell(&rates[i], &rates[2]),
                format!("{:.2}", median(&column(&samples[i], |s| s.redis_micros))),
            ]);
        }
        ensure!(
            cache.stats().local_hits == 0,
            "the local tier answered though it is off"
        );
        cache.shutdown().await;
    }
    table.print();
    Ok(())
}

async fn turn(contender: &Contender, redis: &Redis, load: Load) -> Result<Sample> {
    let len = contender.origin.body().len();
    let cpu_before = redis.cpu_seconds().await?;
    let start = Instant::now();
    let tasks = (0..TASKS).map(|_| {
        let mut client = contender.client.fork();
        tokio::spawn(async move {
            let mut requests = 0;
            while requests == 0 || start.elapsed() < TURN {
                client.get_all(&[fastrand::u64(..load.keys)], len).await;
                if load.yields {
                    tokio::task::yield_now().await;
                }
                requests += 1;
            }
            f64::from(requests)
        })
    });
    let requests: f64 = try_join_all(tasks).await?.iter().sum();
    let rate = requests / start.elapsed().as_secs_f64();
    Ok(Sample {
        rate,
        redis_micros: (redis.cpu_seconds().await? - cpu_before) * 1e6 / requests,
    })
}
