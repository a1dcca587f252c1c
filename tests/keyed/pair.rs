//! Values of any type, written in one process and read in another.

use std::{any::type_name, fmt::Debug};

use tower_cache_aside::CacheValue;

use crate::{fleet::new_key, harness::*};

/// Two processes that share Redis.
pub struct Pair(pub [Cache; 2], #[expect(dead_code)] pub RedisServer);

impl Pair {
    pub async fn start() -> Self {
        let redis = RedisServer::start().await;
        Self(fleet(quiet(&redis).await), redis)
    }

    pub async fn carries<T: CacheValue + PartialEq + Debug>(&self, value: T) {
        let key = new_key();
        load(&self.0[0], &key, value.clone()).await;
        assert_eq!(
            peek(&self.0[1], &key).await,
            Some(value),
            "{}",
            type_name::<T>()
        );
    }

    /// Each process replaces the entry of the other type, whether it has that locally or not.
    pub async fn keeps_apart<A: CacheValue, B: CacheValue + PartialEq + Debug>(
        &self,
        stored: A,
        asked: B,
    ) {
        for reader in &self.0 {
            let key = new_key();
            load(&self.0[0], &key, stored.clone()).await;
            assert_eq!(
                peek::<B>(reader, &key).await,
                None,
                "written as {}",
                type_name::<A>()
            );
            assert_eq!(load(reader, &key, asked.clone()).await, asked);
            for cache in &self.0 {
                assert_eq!(peek(cache, &key).await, Some(asked.clone()));
            }
        }
    }
}

pub async fn load<T: CacheValue>(cache: &Cache, key: &str, value: T) -> T {
    ends(cache.get_or_load(key, MUTEX.null_ttl(HOUR), || ok(value)))
        .await
        .unwrap()
}

/// `None` for a miss.
pub async fn peek<T: CacheValue>(cache: &Cache, key: &str) -> Option<T> {
    ends(cache.get_or_load(key, MUTEX, || async { Err(()) }))
        .await
        .ok()
}
