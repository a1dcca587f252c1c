//! Connections that are lost, forgotten or slow to make.

use std::slice;

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_cache_aside::Cache;

use crate::harness::*;

/// With the default deadlines, which is what these tests are about.
fn hasty(url: String) -> tower_cache_aside::CacheBuilder {
    Cache::builder().redis(url)
}

async fn until_all_invalidate(caches: &[Cache]) {
    eventually("every process is back", async || {
        let outcomes = join_all(caches.iter().map(|cache| cache.invalidate_tag("t"))).await;
        outcomes.iter().all(Result::is_ok)
    })
    .await;
}

async fn connections_of(redis: &RedisServer) -> u64 {
    let count = redis.info("total_connections_received").await;
    count.unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_fleet_that_loses_every_connection_wastes_few_handshakes() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let caches: [_; 10] = fleet(hasty(relay.url()));
    warm(&caches[..1], "k").await;
    join_all(caches.iter().map(|cache| get(cache, "k", 1))).await;
    until_subscribed(&redis, 10).await;

    let before = relay.connections();
    relay.slow_handshakes(ms(100));
    redis.run(&["CLIENT", "KILL", "USER", "default"]).await;
    until_all_invalidate(&caches).await;
    until_subscribed(&redis, 10).await;
    let made = relay.connections() - before;
    assert!(made <= 40, "{made} handshakes for 30 connections");
}

#[tokio::test]
async fn a_short_stall_costs_a_busy_process_no_connection() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    // Its handshakes get 4 s, and so does the silence of a connection.
    let [a] = fleet(hasty(relay.url()).redis_timeout(ms(1000)));
    let load = Load::start(slice::from_ref(&a)).await;
    until_subscribed(&redis, 1).await;

    let before = relay.connections();
    redis.freeze();
    eventually("calls time out", async || a.stats().redis_errors >= 3).await;
    redis.thaw();
    load.goes_on().await;
    assert_eq!(relay.connections(), before);
}

#[tokio::test]
async fn a_server_that_is_of_no_use_is_dialled_ever_more_rarely() {
    let primary = RedisServer::stopped(&[]).port().to_string();
    let useless: [&[&str]; 2] = [
        &["--requirepass", "pw"],
        &["--replicaof", "127.0.0.1", &primary],
    ];
    let dials = async |args| {
        let redis = RedisServer::start_with(args).await;
        let [a] = fleet(hasty(redis.url()));
        until_breaker_opens(&a).await;
        sleep(ms(3000)).await;
        let before = connections_of(&redis).await;
        for _ in 0..100 {
            a.health().await.unwrap_err();
            sleep(ms(10)).await;
        }
        connections_of(&redis).await - before
    };
    for dials in join_all(useless.map(dials)).await {
        assert!(dials <= 20, "{dials} connections");
    }
}

#[tokio::test]
async fn a_slow_handshake_connects_and_the_log_names_it() {
    for takes in [ms(1200), ms(2500)] {
        let (logs, redis) = (Logs::capture(), RedisServer::start().await);
        let relay = Relay::to(redis.port()).await;
        relay.slow_handshakes(takes);
        let caches = fleet::<1>(hasty(relay.url()));
        assert_eq!(get(&caches[0], "k", 1).await, 1);
        assert_warns_once(&logs, "no answer to the login").await;
        until_all_invalidate(&caches).await;
    }
}

#[test]
fn a_slow_look_up_connects_and_the_log_names_it() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let (logs, redis) = (Logs::capture(), RedisServer::start().await);
        // Look-ups queue for the one thread.
        let slow = tokio::spawn(async {
            loop {
                let _ = tokio::task::spawn_blocking(|| std::thread::sleep(ms(1200))).await;
            }
        });
        let caches = fleet::<1>(hasty(format!("redis://localhost:{}", redis.port())));
        assert_eq!(get(&caches[0], "k", 1).await, 1);
        assert_warns_once(&logs, "DNS look-up").await;
        until_all_invalidate(&caches).await;
        assert!(!logs.contains("timed out"));
        slow.abort();
    });
}

#[tokio::test]
async fn a_call_on_an_idle_connection_that_a_nat_forgot_is_repeated() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let [worker] = fleet(impatient(relay.url()).quiet_after(WINDOW));
    for _ in 0..3 {
        ends(worker.invalidate_key("k")).await.unwrap();
        sleep(ms(1500)).await;
        relay.strand();
    }
    assert_eq!(worker.stats().redis_errors, 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn idle_connections_are_kept_alive() {
    let redis = RedisServer::start().await;
    let a = cache(redis.url());
    get(&a, "k", 1).await;
    let server = format!("0100007F:{:04X}", redis.port());
    eventually("all three have the keepalive timer", async || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace()));
        rows.filter(|row| row[2] == server && row[5].starts_with("02:"))
            .count()
            == 3
    })
    .await;
}
