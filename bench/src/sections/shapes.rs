//! Other kinds of local hit, and a bypass, each beside its own floor.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::oneshot::{self, error::TryRecvError};
use tower_cache_aside::Cache;

use crate::hot_loop::{self, TURN};
use crate::rounds::{median, ratio_cell};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::request::{AUTHORIZED, BROWSER, Headers, PLAIN};
use crate::subjects::{ours, peers, protocols};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 75;

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let mut table = Table::new(
        "Other hits, and a bypass",
        format!(
            "One thread; tower-cache-aside is on Redis with its local tier. Each floor gives the \
             same answer to the same request with no cache. Medians of {ROUNDS} interleaved \
             rounds of {TURN:?}."
        ),
        "Work | Contender | ns | × floor | Allocations beyond floor",
    );
    let http = |namespace, reply: Reply, headers: Headers| {
        let cache = ours::on_redis(&redis, namespace)?;
        anyhow::Ok(vec![
            Contender::bare("floor", reply.floor(), headers),
            ours::contender(ours::NAME, &cache, reply.origin(), headers),
        ])
    };
    let plain = Reply::PLAIN;

    let large = Reply {
        len: 64 << 10,
        ..plain
    };
    let mut contenders = http("large", large, &PLAIN)?;
    let small = ours::on_redis(&redis, "small")?;
    contenders.push(ours::contender(
        "the same with 1 KiB",
        &small,
        plain.origin(),
        &PLAIN,
    ));
    contenders.extend(peers::in_memory(large, &PLAIN));
    hits(&mut table, "64 KiB body", &mut contenders).await?;

    let mut contenders = http("browser", plain, &BROWSER)?;
    contenders.extend(peers::in_memory(plain, &BROWSER));
    let work = format!("browser's request, {} headers", BROWSER.len());
    hits(&mut table, &work, &mut contenders).await?;

    let varying = Reply {
        extra_header: Some(("vary", "accept")),
        ..plain
    };
    hits(
        &mut table,
        "`Vary: accept`",
        &mut http("vary", varying, &PLAIN)?,
    )
    .await?;

    let tagged = Reply {
        extra_header: Some(("cache-tag", "shops,shop:7,city:3")),
        ..plain
    };
    let mut contenders = http("tags", tagged, &PLAIN)?;
    hits(&mut table, "3 tags", &mut contenders).await?;
    let writer = ours::on_redis(&redis, "tags")?;
    ours::settle().await;
    let (stop, stopped) = oneshot::channel();
    let invalidations = tokio::spawn(invalidate_other_tags(writer, stopped));
    let samples = hot_loop::compare(&mut contenders, 1, ROUNDS).await?;
    drop(stop);
    // The writer has stopped by the time allocations are counted, as its own would be among them.
    let work = format!(
        "3 tags, others invalidated {} times a second",
        whole(invalidations.await??)
    );
    add_rows(&mut table, &work, &mut contenders, &samples).await;
    contenders[1].expect_calls(1)?;

    let cache = ours::on_redis(&redis, "protocols")?;
    hits(&mut table, "gRPC", &mut protocols::grpc(&cache)).await?;
    hits(&mut table, "keyed", &mut protocols::keyed(&cache)).await?;
    hits(
        &mut table,
        "`get_or_load`",
        &mut protocols::get_or_load(&cache),
    )
    .await?;

    // Every request reaches the origin here, so the floor counts its calls as well.
    let mut contenders = [
        Contender::bare("floor", plain.origin(), &AUTHORIZED),
        ours::contender(ours::NAME, &cache, plain.origin(), &AUTHORIZED),
    ];
    let samples = hot_loop::compare(&mut contenders, 1, ROUNDS).await?;
    add_rows(
        &mut table,
        "bypass for `Authorization`",
        &mut contenders,
        &samples,
    )
    .await;
    ensure!(
        contenders[1].calls() > ROUNDS as u64,
        "requests with credentials were cached"
    );

    table.print();
    Ok(())
}

/// The first contender is the floor.
async fn hits(table: &mut Table, work: &str, contenders: &mut [Contender]) -> Result<()> {
    let samples = hot_loop::compare(contenders, 1, ROUNDS).await?;
    add_rows(table, work, contenders, &samples).await;
    contenders
        .iter()
        .try_for_each(|contender| contender.expect_calls(1))
}

async fn add_rows(
    table: &mut Table,
    mut work: &str,
    contenders: &mut [Contender],
    samples: &[Vec<f64>],
) {
    let floor = hot_loop::allocations_per_request(&mut contenders[0]).await;
    for (contender, own) in contenders.iter_mut().zip(samples) {
        table.row([
            std::mem::take(&mut work).into(),
            contender.name.into(),
            whole(median(own)),
            ratio_cell(own, &samples[0]),
            hot_loop::beyond(hot_loop::allocations_per_request(contender).await, floor),
        ]);
    }
}

/// Invalidates a new tag each millisecond until `stopped` closes. Returns the rate it reached.
async fn invalidate_other_tags(cache: Cache, mut stopped: oneshot::Receiver<()>) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0);
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    while stopped.try_recv() == Err(TryRecvError::Empty) {
        ticks.tick().await;
        cache.invalidate_tag(&format!("other:{count}")).await?;
        count += 1;
    }
    Ok(f64::from(count) / start.elapsed().as_secs_f64())
}
