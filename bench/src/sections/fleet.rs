//! What invalidations and heartbeats cost as more caches share a namespace.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tower_cache_aside::Cache;

use crate::rounds::{median, quantile};
use crate::subjects::contender::TASKS;
use crate::subjects::origin::Reply;
use crate::subjects::ours;
use crate::subjects::request::{HOT, HOT_PATH, PLAIN};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const IDLE: Duration = Duration::from_secs(2);
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_millis(250);

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "Invalidations in a fleet",
        format!(
            "Every cache has served a read, so each invalidation waits for all of them. They \
             share one process and its two workers, which a real fleet would not. Latency is of \
             one invalidation at a time; the rate is of {TASKS} tasks spread over the caches, the \
             median of {ROUNDS} rounds of {TURN:?}. Idle load is over {IDLE:?}, and its CPU \
             includes Redis's own timers."
        ),
        "Caches | p50, ms | p99, ms | Invalidations a second | Idle round trips a second | Idle Redis CPU",
    );
    for size in [1, 10, 100] {
        let redis = Redis::start().await?;
        let caches = (0..size)
            .map(|_| ours::on_redis(&redis, "fleet"))
            .collect::<Result<Vec<_>>>()?;
        let origin = Reply::PLAIN.origin();
        let mut members: Vec<_> = caches
            .iter()
            .map(|cache| ours::contender(ours::NAME, cache, origin, &PLAIN))
            .collect();
        for member in &mut members {
            member.check(HOT).await?;
        }
        ours::settle().await;

        let (reads, cpu) = (redis.reads().await?, redis.cpu_seconds().await?);
        tokio::time::sleep(IDLE).await;
        let cpu = (redis.cpu_seconds().await? - cpu) / IDLE.as_secs_f64();
        // Five of the reads were the questions asked here.
        let reads = (redis.reads().await? - reads - 5.0) / IDLE.as_secs_f64();

        let (mut latencies, mut rates) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            latencies.extend(invalidate(&caches, 1).await?);
            let start = Instant::now();
            let count = invalidate(&caches, TASKS as usize).await?.len();
            rates.push(count as f64 / start.elapsed().as_secs_f64());
        }

        // The last cache refills only if an invalidation through the first has reached it.
        caches[0].invalidate_path(HOT_PATH).await?;
        members[size - 1].check(HOT).await?;
        members[size - 1].expect_calls(2)?;
        table.row([
            size.to_string(),
            format!("{:.2}", median(&latencies) * 1e3),
            format!("{:.2}", quantile(&latencies, 0.99) * 1e3),
            whole(median(&rates)),
            whole(reads),
            format!("{:.2}%", cpu * 100.0),
        ]);
        join_all(caches.iter().map(Cache::shutdown)).await;
    }
    table.print();
    Ok(())
}

/// Invalidates new tags from `tasks` tasks for one turn. Returns the seconds that each took.
async fn invalidate(caches: &[Cache], tasks: usize) -> Result<Vec<f64>> {
    let end = Instant::now() + TURN;
    let tasks = caches.iter().cycle().take(tasks).cloned().map(|cache| {
        tokio::spawn(async move {
            let mut latencies = Vec::new();
            while Instant::now() < end {
                let tag = format!("shop:{}", fastrand::u64(..));
                let start = Instant::now();
                cache.invalidate_tag(&tag).await?;
                latencies.push(start.elapsed().as_secs_f64());
            }
            Ok(latencies)
        })
    });
    Ok(try_join_all(tasks)
        .await?
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat())
}
