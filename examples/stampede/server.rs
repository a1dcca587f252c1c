//! One server process: one handler, once under each kind of protection.

use std::time::Duration;

use axum::{
    BoxError, Json, Router,
    extract::{Path, State},
    http::{StatusCode, request::Parts},
    routing::{MethodRouter, get},
    serve::ListenerExt,
};
use tokio::{io, net::TcpListener, time::sleep};
use tower_cache_aside::{CacheLayer, Policy};

use crate::{
    NAMESPACE,
    common::{
        Options,
        db::{Db, Shop},
    },
    pool,
};

/// Short, so that a herd need not wait long for an entry to expire.
pub const TTL: Duration = Duration::from_secs(2);

/// Prints its address, then serves until its standard input closes, so it cannot outlive its parent.
pub async fn run(options: &Options, processes: usize) -> Result<(), BoxError> {
    let db = Db::in_memory(options.delay)?;
    let cache = options.cache(NAMESPACE)?;
    // Filled to its capacity, so it lets the full 1% of absent ids through.
    let guard = cache.guard("shops", 1_000, 0.01)?;
    // The first server builds it, and the others get it from Redis.
    if !guard.is_ready().await {
        guard.rebuild(db.shop_ids()).await?;
    }

    let mutex = CacheLayer::new(&cache, Policy::mutex(TTL));
    let logical = CacheLayer::new(&cache, Policy::logical_expire(TTL));
    let guarded = mutex.clone().guard(&guard, shop_id);
    // Those who waited get the same 500. A 429 may be about its caller alone, so they take turns.
    let failing = fails_with(StatusCode::INTERNAL_SERVER_ERROR).layer(mutex.clone());
    let refusing = fails_with(StatusCode::TOO_MANY_REQUESTS).layer(mutex.clone());
    // Five times the usual query. Whoever has waited for half of the usual gets the expired value.
    let delay = options.delay;
    let slowly = async move |db, id| {
        let shop = shop(db, id).await;
        sleep(4 * delay).await;
        shop
    };
    let impatient = Policy::mutex(TTL)
        .stale_if_error(30 * TTL)
        .stale_after(delay / 2);
    let slow = get(slowly).layer(CacheLayer::new(&cache, impatient));
    let lasting = CacheLayer::new(&cache, Policy::mutex(30 * TTL));
    let router = Router::new()
        .route("/uncached/shops/{id}", get(shop))
        .route("/mutex/shops/{id}", get(shop).layer(mutex))
        .route("/logical/shops/{id}", get(shop).layer(logical))
        .route("/guarded/shops/{id}", get(shop).layer(guarded))
        .route("/failing/shops/{id}", failing)
        .route("/refusing/shops/{id}", refusing)
        .route("/slow/shops/{id}", slow)
        .route(
            "/queries",
            get(async |State(db): State<Db>| db.queries().to_string()),
        )
        .with_state(db)
        .nest("/pool", pool::routes(processes, None)?)
        .nest("/pool-mutex", pool::routes(processes, Some(lasting))?);

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    // Nagle's algorithm would add up to 40 ms to what the herds measure.
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    axum::serve(listener, router)
        .with_graceful_shutdown(async { _ = io::copy(&mut io::stdin(), &mut io::sink()).await })
        .await?;
    cache.shutdown().await;
    Ok(())
}

pub async fn shop(State(db): State<Db>, Path(id): Path<i64>) -> Result<Json<Shop>, StatusCode> {
    let shop = db
        .shop(id)
        .await
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    shop.map(Json).ok_or(StatusCode::NOT_FOUND)
}

fn shop_id(request: &Parts) -> Option<i64> {
    request.uri.path().rsplit('/').next()?.parse().ok()
}

/// A handler whose query takes its usual time, and then counts as failed.
fn fails_with(status: StatusCode) -> MethodRouter<Db> {
    get(async move |State(db): State<Db>, Path(id): Path<i64>| {
        _ = db.shop(id).await;
        status
    })
}
