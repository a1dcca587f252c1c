//! What each operation waits for when Redis is across a network.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::builds::{AnyCache, BUILDS};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::request::{HOT, PLAIN};
use crate::subjects::writer::Writer;
use crate::subjects::{ours, peers, plain_redis};
use crate::system::link;
use crate::system::redis::Redis;
use crate::table::Table;

/// The longer link makes the time for work negligible, so that its ratios count round trips.
const LINKS: [(Duration, usize); 2] = [
    (Duration::from_millis(1), 61),
    (Duration::from_millis(10), 15),
];
const FLEET: usize = 4;

enum Work {
    Hit,
    Miss,
    /// `at_once` writes side by side, of which the slowest is timed.
    Write {
        writer: Writer,
        at_once: u64,
    },
}

struct Row {
    label: String,
    contender: Contender,
    work: Work,
}

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "Across a link",
        format!(
            "A relay delays every byte to and from Redis by half the link's round trip. One \
             operation at a time, on an origin that answers at once; a hit is with no local tier. \
             A write is a PUT behind the layer, which waits for every cache of its fleet; for a \
             peer it is a delete, which waits for none. Medians of {} and {} interleaved rounds.",
            LINKS[0].1, LINKS[1].1
        ),
        "Link | Work | Contender | ms | × a plain GET",
    );
    for (round_trip, rounds) in LINKS {
        let redis = Redis::start().await?;
        let (mut rows, caches) = rows(&link::open(redis.addr, round_trip)?).await?;
        ours::settle().await;
        let turn = async |row: &mut Row, round| {
            // What the last operation left to do in the background is not this one's wait.
            tokio::time::sleep(round_trip * 2).await;
            time(row, round as u64).await
        };
        let samples = interleave(rounds, &mut rows, turn).await?;
        for (row, own) in rows.iter().zip(&samples) {
            let misses = matches!(row.work, Work::Miss).then_some(rounds as u64);
            row.contender.expect_calls(1 + misses.unwrap_or(0))?;
            table.row([
                format!("{round_trip:?}"),
                row.label.clone(),
                row.contender.name.into(),
                format!("{:.2}", median(own) * 1e3),
                ratio_cell(own, &samples[0]),
            ]);
        }
        for cache in caches {
            cache.shutdown().await;
        }
    }
    table.print();
    Ok(())
}

/// The first row is the plain GET. Each row has read an id of its own, once.
async fn rows(url: &str) -> Result<(Vec<Row>, Vec<AnyCache>)> {
    let origin = || Reply::PLAIN.origin();
    let (mut rows, mut caches) = (Vec::new(), Vec::new());
    let mut add = |label: &str, contender, work| {
        let label = label.to_owned();
        rows.push(Row {
            label,
            contender,
            work,
        });
    };
    for (label, work) in [
        ("hit", (|| Work::Hit) as fn() -> Work),
        ("miss", || Work::Miss),
    ] {
        add(
            label,
            plain_redis::contender("plain redis-rs", url, origin()).await?,
            work(),
        );
        for build in BUILDS {
            let cache = build.without_local_tier(url, label)?;
            add(label, cache.contender(origin(), &PLAIN), work());
            caches.push(cache);
        }
        for contender in peers::on_redis(url, [origin(), origin()]).await? {
            add(label, contender, work());
        }
    }
    for (label, size, at_once) in [
        ("write, 1 cache".to_owned(), 1, 1),
        (format!("write, {FLEET} caches"), FLEET, 1),
        (format!("8 writes at once, {FLEET} caches"), FLEET, 8),
    ] {
        for build in BUILDS {
            for _ in 0..size {
                let cache = build.on_redis(url, &format!("write{size}-{at_once}"))?;
                // An invalidation waits only for caches that have served.
                cache.contender(origin(), &PLAIN).check(HOT).await?;
                caches.push(cache);
            }
            let (cache, origin) = (&caches[caches.len() - 1], origin());
            let writer = cache.writer(origin);
            add(
                &label,
                cache.contender(origin, &PLAIN),
                Work::Write { writer, at_once },
            );
        }
    }
    let (contender, writer) = peers::writing_hitbox(url, origin()).await?;
    add("write", contender, Work::Write { writer, at_once: 1 });

    for row in &mut rows {
        row.contender.check(row.work.known_id()).await?;
    }
    Ok((rows, caches))
}

impl Work {
    /// Differs by work, since a peer's rows share its keys in Redis.
    fn known_id(&self) -> u64 {
        match self {
            Self::Hit => HOT - 1,
            Self::Miss => HOT - 2,
            Self::Write { .. } => HOT - 3,
        }
    }
}

async fn time(row: &Row, round: u64) -> Result<f64> {
    match &row.work {
        Work::Hit => row.contender.time(vec![row.work.known_id()]).await,
        Work::Miss => row.contender.time(vec![round]).await,
        Work::Write { writer, at_once } => {
            let writes = (0..*at_once).map(|n| writer.write(1_000_000 + round * at_once + n));
            let writes = futures_util::future::join_all(writes);
            let task = tokio::spawn(async move {
                let start = Instant::now();
                writes.await;
                start.elapsed().as_secs_f64()
            });
            Ok(task.await?)
        }
    }
}
