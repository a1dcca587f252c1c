//! A process that goes quiet while it has no requests.

use tower_cache_aside::{Cache, Overloaded};

use crate::harness::*;

fn thrifty(redis: &RedisServer) -> Cache {
    settings(redis.url()).quiet_after(WINDOW).build().unwrap()
}

async fn until_all_are_quiet(redis: &RedisServer) {
    eventually("no process is registered or subscribed", async || {
        let channels: Vec<String> = redis.query(&["PUBSUB", "CHANNELS"]).await;
        registered(redis).await == 0 && channels.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_quiet_process_sends_nothing() {
    let redis = RedisServer::start().await;
    let cache = thrifty(&redis);
    assert_eq!(get(&cache, "k", 1).await, 1);
    until_all_are_quiet(&redis).await;

    let monitor = redis::Client::open(redis.url()).unwrap();
    let commands = monitor.get_async_monitor().await.unwrap();
    let mut commands = commands.into_on_message::<String>();
    // Longer than the pause between two heartbeats, or two pings.
    let sent = tokio::time::timeout(ms(1500), futures_util::StreamExt::next(&mut commands)).await;
    assert!(sent.is_err(), "{sent:?}");
}

#[tokio::test]
async fn it_wakes_with_its_entries_and_without_those_invalidated_meanwhile() {
    let redis = RedisServer::start().await;
    let (reader, writer) = (thrifty(&redis), thrifty(&redis));
    for key in ["kept", "changed"] {
        assert_eq!(get(&reader, key, 1).await, 1);
    }
    // The second time, the writer has to wake too.
    for row in [2, 3] {
        until_all_are_quiet(&redis).await;
        ends(writer.invalidate_key("changed")).await.unwrap();
        assert_eq!(get(&reader, "changed", row).await, row);
        assert_eq!(get(&reader, "kept", row).await, 1);
    }
}

#[tokio::test]
async fn it_does_not_go_quiet_with_an_invalidation_unsent() {
    let redis = RedisServer::start().await;
    let writer = thrifty(&redis);
    redis.kill();
    ends(writer.invalidate_key("k")).await.unwrap_err();
    tokio::time::sleep(3 * WINDOW).await;

    redis.restart().await;
    // The log's first member is its epoch.
    eventually("the invalidation is in the log", async || {
        redis.query::<u64>(&["ZCARD", LOG]).await == 2
    })
    .await;
}

#[tokio::test]
async fn it_notices_a_rollback_that_came_while_it_was_quiet() {
    let redis = RedisServer::start().await;
    let cache = thrifty(&redis);
    assert_eq!(get(&cache, "k", 1).await, 1);
    redis.run(&["SAVE"]).await;
    ends(cache.invalidate_key("k")).await.unwrap();
    until_all_are_quiet(&redis).await;

    redis.restart().await;
    assert_eq!(get(&cache, "k", 2).await, 2);
}

#[tokio::test]
async fn a_fill_that_outlasts_the_quiet_time_is_shared() {
    let redis = RedisServer::start().await;
    let rows = thrifty(&redis).values::<u64, u64, Overloaded>("row", MUTEX);
    let load = async {
        until_all_are_quiet(&redis).await;
        Ok(Some(1))
    };
    assert_eq!(ends(rows.get(7, load)).await.unwrap(), Some(1));
    let other = thrifty(&redis).values::<u64, u64, Overloaded>("row", MUTEX);
    assert_eq!(other.peek(7).await, Some(1));
}

#[tokio::test]
async fn asking_a_guard_wakes_it() {
    let redis = RedisServer::start().await;
    let cache = thrifty(&redis);
    let guard = cache.guard("shops", 1000, 1e-6).unwrap();
    let ids = futures_util::stream::iter([Ok::<_, String>(1)]);
    ends(guard.rebuild(ids)).await.unwrap();
    until_all_are_quiet(&redis).await;

    let other = thrifty(&redis).guard("shops", 1000, 1e-6).unwrap();
    ends(other.add(2)).await.unwrap();
    eventually("the guard rejects", async || {
        assert!(guard.admits(2));
        !guard.admits(3)
    })
    .await;
}
