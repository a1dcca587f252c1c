//! A Redis that answers but refuses: requests are served, the log names the cause once, and the
//! cache recovers by itself.

use std::slice;

use tower_cache_aside::Cache;

use crate::harness::*;

const PASSWORD: &str = "hunter2";

async fn assert_serves_and_names(cache: &Cache, logs: &Logs, cause: &str) {
    for id in 0..5 {
        let origin = Origin::new(Protocol::Http);
        assert_eq!(origin.herd(slice::from_ref(cache), id, 50).await, 1);
    }
    assert_warns_once(logs, cause).await;
    assert!(!logs.contains(PASSWORD) && !format!("{cache:?}").contains(PASSWORD));
}

async fn assert_invalidation_names(cache: &Cache, cause: &str) {
    let error = ends(cache.invalidate_key("k")).await.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(!format!("{error:?}").contains(PASSWORD));
}

#[tokio::test]
async fn a_full_redis_still_serves_its_entries_and_takes_invalidations() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let [a, b] = fleet(settings(redis.url()));
    warm([&a], "k").await;

    redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_serves_and_names(&a, &logs, "out of memory").await;
    assert_eq!(get(&b, "k", 2).await, 1);
    a.invalidate_key("k").await.unwrap();
    assert_eq!(get(&b, "k", 2).await, 2);

    redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    until_in_touch(&a, &b).await;
}

#[tokio::test]
async fn a_read_only_redis() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let a = cache(redis.url());
    warm([&a], "k").await;

    let primary = RedisServer::stopped(&[]);
    let port = primary.port().to_string();
    redis.run(&["REPLICAOF", "127.0.0.1", &port]).await;
    assert_serves_and_names(&a, &logs, "read-only").await;
    assert_invalidation_names(&a, "read-only").await;

    redis.run(&["REPLICAOF", "NO", "ONE"]).await;
    until_in_touch(&a, &cache(redis.url())).await;
}

#[tokio::test]
async fn a_redis_that_is_still_loading() {
    let redis =
        RedisServer::start_with(&["--rdbcompression", "no", "--key-load-delay", "150000"]).await;
    let populate = "for n = 1, 100 do redis.call('SETRANGE', n, '1048576', 'x') end";
    redis.run(&["EVAL", populate, "0"]).await;
    redis.run(&["SAVE"]).await;
    redis.restart_loading().await;

    let (logs, a) = (Logs::capture(), cache(redis.url()));
    assert_serves_and_names(&a, &logs, "still loading").await;
    assert_invalidation_names(&a, "still loading").await;

    // Redis 6.2 cannot be told to hurry while it loads.
    std::fs::remove_file(redis.dir().join("dump.rdb")).unwrap();
    redis.restart().await;
    until_in_touch(&a, &cache(redis.url())).await;
}

#[tokio::test]
async fn a_redis_that_lost_its_scripts_costs_nothing() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let [a, b] = fleet(settings(redis.url()));
    let fill = Fill::begin(&a, "k").await;
    redis.run(&["SCRIPT", "FLUSH"]).await;
    fill.end(1).await;
    redis.run(&["SCRIPT", "FLUSH"]).await;
    assert_eq!(get(&b, "k", 2).await, 1);
    redis.run(&["SCRIPT", "FLUSH"]).await;
    a.invalidate_key("k").await.unwrap();
    assert_eq!(get(&b, "k", 2).await, 2);

    assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0);
    assert_eq!(logs.lines_with("WARN"), [""; 0]);
}

#[tokio::test]
async fn a_flush_during_a_fill_strands_nobody_and_is_logged() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let [a, b] = fleet(settings(redis.url()));
    let fill = Fill::begin(&a, "k").await;
    let flush = async {
        until_awaited(&redis).await;
        redis.run(&["FLUSHALL"]).await;
        fill.end(1).await
    };
    assert_eq!(tokio::join!(flush, get(&b, "k", 2)), (1, 2));
    until_in_touch(&a, &b).await;
    assert_eq!(logs.lines_with("flushed").len(), 2, "one in each process");
}

#[tokio::test]
async fn a_wrong_or_missing_password() {
    for password in [PASSWORD, ""] {
        let redis = RedisServer::start_with(&["--requirepass", "another"]).await;
        let (logs, a) = (Logs::capture(), cache(redis.url_as("", password)));
        assert_serves_and_names(&a, &logs, "password").await;
        assert_invalidation_names(&a, "password").await;

        redis.run(&["CONFIG", "SET", "requirepass", password]).await;
        until_in_touch(&a, &cache(redis.url_as("", password))).await;
    }
}

#[tokio::test]
async fn a_missing_acl_right() {
    let rules = [
        "~* &* +@all -@scripting",
        "~* &* +@all -zadd",
        "~* &* +@all -set",
        "~* &* +@all -getrange",
        "~other:* &* +@all",
        "~* +@all",
        "~* &* +@all -subscribe",
    ];
    for rule in rules {
        println!("with {rule}");
        let redis = RedisServer::start().await;
        redis.add_user("app", PASSWORD, rule).await;
        let (logs, a) = (Logs::capture(), cache(redis.url_as("app", PASSWORD)));
        assert_serves_and_names(&a, &logs, "ACL").await;

        redis.add_user("app", PASSWORD, "allkeys &* +@all").await;
        until_subscribed(&redis, 1).await;
        until_in_touch(&a, &cache(redis.url())).await;
    }
}

#[tokio::test]
async fn a_password_may_hold_any_character_if_it_is_percent_encoded() {
    let redis = RedisServer::start().await;
    redis.add_user("app", "p@s/s:w?%", "~* &* +@all").await;
    let a = cache(redis.url_as("app", "p%40s%2Fs%3Aw%3F%25"));
    warm([&a, &cache(redis.url())], "k").await;
}
