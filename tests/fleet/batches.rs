//! Reads that share a call to Redis, with values from the script, beside it or fetched after it.

use std::convert::Infallible;

use futures_util::{StreamExt, future::join_all};
use tower_cache_aside::Cache;

use crate::harness::*;

const KEYS: usize = 100;

/// Asks for every key at once, and gives how many were loaded anew.
pub async fn ask_all(cache: &Cache, len: usize) -> u64 {
    let before = cache.stats().fills;
    let ask = async |id: usize| {
        let row = id.to_string() + &" ".repeat(len);
        let load = || std::future::ready(Ok::<_, Infallible>(row.clone()));
        let answer = cache.get_or_load(format!("{len}:{id}"), MUTEX, load).await;
        assert!(answer.unwrap() == row, "{id} got another's value");
    };
    ends(join_all((0..KEYS).map(ask))).await;
    cache.stats().fills - before
}

/// A cache without a local tier, whose reads share calls, and take their values past Lua.
async fn reading(redis: &RedisServer) -> Cache {
    let [cache] = fleet(settings(redis.url()).local_capacity(0));
    assert_eq!(ask_all(&cache, 1024).await, 100);
    eventually("100 reads take at most four calls", async || {
        let before = cache.stats().redis_calls;
        assert_eq!(ask_all(&cache, 1024).await, 0);
        cache.stats().redis_calls - before <= 4
    })
    .await;
    cache
}

#[tokio::test]
async fn each_read_gets_its_own_value_whatever_the_sizes_before_it() {
    let redis = RedisServer::start().await;
    let cache = reading(&redis).await;
    assert_eq!(
        ask_all(&cache, 1).await + ask_all(&cache, 40_000).await,
        200
    );
    for len in [1024, 40_000, 40_000, 1, 1, 40_000, 1024] {
        assert_eq!(ask_all(&cache, len).await, 0, "{len}");
    }
    assert!(cache.stats().redis_errors == 0 && leases(&redis).await.is_empty());
}

#[tokio::test]
async fn values_of_a_steady_size_do_not_pass_through_lua() {
    let redis = RedisServer::start().await;
    let cache = reading(&redis).await;
    let monitor = redis::Client::open(redis.url()).unwrap();
    let commands = monitor.get_async_monitor().await.unwrap();
    assert_eq!(ask_all(&cache, 1024).await, 0);

    let fetches = commands.into_on_message::<String>();
    let fetches = fetches.filter(|line| std::future::ready(line.contains("GETRANGE")));
    let fetches: Vec<_> = ends(fetches.take(KEYS).collect()).await;
    assert!(!fetches.iter().any(|line| line.contains(" lua]")));
}

#[tokio::test]
async fn missing_damaged_and_invalid_entries_among_good_ones_are_filled_once() {
    let redis = RedisServer::start().await;
    let cache = reading(&redis).await;
    let stored = entries(&redis).await;
    redis.run(&["DEL", &stored[0], &stored[1]]).await;
    redis.run(&["HSET", &stored[1], "another", "type"]).await;
    redis.run(&["SET", &stored[2], ""]).await;
    redis.run(&["PERSIST", &stored[3]]).await;
    assert_eq!(ask_all(&cache, 1024).await, 4);

    cache.invalidate_key("1024:7").await.unwrap();
    assert_eq!(ask_all(&cache, 1024).await, 1);
    assert_eq!(ask_all(&cache, 1024).await, 0);
}

#[tokio::test]
async fn a_redis_that_is_full_or_lost_its_scripts_still_serves() {
    let faults: [&[&str]; 2] = [&["SCRIPT", "FLUSH"], &["CONFIG", "SET", "maxmemory", "1"]];
    for fault in faults {
        let redis = RedisServer::start().await;
        let cache = reading(&redis).await;
        redis.run(fault).await;
        assert_eq!(ask_all(&cache, 1024).await, 0, "{fault:?}");
        assert_eq!(cache.stats().redis_errors, 0, "{fault:?}");
    }
}
