//! Hits that go to Redis, because there is no local tier.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::rounds::{column, interleave, median, ratio_cell};
use crate::subjects::builds::BUILDS;
use crate::subjects::contender::{Contender, TASKS};
use crate::subjects::origin::{Origin, Reply};
use crate::subjects::request::PLAIN;
use crate::subjects::{peers, plain_redis};
use crate::system::cluster;
use crate::system::cpu;
use crate::system::redis::{Redis, connect_to_cluster};
use crate::table::{Table, whole};

const PLAIN_GETS: &str = "plain redis-rs GETs";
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
    micros: f64,
    redis_micros: f64,
}

pub async fn on_one_server() -> Result<()> {
    let mut table = table("No local tier");
    for load in LOADS {
        let redis = Redis::start().await?;
        let url = redis.url.clone();
        let plain = plain_redis::contender(PLAIN_GETS, &url, origin()).await?;
        let peers = peers::on_redis(&url, [origin(), origin()]).await?;
        compare(&mut table, load, &[redis], &url, plain, peers.into()).await?;
    }
    table.print();
    Ok(())
}

pub async fn on_cluster() -> Result<()> {
    let mut table = table("No local tier, on a cluster of three");
    let nodes = cluster::start().await?;
    let url = format!("redis+cluster://{}", nodes[0].addr);
    let plain = plain_redis::on(connect_to_cluster(&nodes).await?, PLAIN_GETS, origin());
    let hitbox = peers::hitbox_on_cluster(&nodes, origin())?;
    compare(&mut table, LOADS[2], &nodes, &url, plain, vec![hitbox]).await?;
    table.print();
    Ok(())
}

fn origin() -> Origin {
    Reply::PLAIN.origin()
}

fn table(title: &str) -> Table {
    Table::new(
        title,
        format!(
            "{TASKS} tasks on two workers ask for stored keys at random. The baseline is a GET of \
             the same 1 KiB on one multiplexed connection to each server, with no HTTP. The best \
             peer is the faster in each round. Medians of {ROUNDS} interleaved rounds of {TURN:?}."
        ),
        "Load | Contender | Requests a second | × plain GETs | × the best peer | CPU a request, µs | In Redis, µs",
    )
}

async fn compare(
    table: &mut Table,
    load: Load,
    nodes: &[Redis],
    url: &str,
    plain: Contender,
    peers: Vec<Contender>,
) -> Result<()> {
    let (mut contenders, mut caches) = (vec![plain], Vec::new());
    for build in BUILDS {
        let cache = build.without_local_tier(url, "reads")?;
        contenders.push(cache.contender(origin(), &PLAIN));
        caches.push(cache);
    }
    let first_peer = contenders.len();
    contenders.extend(peers);
    for contender in &contenders {
        contender.check_all(0..load.keys).await?;
    }
    let samples = interleave(ROUNDS, &mut contenders, async |c, _| {
        turn(c, nodes, load).await
    })
    .await?;
    let rates: Vec<_> = samples.iter().map(|own| column(own, |s| s.rate)).collect();
    let best_in = |round| {
        rates[first_peer..]
            .iter()
            .map(|own: &Vec<f64>| own[round])
            .fold(0.0, f64::max)
    };
    let best: Vec<_> = (0..ROUNDS).map(best_in).collect();
    for (i, contender) in contenders.iter().enumerate() {
        contender.check_all(0..load.keys).await?;
        contender.expect_calls(load.keys)?;
        table.row([
            load.name.into(),
            contender.name.into(),
            whole(median(&rates[i])),
            ratio_cell(&rates[i], &rates[0]),
            ratio_cell(&rates[i], &best),
            format!("{:.2}", median(&column(&samples[i], |s| s.micros))),
            format!("{:.2}", median(&column(&samples[i], |s| s.redis_micros))),
        ]);
    }
    for cache in caches {
        ensure!(
            cache.local_hits() == 0,
            "the local tier answered though it is off"
        );
        cache.shutdown().await;
    }
    Ok(())
}

async fn cpu_seconds(nodes: &[Redis]) -> Result<f64> {
    Ok(try_join_all(nodes.iter().map(Redis::cpu_seconds))
        .await?
        .iter()
        .sum())
}

async fn turn(contender: &Contender, nodes: &[Redis], load: Load) -> Result<Sample> {
    let len = contender.origin.body().len();
    let cpu_before = cpu_seconds(nodes).await?;
    let (start, own_before) = (Instant::now(), cpu::used());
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
        micros: (cpu::used() - own_before).as_secs_f64() * 1e6 / requests,
        redis_micros: (cpu_seconds(nodes).await? - cpu_before) * 1e6 / requests,
    })
}
