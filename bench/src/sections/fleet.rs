//! What invalidations and heartbeats cost as more caches share a namespace.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};

use crate::rounds::{column, interleave, median, quantile, ratio_cell};
use crate::subjects::builds::{AnyCache, Build};
use crate::subjects::contender::{Contender, TASKS};
use crate::subjects::origin::Reply;
use crate::subjects::ours;
use crate::subjects::request::{HOT, HOT_PATH, PLAIN};
use crate::system::process;
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const COMPARED: [Build; 2] = [Build::Current, Build::V0_1_1];
const IDLE: Duration = Duration::from_secs(1);
const RECOVERY: Duration = Duration::from_secs(30);
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_millis(250);

struct Fleet {
    caches: Vec<AnyCache>,
    members: Vec<Contender>,
    redis: Redis,
}

struct Sample {
    latencies: Vec<f64>,
    rate: f64,
    failures: usize,
}

/// Small fleets of both builds run side by side, and take turns.
pub async fn small() -> Result<()> {
    let mut table = table("Invalidations in a fleet", "The builds take turns.");
    for size in [1, 10, 100] {
        let [current, release] = COMPARED;
        let mut fleets = [
            Fleet::start(current, size).await?,
            Fleet::start(release, size).await?,
        ];
        ours::settle().await;
        let idle = try_join_all(fleets.iter().map(Fleet::idle_load)).await?;
        let samples = interleave(ROUNDS, &mut fleets, async |fleet, _| fleet.turn().await).await?;
        for ((fleet, own), idle) in fleets.into_iter().zip(&samples).zip(idle) {
            add_row(&mut table, &fleet.caches[0], size, own, &samples[1], idle);
            fleet.finish().await?;
        }
    }
    table.print();
    Ok(())
}

/// A large fleet's heartbeats would slow the other build's, so only one exists at a time.
pub async fn large() -> Result<()> {
    process::allow_many_files()?;
    let mut table = table(
        "Invalidations in a large fleet",
        "One build runs after the other.",
    );
    let mut overloaded = Vec::new();
    for size in [300, 1000] {
        let mut runs = Vec::new();
        for build in COMPARED {
            let mut fleet = Fleet::start(build, size).await?;
            ours::settle().await;
            let (idle, mut samples) = (fleet.idle_load().await?, Vec::new());
            for _ in 0..ROUNDS {
                samples.push(fleet.turn().await?);
            }
            runs.push((fleet.caches[0].clone(), samples, idle));
            let name = fleet.caches[0].name();
            // A fleet past the limit of one namespace is a result too.
            if let Err(error) = fleet.finish().await {
                overloaded.push(format!("{size} caches of {name} did not recover: {error}"));
            }
        }
        for (cache, own, idle) in &runs {
            add_row(&mut table, cache, size, own, &runs[1].1, *idle);
        }
    }
    table.print();
    overloaded.iter().for_each(|line| println!("{line}\n"));
    Ok(())
}

fn table(title: &str, order: &str) -> Table {
    Table::new(
        title,
        format!(
            "Every cache has just served a read, so each invalidation waits for all of them. They \
             share one process and its two workers, which a real fleet would not. Latency is of \
             one invalidation at a time; the rate is of {TASKS} tasks spread over the caches, the \
             median of {ROUNDS} rounds of {TURN:?}. Idle load is over {IDLE:?}, and its CPU \
             includes Redis's own timers. {order}"
        ),
        "Caches | Contender | p50, ms | p99, ms | Invalidations a second | × 0.1.1 | Failed | Idle round trips a second | Idle Redis CPU",
    )
}

