//! Fires herds of concurrent requests at a shop's `GET /shops/{id}`, under each kind of
//! protection, and prints how many of them reach the database. Then starts cold at a small pool.
//!
//! ```text
//! cargo run --release --example stampede
//! cargo run --release --example stampede -- --redis redis://127.0.0.1    # over 4 processes
//! ```

mod client;
mod cold_start;
#[path = "../common/mod.rs"]
mod common;
mod fleet;
mod herd;
mod pool;
mod server;

use std::time::Duration;

use axum::BoxError;
use clap::Parser;
use tokio::time::sleep;

use crate::{common::Options, fleet::Fleet};

const NAMESPACE: &str = "stampede";

/// Fires herds of requests at a shop's API, and counts the database queries.
#[derive(Debug, Parser)]
struct Args {
    /// Concurrent requests in each herd
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=20_000))]
    requests: u16,

    #[command(flatten)]
    options: Options,

    /// Be one of the servers; the example starts itself with this
    #[arg(long, hide = true)]
    serve: bool,
}

/// What a herd asks for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Target {
    /// One shop that is not in the cache.
    Cold,
    /// The same shop, once the entry that the herd before left has expired.
    Expired,
    /// One shop that does not exist.
    Absent,
    /// As many shops as there are requests, none of which exists.
    AllAbsent,
}

/// A title, one of the server's prefixes, and a target.
const HERDS: [(&str, &str, Target); 12] = [
    ("no cache", "uncached", Target::Cold),
    ("mutex, cold key", "mutex", Target::Cold),
    ("mutex, expired key", "mutex", Target::Expired),
    ("logical expiry, cold key", "logical", Target::Cold),
    ("logical expiry, expired key", "logical", Target::Expired),
    ("one absent id", "mutex", Target::Absent),
    ("distinct absent ids", "mutex", Target::AllAbsent),
    ("distinct absent ids, guard", "guarded", Target::AllAbsent),
    ("failing database, 500", "failing", Target::Cold),
    ("failing database, 429", "refusing", Target::Cold),
    ("slow database, cold key", "slow", Target::Cold),
    ("slow database, expired key", "slow", Target::Expired),
];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    common::log_to_stderr();
    let (processes, place) = match args.options.redis {
        Some(_) => (4, "over 4 processes that share Redis"),
        None => (1, "in 1 process, cached in memory"),
    };
    if args.serve {
        return server::run(&args.options, processes).await;
    }

    // Forgets the last run, and fails now if Redis is down: the servers would carry on without it.
    let cache = args.options.cache(NAMESPACE)?;
    cache.clear().await?;
    cache.shutdown().await;

    let (requests, delay) = (usize::from(args.requests), args.options.delay);
    let fleet = Fleet::start(processes, requests.max(2 * cold_start::RATE)).await?;
    println!("{requests} concurrent requests {place}; a query takes {delay:?}.\n");
    println!(
        "{:28} {:>8} {:>9} {:>9}  statuses",
        "herd", "queries", "p50", "p99"
    );
    for (title, prefix, target) in HERDS {
        if target == Target::Expired {
            sleep(server::TTL + delay).await;
        }
        let paths = (0..requests).map(|n| match target {
            Target::Cold | Target::Expired => format!("/{prefix}/shops/7"),
            Target::Absent => format!("/{prefix}/shops/99999"),
            Target::AllAbsent => format!("/{prefix}/shops/{}", 100_000 + n),
        });

        let before = fleet.count("/queries").await?;
        let herd = herd::fire(fleet.clients(), paths).await?;
        // A background refresh may begin after the last response.
        sleep(Duration::from_millis(100)).await;
        let queries = fleet.count("/queries").await? - before;

        let (p50, p99) = (herd.percentile_ms(50), herd.percentile_ms(99));
        let statuses = herd.statuses();
        println!("{title:28} {queries:>8} {p50:>6.1} ms {p99:>6.1} ms  {statuses}");
    }
    cold_start::compare(&fleet).await?;
    fleet.stop().await
}
