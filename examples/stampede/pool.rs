//! A shop whose database has few connections, and finishes every query that it was sent.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    BoxError, Router,
    extract::{Path, State},
    routing::get,
};
use tokio::sync::Semaphore;
use tower_cache_aside::CacheLayer;

use crate::{common::db::Db, server::shop};

pub const CONNECTIONS: usize = 4;
pub const QUERY: Duration = Duration::from_millis(40);

/// The routes of one of `processes`, which has its share of the connections.
pub fn routes(processes: usize, cache: Option<CacheLayer>) -> Result<Router, BoxError> {
    let pool = Arc::new(Semaphore::new(CONNECTIONS / processes));
    let sent = Arc::new(AtomicU64::new(0));
    let count = sent.clone();
    let mut handler = get(async move |db: State<Db>, id: Path<i64>| {
        sent.fetch_add(1, Relaxed);
        // A task of its own, because a database goes on when its caller has left.
        let query = tokio::spawn(async move {
            let _connection = pool.acquire().await;
            shop(db, id).await
        });
        query.await.expect("a query does not panic")
    });
    if let Some(cache) = cache {
        handler = handler.layer(cache);
    }
    Ok(Router::new()
        .route("/shops/{id}", handler)
        .route(
            "/queries",
            get(async move || count.load(Relaxed).to_string()),
        )
        .with_state(Db::in_memory(QUERY)?))
}
