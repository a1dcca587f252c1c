//! A shop's API on axum and SQLite. `routes.rs` says what is cached and how; `write.rs` keeps the
//! cache true to the database.
//!
//! ```text
//! cargo run --example shop --features metrics,serde [-- --redis redis://127.0.0.1]
//!
//! curl -i localhost:3000/shops/7        # a miss, then hits: see Cache-Status
//! curl -i localhost:3000/shops/99999    # rejected by the guard, with no query
//! curl -i localhost:3000/shops          # the newest shops, built from cached rows
//! curl -i localhost:3000/categories     # warmed at start, refreshed in the background
//! curl -i localhost:3000/me -H 'Authorization: Bearer alice-token'    # or bob-token
//! curl -i localhost:3000/shops/7 -X PUT --json '{"name": "Noodle Bar"}'
//! curl -i localhost:3000/shops --json '{"name": "Tea House"}'
//! curl localhost:3000/queries           # how often the database was asked
//! curl localhost:3000/metrics
//! ```
//!
//! For a fleet, start it again with the same `--redis` and another `--listen`.

mod auth;
#[path = "../common/mod.rs"]
mod common;
mod error;
#[cfg(feature = "metrics")]
mod prometheus;
mod read;
mod routes;
mod state;
mod write;

use std::{env, net::SocketAddr, path::PathBuf, time::Duration};

use axum::{BoxError, body::Body, http::Request};
use clap::Parser;
use http_body_util::BodyExt;
use tokio::{net::TcpListener, signal, time::sleep};
use tower::ServiceExt;
use tower_cache_aside::{Guard, Policy};

use crate::{
    common::{Options, db::Db},
    state::App,
};

/// A shop's API on axum and SQLite, behind a cache.
#[derive(Debug, Parser)]
struct Args {
    /// Where to serve
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,

    /// The SQLite file, which processes that share a Redis must share too
    #[arg(long, value_name = "PATH")]
    #[arg(default_value_os_t = env::temp_dir().join("tower-cache-aside-shop.db"))]
    database: PathBuf,

    #[command(flatten)]
    options: Options,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    common::log_to_stderr();

    let db = Db::open(&args.database, args.options.delay)?;
    let cache = args.options.cache("shop")?;
    let guard = cache.guard("shops", 100_000, 0.01)?;
    tokio::spawn(keep_loaded(guard.clone(), db.clone()));

    let router = routes::router(App {
        db,
        shops: cache.values("shop", Policy::mutex(Duration::from_secs(300))),
        cache: cache.clone(),
        guard,
    });
    #[cfg(feature = "metrics")]
    let router = router.route("/metrics", prometheus::install()?);

    // Warming is a request like any other. Its body is read so that the fill can end.
    let request = Request::get("/categories").body(Body::empty())?;
    let response = router.clone().oneshot(request).await?;
    response.into_body().collect().await?;

    let listener = TcpListener::bind(args.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, router)
        .with_graceful_shutdown(stop_signal())
        .await?;

    // Without this, the next invalidation elsewhere waits a second for a process that has gone.
    cache.shutdown().await;
    Ok(())
}

/// Loads the guard, and again whenever Redis has lost it. Until then it admits every id, so the
/// shop need not wait for it, and can open while Redis is down.
async fn keep_loaded(guard: Guard, db: Db) {
    let mut loaded = false;
    loop {
        if !(loaded && guard.is_ready().await) {
            match guard.rebuild(db.shop_ids()).await {
                Ok(()) => loaded = true,
                Err(error) => tracing::warn!(%error, "the guard is not loaded"),
            }
        }
        sleep(Duration::from_secs(10)).await;
    }
}

/// Ctrl-C, or the SIGTERM that a service manager sends.
async fn stop_signal() {
    #[cfg(unix)]
    let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())
        .expect("install a handler for SIGTERM");
    #[cfg(unix)]
    let terminate = terminate.recv();
    #[cfg(not(unix))]
    let terminate = std::future::pending::<()>();

    tokio::select! {
        _ = signal::ctrl_c() => {}
        _ = terminate => {}
    }
}
