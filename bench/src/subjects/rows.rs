//! Rows by id: `Values`, moka, and plain Redis commands.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hint::black_box;
use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use redis::AsyncCommands;
use redis::aio::ConnectionManager;

use super::TTL;
use super::client::Client;
use super::contender::Contender;
use super::origin::Origin;
use super::protocols::{Loaded, Shop, loader};
use crate::system::redis::connect;

trait Load: Fn(u64) -> Loaded + Copy + Send + Sync + 'static {}

impl<F: Fn(u64) -> Loaded + Copy + Send + Sync + 'static> Load for F {}

fn row(load: impl Load, id: u64) -> Shop {
    let Ok(shop) = load(id).into_inner();
    shop
}

/// The ids of the batch with this number.
fn batch(number: u64, size: u64) -> Range<u64> {
    number * size..(number + 1) * size
}

/// Checks that a batch is whole, and gives the text of one of its rows.
fn text(shops: HashMap<u64, Shop>, size: u64) -> Bytes {
    assert_eq!(shops.len() as u64, size);
    let shop = black_box(shops).into_values().next();
    shop.expect("a shop").description.into()
}

/// The contenders of one build that has `Values`.
macro_rules! values {
    ($module:ident, $library:ident, $name:expr) => {
        pub mod $module {
            use $library::{Cache, CacheBuilder, Overloaded, Policy, Values};

            use super::*;

            type Shops = Values<u64, Shop, Overloaded>;

            fn shops(builder: CacheBuilder, url: &str, namespace: &str) -> Result<Shops> {
                let namespace = format!("{namespace}-{}", stringify!($module));
                let cache = builder.redis(url).namespace(namespace).build()?;
                Ok(cache.values("shop", Policy::mutex(TTL)))
            }

            pub fn get(url: &str, namespace: &str, origin: Origin) -> Result<Contender> {
                let shops = shops(Cache::builder(), url, namespace)?;
                Ok(Contender::new($name, origin, Get(shops, loader(origin))))
            }

            /// A request's id is the number of a batch of `size` rows.
            pub fn get_many(
                url: &str,
                size: u64,
                has_local_tier: bool,
                origin: Origin,
            ) -> Result<Contender> {
                let builder = match has_local_tier {
                    true => Cache::builder(),
                    false => Cache::builder().local_capacity(0),
                };
                let client = GetMany(shops(builder, url, "batches")?, loader(origin), size);
                Ok(Contender::new($name, origin, client))
            }

            #[derive(Clone)]
            struct Get<F>(Shops, F);

            impl<F: Load> Client for Get<F> {
                async fn get(&mut self, id: u64) -> Bytes {
                    let load = async { Ok(Some(row(self.1, id))) };
                    let shop = self.0.get(black_box(id), load).await.expect("an answer");
                    black_box(shop).expect("a shop").description.into()
                }
            }

            #[derive(Clone)]
            struct GetMany<F>(Shops, F, u64);

            impl<F: Load> Client for GetMany<F> {
                async fn get(&mut self, number: u64) -> Bytes {
                    let (load, size) = (self.1, self.2);
                    let load = move |ids: Vec<u64>| async move {
                        Ok(Vec::from_iter(
                            ids.into_iter().map(|id| (id, row(load, id))),
                        ))
                    };
                    let shops = self.0.get_many(batch(number, size), load).await;
                    text(shops.expect("an answer"), size)
                }
            }
        }
    };
}

values!(current, tower_cache_aside, crate::subjects::ours::NAME);
values!(release, v0_1_1, "0.1.1");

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

#[derive(Clone)]
struct Moka<F>(moka::future::Cache<u64, Option<Shop>>, F);

impl<F: Load> Client for Moka<F> {
    async fn get(&mut self, id: u64) -> Bytes {
        let load = async { Ok::<_, Infallible>(Some(row(self.1, id))) };
        let shop = self
            .0
            .try_get_with(black_box(id), load)
            .await
            .expect("an answer");
        black_box(shop).expect("a shop").description.into()
    }
}

/// Batches as one would cache them by hand.
pub async fn plain(url: &str, size: u64, origin: Origin) -> Result<Contender> {
    let client = Plain(connect(url).await?, loader(origin), size);
    Ok(Contender::new("plain redis-rs", origin, client))
}

#[derive(Clone)]
struct Plain<F>(ConnectionManager, F, u64);

impl<F: Load> Client for Plain<F> {
    async fn get(&mut self, number: u64) -> Bytes {
        let Self(connection, load, size) = self;
        let ids = batch(number, *size);
        let keys = Vec::from_iter(ids.clone().map(|id| format!("plain:{id}")));
        let found: Vec<Option<Vec<u8>>> = connection.mget(&keys).await.expect("an MGET");
        let (mut shops, mut sets) = (HashMap::with_capacity(keys.len()), redis::pipe());
        for ((id, key), found) in ids.zip(keys).zip(found) {
            let shop = match found {
                Some(bytes) => rmp_serde::from_slice(&bytes).expect("a shop"),
                None => {
                    let shop = row(*load, id);
                    let bytes = rmp_serde::to_vec_named(&shop).expect("a shop");
                    sets.set_ex(key, bytes, TTL.as_secs());
                    shop
                }
            };
            shops.insert(id, shop);
        }
        if !sets.is_empty() {
            sets.exec_async(connection).await.expect("the SETs");
        }
        text(shops, *size)
    }
}
