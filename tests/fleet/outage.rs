//! A Redis that is gone or silent fails no request and floods no origin.

use std::{slice, time::Instant};

use crate::harness::*;

#[tokio::test]
async fn with_redis_killed_every_protocol_serves_and_coalesces_and_then_recovers() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let a = cache(redis.url());
    let origins: Vec<_> = PROTOCOLS.iter().map(|&it| Origin::new(it)).collect();
    for origin in &origins {
        assert_eq!(origin.get(&a, 1).await, Some(1));
    }

    redis.kill();
    for origin in &origins {
        assert_eq!(origin.herd(slice::from_ref(&a), 2, 300).await, 1);
    }
    until_breaker_opens(&a).await;
    for origin in &origins {
        assert_eq!(origin.get(&a, 1).await, Some(1));
        assert_eq!(origin.herd(slice::from_ref(&a), 3, 300).await, 1);
    }
    assert_warns_once(&logs, "cannot be reached").await;

    redis.restart().await;
    let caches = [a, cache(redis.url())];
    until_in_touch(&caches[0], &caches[1]).await;
    assert!(logs.contains("Redis is back"));
    for origin in &origins {
        assert_eq!(origin.herd(&caches, 4, 300).await, 1);
    }
}

#[tokio::test]
async fn a_process_starts_while_redis_is_down_and_joins_the_fleet_later() {
    let (logs, redis) = (Logs::capture(), RedisServer::stopped(&[]));
    let a = cache(redis.url());
    warm([&a, &a], "k").await;
    until_breaker_opens(&a).await;
    assert_warns_once(&logs, "cannot be reached").await;
    assert_eq!(logs.lines_with("WARN").len(), 1);

    redis.restart().await;
    let b = cache(redis.url());
    b.invalidate_key("k").await.unwrap();
    until_in_touch(&a, &b).await;
    assert_eq!(get(&a, "k", 2).await, 2, "it was invalidated unheard");
}

/// Takes a cache through an outage in which Redis neither answers nor hangs up.
async fn survives_silence(redis: &RedisServer, url: String, begin: impl Fn(), end: impl Fn()) {
    let logs = Logs::capture();
    let [a] = fleet(impatient(url));
    until_in_touch(&a, &cache(redis.url())).await;
    warm([&a], "warm").await;

    begin();
    let origin = Origin::new(Protocol::Http);
    assert_eq!(origin.herd(slice::from_ref(&a), 1, 300).await, 1);
    until_breaker_opens(&a).await;
    assert_eq!(get(&a, "warm", 2).await, 1);

    let (calls, began) = (a.stats().redis_calls, Instant::now());
    for _ in 0..200 {
        warm([&a, &a], &new_key()).await;
    }
    // Only heartbeats go on, each until its deadline.
    let heartbeats = 2 + began.elapsed().as_millis() as u64 / 500;
    assert!(a.stats().redis_calls - calls <= heartbeats.min(100));
    let error = a.invalidate_key("warm").await.unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
    assert_warns_once(&logs, "timed out").await;

    end();
    until_in_touch(&a, &cache(redis.url())).await;
}

#[tokio::test]
async fn nobody_waits_for_a_frozen_redis_once_the_breaker_is_open() {
    let redis = RedisServer::start().await;
    survives_silence(&redis, redis.url(), || redis.freeze(), || redis.thaw()).await;
}

#[tokio::test]
async fn nobody_waits_for_a_black_hole_once_the_breaker_is_open() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    survives_silence(&redis, relay.url(), || relay.black_hole(), || relay.heal()).await;
}

#[tokio::test]
async fn connections_that_a_firewall_forgot_are_replaced() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let ([a], b) = (fleet(impatient(relay.url())), cache(redis.url()));
    until_in_touch(&a, &b).await;
    until_subscribed(&redis, 2).await;

    relay.strand();
    until_in_touch(&a, &b).await;
    // Redis still counts the stranded subscription.
    until_subscribed(&redis, 3).await;
}

#[tokio::test]
async fn connections_that_redis_closed_cost_no_fill() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).local_capacity(0));
    warm([&a], "k").await;
    redis.run(&["CLIENT", "KILL", "USER", "default"]).await;
    assert_eq!(get(&a, "k", 2).await, 1);
}

#[tokio::test]
async fn a_fill_and_its_waiters_elsewhere_outlive_redis() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let fill = Fill::begin(&a, "k").await;
    let kill = async {
        until_awaited(&redis).await;
        redis.kill();
    };
    assert_eq!(tokio::join!(kill, get(&b, "k", 2)).1, 2);
    assert_eq!(fill.end(1).await, 1);
    assert_eq!(get(&a, "k", 3).await, 1);
}

#[tokio::test]
async fn a_process_that_is_cut_off_serves_a_copy_for_the_outage_ttl_and_no_longer() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let [brief] = fleet(settings(relay.url()).outage_ttl(ms(2000)));
    let lasting = cache(relay.url());
    warm([&brief, &lasting], "k").await;

    relay.cut();
    tokio::time::sleep(ms(2100)).await;
    assert_eq!(get(&lasting, "k", 2).await, 1);
    assert_eq!(get(&brief, "k", 2).await, 2);
    // What is filled during the outage counts from its fill.
    assert_eq!(get(&brief, "k", 3).await, 2);
    tokio::time::sleep(ms(2100)).await;
    assert_eq!(get(&brief, "k", 3).await, 3);
}

#[tokio::test]
async fn a_process_that_was_cut_off_learns_what_it_missed() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let (cut_off, other) = (cache(relay.url()), cache(redis.url()));
    warm([&other, &cut_off], "kept").await;
    warm([&other, &cut_off], "before").await;

    relay.cut();
    warm([&cut_off], "during").await;
    other.invalidate_key("before").await.unwrap();
    other.invalidate_key("during").await.unwrap();
    relay.heal();

    until_in_touch(&cut_off, &other).await;
    for (key, expected) in [("kept", 1), ("before", 2), ("during", 2)] {
        assert_eq!(get(&cut_off, key, 2).await, expected, "{key}");
    }
}
