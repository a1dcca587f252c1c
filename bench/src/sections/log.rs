//! The invalidation log at its cap: memory under endless invalidations, and a process that starts.

use std::time::Instant;

use anyhow::Result;
use tower_cache_aside::Invalidation;

use crate::rounds::{column, median, quantile};
use crate::subjects::origin::Reply;
use crate::subjects::ours;
use crate::subjects::request::{HOT, PLAIN};
use crate::system::memory;
use crate::system::redis::Redis;
use crate::table::{Table, mib, whole};

const NAMESPACE: &str = "log";
/// Half of the log's default cap.
const STEP: usize = 125_000;
const STEPS: usize = 8;
const BATCH: usize = 100;
const STARTS: usize = 5;

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    overflow(&redis).await?;
    start_on_full_log(&redis).await
}

async fn overflow(redis: &Redis) -> Result<()> {
    let cache = ours::on_redis(redis, NAMESPACE)?;
    // Only a cache that has served a read mirrors the log.
    ours::contender(ours::NAME, &cache, Reply::PLAIN.origin(), &PLAIN)
        .check(HOT)
        .await?;
    ours::settle().await;
    redis.set_config("slowlog-log-slower-than", "100").await?;
    let mut table = Table::new(
        "Endless distinct invalidations",
        format!(
            "One serving cache invalidates new tags, {BATCH} a call. Memory is the growth since \
             the first; the longest command is from SLOWLOG, for each step."
        ),
        "Tags invalidated | Redis, MiB | Process heap, MiB | Tags a second | Longest command, ms",
    );
    let (redis_before, heap_before) = (redis.info("used_memory").await?, memory::heap());
    for step in 0..STEPS {
        let start = Instant::now();
        for first in (step * STEP..(step + 1) * STEP).step_by(BATCH) {
            let tags = (first..first + BATCH).map(|n| format!("shop:{n}"));
            cache
                .invalidate(tags.fold(Invalidation::new(), |all, tag| all.tag(&tag)))
                .await?;
        }
        let rate = STEP as f64 / start.elapsed().as_secs_f64();
        // First, because the slow log itself takes memory in Redis.
        let longest = redis.take_longest_command().await?;
        table.row([
            whole(((step + 1) * STEP) as f64),
            mib(redis.info("used_memory").await? - redis_before),
            mib(memory::heap() - heap_before),
            whole(rate),
            format!("{:.2}", longest.as_secs_f64() * 1e3),
        ]);
    }
    table.print();
    cache.shutdown().await;
    Ok(())
}

async fn start_on_full_log(redis: &Redis) -> Result<()> {
    let origin = Reply {
        extra_header: Some(("cache-tag", "shops")),
        ..Reply::PLAIN
    }
    .origin();
    let earlier = ours::on_redis(redis, NAMESPACE)?;
    ours::contender(ours::NAME, &earlier, origin, &PLAIN)
        .check(0)
        .await?;
    // The entry is now older than the log's head, so a newcomer must ask about its tags.
    earlier.invalidate_tag("other").await?;
    earlier.shutdown().await;
    redis.set_config("slowlog-log-slower-than", "0").await?;

    let mut samples = Vec::new();
    for _ in 0..STARTS {
        redis.take_longest_command().await?;
        let start = Instant::now();
        let cache = ours::on_redis(redis, NAMESPACE)?;
        let mut contender = ours::contender(ours::NAME, &cache, origin, &PLAIN);
        contender.check(0).await?;
        let first_hit = start.elapsed();
        contender.expect_calls(1)?;
        ours::settle().await;
        samples.push([first_hit, redis.take_longest_command().await?]);
        cache.shutdown().await;
    }

    let mut table = Table::new(
        "A start on a full log",
        format!(
            "A new cache connects to the log above, serves an entry stored before it began, and \
             runs for one window. {STARTS} starts."
        ),
        "Measure | Median, ms | Worst, ms",
    );
    for (i, name) in ["Time to the first hit", "Redis's longest command"]
        .into_iter()
        .enumerate()
    {
        let millis = column(&samples, |sample| sample[i].as_secs_f64() * 1e3);
        let (middle, worst) = (median(&millis), quantile(&millis, 1.0));
        table.row([name.into(), format!("{middle:.2}"), format!("{worst:.2}")]);
    }
    table.print();
    Ok(())
}
