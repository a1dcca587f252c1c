//! Rows by id: `Values`, moka, and a plain MGET.

use std::convert::Infallible;
use std::hint::black_box;

use anyhow::Result;
use bytes::Bytes;
use redis::AsyncCommands;
use redis::aio::ConnectionManager;
use tower_cache_aside::{Cache, Overloaded, Policy, Values};

use super::client::Client;
use super::contender::Contender;
use super::origin::Origin;
use super::protocols::{Loaded, Shop, loader};
use super::{TTL, ours};
use crate::system::redis::connect;

pub const BATCH: u64 = 50;

type Shops = Values<u64, Shop, Overloaded>;

trait Load: Fn(u64) -> Loaded + Copy + Send + Sync + 'static {}

impl<F: Fn(u64) -> Loaded + Copy + Send + Sync + 'static> Load for F {}

async fn row(load: impl Load, id: u64) -> Shop {
    load(id).await.unwrap_or_else(|never| match never {})
}

pub fn get(cache: &Cache, origin: Origin) -> Contender {
    let shops = cache.values("shop", Policy::mutex(TTL));
    Contender::new(ours::NAME, origin, Get(shops, loader(origin)))
}

pub fn moka(origin: Origin) -> Contender {
    let cache = moka::future::Cache::builder()
        .max_capacity(10_000)
        .time_to_live(TTL);
    Contender::new(
        "moka's `try_get_with`",
        origin,
        Moka(cache.build(), loader(origin)),
    )
}

/// Each request is for the same [`BATCH`] ids.
pub fn get_many(cache: &Cache, origin: Origin) -> Contender {
    let shops = cache.values("shop", Policy::mutex(TTL));
    Contender::new(ours::NAME, origin, GetMany(shops, loader(origin)))
}

pub async fn mget(url: &str, origin: Origin) -> Result<Contender> {
    let mut connection = connect(url).await?;
    for id in 0..BATCH {
        let encoded = rmp_serde::to_vec_named(&row(loader(origin), id).await)?;
        let () = connection
            .set_ex(format!("plain:{id}"), encoded, TTL.as_secs())
            .await?;
    }
    Ok(Contender::new(
        "one MGET and decoding",
        origin,
        Mget(connection),
    ))
}

#[derive(Clone)]
struct Get<F>(Shops, F);

impl<F: Load> Client for Get<F> {
    async fn get(&mut self, id: u64) -> Bytes {
        let load = async { Ok(Some(row(self.1, id).await)) };
        let shop = self.0.get(black_box(id), load).await.expect("an answer");
        black_box(shop).expect("a shop").description.into()
    }
}

#[derive(Clone)]
struct Moka<F>(moka::future::Cache<u64, Option<Shop>>, F);

impl<F: Load> Client for Moka<F> {
    async fn get(&mut self, id: u64) -> Bytes {
        let load = async { Ok::<_, Infallible>(Some(row(self.1, id).await)) };
        let shop = self
            .0
            .try_get_with(black_box(id), load)
            .await
            .expect("an answer");
        black_box(shop).expect("a shop").description.into()
    }
}

#[derive(Clone)]
struct GetMany<F>(Shops, F);

impl<F: Load> Client for GetMany<F> {
    async fn get(&mut self, _: u64) -> Bytes {
        let load = self.1;
        let load = move |ids: Vec<u64>| async move {
            let rows = ids
                .into_iter()
                .map(|id| async move { (id, row(load, id).await) });
            Ok(futures_util::future::join_all(rows).await)
        };
        let mut shops = self.0.get_many(0..BATCH, load).await.expect("an answer");
        assert_eq!(shops.len() as u64, BATCH);
        black_box(&mut shops)
            .remove(&0)
            .expect("a shop")
            .description
            .into()
    }
}

#[derive(Clone)]
struct Mget(ConnectionManager);

impl Client for Mget {
    async fn get(&mut self, _: u64) -> Bytes {
        let keys = Vec::from_iter((0..BATCH).map(|id| format!("plain:{id}")));
        let found: Vec<Vec<u8>> = self.0.mget(keys).await.expect("an MGET");
        let decode = |bytes: &Vec<u8>| rmp_serde::from_slice::<Shop>(bytes).expect("a shop");
        let mut shops =
            std::collections::HashMap::<_, _>::from_iter((0..BATCH).zip(found.iter().map(decode)));
        assert_eq!(shops.len() as u64, BATCH);
        black_box(&mut shops)
            .remove(&0)
            .expect("a shop")
            .description
            .into()
    }
}
