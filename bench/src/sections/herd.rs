//! Many requests at once for one cold key, spread over several caches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::sync::Barrier;

use crate::rounds::{column, interleave, median, quantile, ratios};
use crate::subjects::builds::BUILDS;
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::peers;
use crate::subjects::request::{HOT, PLAIN};
use crate::system::cpu;
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const CACHES: usize = 4;
const DELAY: Duration = Duration::from_millis(200);
const ROUNDS: usize = 7;

struct Sample {
    calls: f64,
    p50: f64,
    p99: f64,
    cpu_micros: f64,
}

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let mut fleets = fleets(&redis).await?;
    let mut table = Table::new(
        "Herd",
        format!(
            "Requests for one cold key start together on {CACHES} caches in one process, each \
             with its own connections to one Redis (axum-response-cache has only memory). The \
             origin takes {DELAY:?} however many call it, and each request is timed from its own \
             start. A cost that grows no faster than the herd keeps the CPU per request level. \
             Medians of {ROUNDS} interleaved rounds."
        ),
        "Herd | Contender | Origin calls | p50, ms | p99, ms | p99 × origin | p99 × no cache | CPU a request, µs",
    );
    for size in [1_000, 10_000] {
        let turn = async |fleet: &mut Vec<Contender>, round| {
            herd(fleet, size, (size + round) as u64).await
        };
        let samples = interleave(ROUNDS, &mut fleets, turn).await?;
        let uncached = column(&samples[0], |s| s.p99);
        for (fleet, own) in fleets.iter().zip(&samples) {
            let p99 = column(own, |s| s.p99);
            let calls = column(own, |s| s.calls);
            let (fewest, most) = (whole(quantile(&calls, 0.0)), whole(quantile(&calls, 1.0)));
            table.row([
                whole(size as f64),
                fleet[0].name.into(),
                if fewest == most {
                    most
                } else {
                    format!("{fewest}–{most}")
                },
                format!("{:.1}", median(&column(own, |s| s.p50)) * 1e3),
                format!("{:.1}", median(&p99) * 1e3),
                format!("{:.3}", median(&p99) / DELAY.as_secs_f64()),
                format!("{:.3}", median(&ratios(&p99, &uncached))),
                format!("{:.1}", median(&column(own, |s| s.cpu_micros))),
            ]);
        }
    }
    table.print();
    Ok(())
}

/// For each contender, [`CACHES`] connected caches in front of one origin.
async fn fleets(redis: &Redis) -> Result<[Vec<Contender>; 7]> {
    let reply = Reply {
        delay: Some(DELAY),
        ..Reply::PLAIN
    };
    let [bare, in_memory, first_peer, second_peer, ours @ ..] = [(); 7].map(|()| reply.origin());
    let mut fleets = [const { Vec::new() }; 7];
    for _ in 0..CACHES {
        let mut members = vec![Contender::bare("no cache", bare, &PLAIN)];
        for (build, origin) in BUILDS.into_iter().zip(ours) {
            let cache = build.on_redis(&redis.url, "herd")?;
            members.push(cache.contender(origin, &PLAIN));
        }
        members.push(peers::axum_response_cache(in_memory, &PLAIN));
        members.extend(peers::on_redis(&redis.url, [first_peer, second_peer]).await?);
        for (fleet, member) in fleets.iter_mut().zip(members) {
            fleet.push(member);
        }
    }
    try_join_all(fleets.iter_mut().flatten().map(|member| member.check(HOT))).await?;
    Ok(fleets)
}

async fn herd(fleet: &[Contender], size: usize, id: u64) -> Result<Sample> {
    let Contender { name, origin, .. } = fleet[0];
    let calls_before = fleet[0].calls();
    let gate = Arc::new(Barrier::new(size + 1));
    let spawn = |member: &Contender| {
        let (mut client, gate) = (member.client.fork(), gate.clone());
        tokio::spawn(async move {
            gate.wait().await;
            let start = Instant::now();
            let body = client.get_one(id).await;
            (start.elapsed().as_secs_f64(), body == origin.body())
        })
    };
    let tasks: Vec<_> = fleet.iter().cycle().take(size).map(spawn).collect();
    let cpu_before = cpu::used();
    gate.wait().await;
    let mut latencies = Vec::with_capacity(size);
    // Awaited from the last one, so that this thread seldom wakes to compete with the workers.
    for task in tasks.into_iter().rev() {
        let (latency, right) = task.await?;
        ensure!(right, "{name} returned a wrong body");
        latencies.push(latency);
    }
    Ok(Sample {
        cpu_micros: (cpu::used() - cpu_before).as_secs_f64() * 1e6 / size as f64,
        calls: (fleet[0].calls() - calls_before) as f64,
        p50: median(&latencies),
        p99: quantile(&latencies, 0.99),
    })
}
