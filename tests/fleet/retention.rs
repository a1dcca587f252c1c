//! What nobody invalidated stays valid, however much else goes through the log.

use std::convert::Infallible;

use futures_util::stream;
use tower_cache_aside::{Cache, Guard, Invalidation};

use crate::harness::*;

const CAPACITY: usize = 40;

fn small_log(redis: &RedisServer) -> tower_cache_aside::CacheBuilder {
    settings(redis.url()).log_capacity(CAPACITY)
}

/// Fills the log three times over with other tags. `reader` reads `key` four times in each turn.
async fn wrap_the_log(redis: &RedisServer, reader: &Cache, key: &str) {
    for turn in 0..12 {
        let tags = (0..CAPACITY / 4).map(|_| new_key());
        let invalidation = Invalidation::new().tags(tags);
        reader.invalidate(invalidation).await.unwrap();
        assert_eq!(get(reader, key, 2).await, 1);
        // Each restamp is two commands, and one is due after every third read.
        eventually("the entry is restamped", async || {
            calls_of(redis, "setrange").await >= 2 * ((turn + 1) / 3)
        })
        .await;
    }
}

#[tokio::test]
async fn an_entry_that_is_read_outlives_the_log_in_every_process() {
    for local_capacity in [1 << 20, 0] {
        let redis = RedisServer::start().await;
        let [reader] = fleet(small_log(&redis).local_capacity(local_capacity));
        let [idle, new] = fleet(small_log(&redis));
        warm([&reader, &idle], "hot").await;
        let key = only(entries(&redis).await);
        let left: u64 = redis.query(&["PTTL", &key]).await;
        warm([&reader], "unread").await;

        wrap_the_log(&redis, &reader, "hot").await;
        assert_eq!(calls_of(&redis, "setrange").await, 8, "once a half turn");
        assert!((1..left).contains(&redis.query(&["PTTL", &key]).await));
        assert_eq!(get(&new, "hot", 2).await, 1);
        assert_eq!(get(&idle, "hot", 2).await, 1, "its own copy is too old");
        assert_eq!(get(&new, "unread", 2).await, 2);

        reader.invalidate_key("hot").await.unwrap();
        assert_eq!(get(&cache(redis.url()), "hot", 3).await, 3);
    }
}

#[tokio::test]
async fn an_entry_is_restamped_once_redis_allows_it_again() {
    let redis = RedisServer::start().await;
    redis.add_user("app", "pw", "~* &* +@all -setrange").await;
    let [a] = fleet(settings(redis.url_as("app", "pw")).log_capacity(CAPACITY));
    warm([&a], "hot").await;
    let tags = (0..CAPACITY * 3 / 4).map(|_| new_key());
    a.invalidate(Invalidation::new().tags(tags)).await.unwrap();
    warm([&a], "hot").await;
    eventually("Redis refuses", async || a.stats().redis_errors > 0).await;

    redis.run(&["ACL", "SETUSER", "app", "+setrange"]).await;
    let restamped = async || calls_of(&redis, "setrange").await == 2;
    eventually("it is tried again", restamped).await;
}

async fn empty_guard(cache: &Cache) -> Guard {
    let guard = cache.guard("rows", 10_000, 0.0001).unwrap();
    let rows = stream::empty::<Result<u64, Infallible>>();
    guard.rebuild(rows).await.unwrap();
    guard
}

#[tokio::test]
async fn additions_to_a_guard_invalidate_nothing_and_reach_a_process_that_missed_them() {
    let redis = RedisServer::start().await;
    let (paused, [writer, new]) = (Process::start(small_log(&redis)), fleet(small_log(&redis)));
    let guard = empty_guard(&writer).await;
    let copy = paused.run(async |cache| empty_guard(&cache).await).await;
    for key in ["kept", "written"] {
        assert_eq!(paused.get(key, 1).await, 1);
    }

    let pause = paused.pause().await;
    writer.invalidate_key("written").await.unwrap();
    guard.add_all(0..3000).await.unwrap();
    writer.invalidate_tag("other").await.unwrap();
    drop(pause);

    assert!(redis.query::<usize>(&["ZCARD", LOG]).await < CAPACITY);
    assert_eq!(paused.get("kept", 2).await, 1);
    assert_eq!(get(&new, "kept", 2).await, 1);
    assert_eq!(paused.get("written", 2).await, 2);
    eventually("the guard is at work again", async || {
        assert!((0..3000).all(|id| copy.admits(id)));
        !copy.admits("absent")
    })
    .await;
}

#[tokio::test]
async fn guards_of_one_name_share_one_copy() {
    let redis = RedisServer::start().await;
    let [cache] = fleet(quiet(&redis).await);
    let first = empty_guard(&cache).await;
    first.add(7).await.unwrap();
    let calls = calls_at_rest(&cache).await;

    for _ in 0..10 {
        let again = cache.guard("rows", 50, 0.01).unwrap();
        assert!(again.admits(7) && !again.admits(8));
    }
    assert_eq!(calls_at_rest(&cache).await, calls);
    assert!(cache.guard("others", 50, 0.01).unwrap().admits(8));
}
