//! `Cache::health`, and the kinds of a store's errors.

use tower_cache_aside::{Cache, StoreErrorKind};

use crate::fleet::*;

async fn kind(cache: &Cache) -> Option<StoreErrorKind> {
    ends(cache.health()).await.err().map(|error| error.kind())
}

#[tokio::test]
async fn each_fault_has_its_kind() {
    let redis = RedisServer::start().await;
    assert_eq!(kind(&cache(redis.url())).await, None);
    assert_eq!(keys(&redis, "*").await, [""; 0], "asking stores nothing");

    redis.add_user("app", "pw", "+ping").await;
    for password in ["pw", "wrong"] {
        let denied = cache(redis.url_as("app", password));
        assert_eq!(kind(&denied).await, Some(StoreErrorKind::Denied));
    }

    let frozen = impatient(redis.url()).build().unwrap();
    redis.freeze();
    assert_eq!(kind(&frozen).await, Some(StoreErrorKind::TimedOut));
    redis.thaw();

    let primary = RedisServer::start().await;
    redis
        .run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()])
        .await;
    assert_eq!(
        kind(&cache(redis.url())).await,
        Some(StoreErrorKind::Unavailable)
    );
}

#[tokio::test]
async fn an_open_breaker_keeps_the_kind_and_closes_with_good_health() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    redis.kill();
    while cache.stats().open_breakers == 0 {
        assert_eq!(kind(&cache).await, Some(StoreErrorKind::Unreachable));
    }
    let skipped = cache.invalidate_tag("t").await.unwrap_err();
    assert_eq!(skipped.kind(), StoreErrorKind::Unreachable, "{skipped}");

    redis.restart().await;
    eventually("it is healthy", async || kind(&cache).await.is_none()).await;
    assert_eq!(cache.stats().open_breakers, 0);
}

#[tokio::test]
async fn every_shard_counts() {
    let cluster = Cluster::start().await;
    let cache = impatient(cluster.url()).build().unwrap();
    for shard in cluster.primaries().await {
        eventually("it is healthy", async || kind(&cache).await.is_none()).await;
        shard.freeze();
        let kind = kind(&cache).await;
        shard.thaw();
        assert_eq!(kind, Some(StoreErrorKind::TimedOut));
    }
}
