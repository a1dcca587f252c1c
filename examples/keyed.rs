//! The same protection without HTTP: rows by id, a data loader, and any tower service.
//!
//! ```text
//! cargo run --example keyed --features serde [-- --redis redis://127.0.0.1]
//! ```

mod common;

use std::{collections::HashMap, time::Duration};

use clap::Parser;
use futures_util::future::try_join_all;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_cache_aside::{CacheLayer, Policy, Values};

use crate::common::{
    Options,
    db::{Db, Shop},
};

/// Caches rows by id, and a tower service.
#[derive(Debug, Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

/// What async-graphql's `Loader` trait asks for. Its `DataLoader` gathers the ids of one query, and
/// the cache shares the rows between all queries and processes.
struct ShopLoader {
    db: Db,
    shops: Values<i64, Shop>,
}

impl ShopLoader {
    async fn load(&self, ids: &[i64]) -> Result<HashMap<i64, Shop>, BoxError> {
        let query = async |missing| Ok(self.db.shops(missing).await?);
        self.shops.get_many(ids.iter().copied(), query).await
    }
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
    let shops: Values<i64, Shop> = cache.values("shop", policy);
    let report = |what: &str| println!("{what}; queries so far: {}", db.queries());

    // One row. The loader borrows `db`, and `None` is cached too, as absence.
    let get = async |id| shops.get(id, async { Ok(db.shop(id).await?) }).await;
    let herd = try_join_all((0..1000).map(|_| get(7))).await?;
    report(&format!("1000 calls at once: {:?}", herd[0]));
    report(&format!(
        "an absent id, twice: {:?}",
        (get(99999).await?, get(99999).await?)
    ));

    // Many rows. Ids that two batches have in common are loaded once.
    let loader = ShopLoader {
        db: db.clone(),
        shops: shops.clone(),
    };
    let ids = Vec::from_iter(1..=75);
    let (first, second) = tokio::try_join!(loader.load(&ids[..50]), loader.load(&ids[25..]))?;
    report(&format!("batches of {} and {}", first.len(), second.len()));

    // A write: the database first, then the cache.
    db.update_shop(7, "Noodle Bar".to_owned()).await?;
    shops.invalidate(7).await?;
    report(&format!("after an update: {:?}", get(7).await?));

    // A service, and a function that loads in the background. The same key is the same entry.
    let load_shop = {
        let db = db.clone();
        move |id: i64| {
            let db = db.clone();
            async move { db.shop(id).await }
        }
    };
    cache.refresh("shop:800", policy, || load_shop(800)).await?;
    let service = ServiceBuilder::new()
        .layer(CacheLayer::keyed(&cache, policy, |id: &i64| {
            format!("shop:{id}")
        }))
        .service_fn(load_shop);
    report(&format!(
        "a service, after a refresh: {:?}",
        service.oneshot(800).await?
    ));

    cache.shutdown().await;
    Ok(())
}
