//! Other kinds of local hit, and a bypass, each beside its own floor.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::hot_loop::{self, TURN};
use crate::rounds::{median, ratio_cell};
use crate::subjects::builds::{AnyCache, BUILDS};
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
            "One thread; all builds are on Redis with their local tier. Each floor gives the \
             same answer to the same request with no cache. Medians of {ROUNDS} interleaved \
             rounds of {TURN:?}."
        ),
        "Work | Contender | ns | × floor | Allocations beyond floor",
    );
    let caches = |namespace| -> Result<Vec<AnyCache>> {
        BUILDS
            .iter()
            .map(|build| build.on_redis(&redis.url, namespace))
            .collect()
    };
    let http = |namespace, reply: Reply, headers: Headers| {
        let mut contenders = vec![Contender::bare("floor", reply.floor(), headers)];
        for cache in caches(namespace)? {
            contenders.push(cache.contender(reply.origin(), headers));
        }
        anyhow::Ok(contenders)
    };
    let plain = Reply::PLAIN;

    let large = Reply {
        len: 64 << 10,
        ..plain
    };
    let mut contenders = http("large", large, &PLAIN)?;
    contenders.push(
        caches("small")?[0]
            .contender(plain.origin(), &PLAIN)
            .named("tower-cache-aside with 1 KiB"),
    );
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
    let writers = caches("tags")?;
    ours::settle().await;
    let (stop, stopped) = oneshot::channel();
    let invalidations = tokio::spawn(invalidate_other_tags(writers, stopped));
    let samples = hot_loop::compare(&mut contenders, 1, ROUNDS).await?;
    drop(stop);
    // The writers have stopped by the time allocations are counted, as their own would be among them.
    let work = format!(
        "3 tags, others invalidated {} times a second",
        whole(invalidations.await??)
    );
    add_rows(&mut table, &work, &mut contenders, &samples).await;
    contenders[1].expect_calls(1)?;

    let caches = caches("protocols")?;
    hits(&mut table, "gRPC", &mut protocols::grpc(&caches)).await?;
    let mut contenders = vec![protocols::keyed_floor()];
    contenders.extend(caches.iter().map(protocols::keyed));
    hits(&mut table, "keyed", &mut contenders).await?;
    let mut contenders = vec![protocols::keyed_floor()];
    contenders.extend(caches.iter().map(protocols::get_or_load));
    hits(&mut table, "`get_or_load`", &mut contenders).await?;

    // Every request reaches the origin here, so the floor counts its calls as well.
    let mut contenders = vec![Contender::bare("floor", plain.origin(), &AUTHORIZED)];
    let bypassed = |cache: &AnyCache| cache.contender(plain.origin(), &AUTHORIZED);
    contenders.extend(caches.iter().map(bypassed));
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
async fn invalidate_other_tags(
    caches: Vec<AnyCache>,
    mut stopped: oneshot::Receiver<()>,
) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0);
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    while stopped.try_recv() == Err(TryRecvError::Empty) {
        ticks.tick().await;
        let tag = format!("other:{count}");
        try_join_all(caches.iter().map(|cache| cache.invalidate_tag(&tag))).await?;
        count += 1;
    }
    Ok(f64::from(count) / start.elapsed().as_secs_f64())
}