fn add_row(
    table: &mut Table,
    cache: &AnyCache,
    size: usize,
    own: &[Sample],
    release: &[Sample],
    [reads, cpu]: [f64; 2],
) {
    let latencies: Vec<f64> = own.iter().flat_map(|s| &s.latencies).copied().collect();
    let rates = column(own, |s| s.rate);
    table.row([
        whole(size as f64),
        cache.name().into(),
        format!("{:.2}", median(&latencies) * 1e3),
        format!("{:.2}", quantile(&latencies, 0.99) * 1e3),
        whole(median(&rates)),
        match release.iter().all(|s| s.rate > 0.0) {
            true => ratio_cell(&rates, &column(release, |s| s.rate)),
            false => String::new(),
        },
        own.iter().map(|s| s.failures).sum::<usize>().to_string(),
        whole(reads),
        format!("{:.2}%", cpu * 100.0),
    ]);
}

impl Fleet {
    async fn start(build: Build, size: usize) -> Result<Self> {
        let (redis, origin) = (Redis::start().await?, Reply::PLAIN.origin());
        let (mut caches, mut members) = (Vec::new(), Vec::new());
        for _ in 0..size {
            let cache = build.on_redis(&redis.url, "fleet")?;
            let mut member = cache.contender(origin, &PLAIN);
            member.check(HOT).await?;
            caches.push(cache);
            members.push(member);
        }
        Ok(Self {
            caches,
            members,
            redis,
        })
    }

    /// Round trips a second, and Redis's share of a CPU.
    async fn idle_load(&self) -> Result<[f64; 2]> {
        let (reads, cpu) = (self.redis.reads().await?, self.redis.cpu_seconds().await?);
        let start = Instant::now();
        tokio::time::sleep(IDLE).await;
        let cpu = self.redis.cpu_seconds().await? - cpu;
        // Five of the reads were the questions asked here.
        let reads = self.redis.reads().await? - reads - 5.0;
        Ok([reads, cpu].map(|total| total / start.elapsed().as_secs_f64()))
    }

    async fn turn(&mut self) -> Result<Sample> {
        try_join_all(self.members.iter_mut().map(|member| member.check(HOT))).await?;
        let (latencies, failed_alone) = self.invalidate(1).await?;
        let start = Instant::now();
        let (all, failed) = self.invalidate(TASKS as usize).await?;
        Ok(Sample {
            latencies,
            rate: (all.len() - failed) as f64 / start.elapsed().as_secs_f64(),
            failures: failed_alone + failed,
        })
    }

    /// Invalidates new tags from `tasks` tasks for one turn. Returns the seconds that each call
    /// took, and how many failed.
    async fn invalidate(&self, tasks: usize) -> Result<(Vec<f64>, usize)> {
        let tasks = self
            .caches
            .iter()
            .cycle()
            .take(tasks)
            .cloned()
            .map(|cache| {
                let end = Instant::now() + TURN;
                tokio::spawn(async move {
                    let mut calls = Vec::new();
                    while calls.is_empty() || Instant::now() < end {
                        let tag = format!("shop:{}", fastrand::u64(..));
                        let start = Instant::now();
                        let failed = cache.invalidate_tag(&tag).await.is_err();
                        calls.push((start.elapsed().as_secs_f64(), failed));
                    }
                    calls
                })
            });
        let calls = try_join_all(tasks).await?.concat();
        let failed = calls.iter().filter(|(_, failed)| *failed).count();
        Ok((column(&calls, |call| call.0), failed))
    }

    async fn finish(mut self) -> Result<()> {
        let checked = self.check().await;
        join_all(self.caches.iter().map(AnyCache::shutdown)).await;
        checked
    }

    /// Checks that an invalidation through the first cache makes the last one refill.
    async fn check(&mut self) -> Result<()> {
        let last = self.members.last_mut().expect("a member");
        // A fleet that overloaded Redis has to wait for its breakers to close.
        let deadline = Instant::now() + RECOVERY;
        let calls = loop {
            last.check(HOT).await?;
            let calls = last.calls();
            match self.caches[0].invalidate_path(HOT_PATH).await {
                Ok(()) => break calls,
                Err(error) if Instant::now() > deadline => return Err(error),
                Err(_) => tokio::time::sleep(IDLE).await,
            }
        };
        last.check(HOT).await?;
        last.expect_calls(calls + 1)
    }
}
