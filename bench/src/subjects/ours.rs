//! tower-cache-aside, with its defaults.

use std::time::Duration;

use anyhow::Result;
use tower::Layer;
use tower_cache_aside::{Cache, CacheLayer, Policy};

use super::TTL;
use super::client::Http;
use super::contender::{Contender, NoBody};
use super::origin::Origin;
use super::request::Headers;
use crate::system::redis::Redis;

pub const NAME: &str = "tower-cache-aside";

pub fn policy() -> Policy {
    Policy::mutex(TTL)
}

pub fn on_redis(redis: &Redis, namespace: &str) -> Result<Cache> {
    Ok(Cache::builder()
        .redis(&redis.url)
        .namespace(namespace)
        .build()?)
}

pub fn contender(name: &'static str, cache: &Cache, origin: Origin, headers: Headers) -> Contender {
    let service = CacheLayer::new(cache, policy()).layer(origin);
    Contender::new(name, origin, Http::<_, NoBody>::new(service, headers))
}

/// Waits out a new log's first window, during which every invalidation takes that long.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1250)).await;
}
