//! The same protection without HTTP: around any tower service, and around a plain function.
//!
//! ```text
//! cargo run --example keyed --features serde [-- --redis redis://127.0.0.1]
//! ```

mod common;

use std::time::Duration;

use clap::Parser;
use futures_util::future::try_join_all;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_cache_aside::{CacheLayer, Policy};

use crate::common::{Options, db::Db};

/// Caches a tower service and a plain function.
#[derive(Debug, Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Args { options } = Args::parse();
    common::log_to_stderr();

    let db = Db::in_memory(options.delay)?;
    let cache = options.cache("keyed")?;
    // The database is new, but Redis may remember the last run.
    cache.clear().await?;
    let policy = Policy::mutex(Duration::from_secs(60));
    let load_shop = {
        let db = db.clone();
        move |id: i64| {
            let db = db.clone();
            async move { db.shop(id).await }
        }
    };

    // A service whose response is a serde type.
    let shops = ServiceBuilder::new()
        .layer(CacheLayer::keyed(&cache, policy, |id: &i64| {
            format!("shop:{id}")
        }))
        .service_fn(load_shop.clone());
    let herd = try_join_all((0..1000).map(|_| shops.clone().oneshot(7))).await?;
    println!(
        "1000 calls at once: {:?}; queries so far: {}",
        herd[0],
        db.queries()
    );

    // A function. `None` is cached too, as absence.
    for _ in 0..2 {
        let shop = cache
            .get_or_load("shop:99999", policy, || load_shop(99999))
            .await?;
        println!("an absent id: {shop:?}; queries so far: {}", db.queries());
    }

    // A write: the database first, then the cache.
    db.update_shop(7, "Noodle Bar".to_owned()).await?;
    cache.invalidate_key("shop:7").await?;
    let shop = shops.oneshot(7).await?;
    println!(
        "after an update: {shop:?}; queries so far: {}",
        db.queries()
    );

    // Loading ahead of traffic, so that the first caller does not wait.
    cache.refresh("shop:8", policy, || load_shop(8)).await?;
    let shop = cache.get_or_load("shop:8", policy, || load_shop(8)).await?;
    println!(
        "after a refresh: {shop:?}; queries so far: {}",
        db.queries()
    );

    cache.shutdown().await;
    Ok(())
}
