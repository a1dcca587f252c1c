//! The Bloom guard against ids that do not exist.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http::{Response, StatusCode};
use http_body_util::Full;
use tower::Layer;
use tower_cache_aside::CacheLayer;

use crate::subjects::client::Http;
use crate::subjects::contender::{Contender, NoBody};
use crate::subjects::handler::handler;
use crate::subjects::origin::{Origin, Reply};
use crate::subjects::ours;
use crate::subjects::request::{self, PLAIN};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

/// The ids below this exist.
const IDS: u64 = 1_000_000;
const ERROR_RATE: f64 = 0.01;
const EXISTING_SAMPLE: u64 = 10_000;

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let cache = ours::on_redis(&redis, "guard")?;
    let guard = cache.guard("shops", IDS, ERROR_RATE)?;
    let origin = Reply::PLAIN.origin();
    let layer = CacheLayer::new(&cache, ours::policy())
        .guard(&guard, |parts: &Parts| request::id(&parts.uri));
    let service = layer.layer(handler(origin, respond));
    let mut contender = Contender::new(ours::NAME, origin, Http::<_, NoBody>::new(service, &PLAIN));
    contender.check(IDS - 1).await?;
    ours::settle().await;

    let start = Instant::now();
    guard
        .rebuild(stream::iter((0..IDS).map(Ok::<_, Infallible>)))
        .await?;
    let rebuild = start.elapsed();
    ours::settle().await;
    contender.check_all(0..EXISTING_SAMPLE).await?;

    let mut table = Table::new(
        "Guard",
        format!(
            "A guard on Redis holds {} ids at an error rate of {}%; loading it took \
             {rebuild:.2?}, and {} of them were checked to be served. One task then asks for \
             distinct absent ids. Redis calls include the heartbeat's, so the last row waits as \
             long as the one before.",
            whole(IDS as f64),
            ERROR_RATE * 100.0,
            whole(EXISTING_SAMPLE as f64)
        ),
        "Ids | Requests | Origin calls | Share | Redis calls | Time, ms",
    );
    let mut measure = async |name: &str, ids: Vec<u64>, at_least| {
        let (calls_before, redis_before) = (contender.calls(), cache.stats().redis_calls);
        let (start, mut rejected) = (Instant::now(), Vec::new());
        for &id in &ids {
            let calls = contender.calls();
            contender.client.get_all(&[id], 0).await;
            if contender.calls() == calls {
                rejected.push(id);
            }
        }
        tokio::time::sleep_until((start + at_least).into()).await;
        let (time, calls) = (start.elapsed(), (contender.calls() - calls_before) as f64);
        table.row([
            name.into(),
            whole(ids.len() as f64),
            whole(calls),
            format!("{:.2}%", 100.0 * calls / ids.len().max(1) as f64),
            whole((cache.stats().redis_calls - redis_before) as f64),
            whole(time.as_secs_f64() * 1e3),
        ]);
        (rejected, time)
    };
    let (rejected, _) = measure("absent", (IDS..2 * IDS).collect(), Duration::ZERO).await;
    let (_, time) = measure("those rejected, again", rejected, Duration::ZERO).await;
    measure("none", Vec::new(), time).await;
    table.print();
    cache.shutdown().await;
    Ok(())
}

fn respond(origin: Origin, id: u64) -> Response<Full<Bytes>> {
    let mut response = Response::default();
    if id < IDS {
        *response.body_mut() = Full::new(origin.body().clone());
    } else {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    response
}
