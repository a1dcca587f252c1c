//! A primary that sentinels name, and replace.

use crate::{
    acl::{RIGHTS, SENTINEL_RIGHTS, assert_nothing_denied},
    harness::*,
};

/// One sentinel, which is enough to name a primary.
async fn sentinel_of(primary: &RedisServer) -> RedisServer {
    let sentinel = RedisServer::start_with(&["--sentinel"]).await;
    let port = primary.port().to_string();
    let command = ["SENTINEL", "MONITOR", "cache", "127.0.0.1", &port, "1"];
    sentinel.run(&command).await;
    sentinel
}

#[tokio::test]
async fn a_failover_under_load_fails_no_request_and_the_fleet_follows_it() {
    follows_a_failover(Sentinel::fail_over).await;
}

#[tokio::test]
async fn a_forced_failover_under_load_fails_no_request_and_the_fleet_follows_it() {
    follows_a_failover(Sentinel::switch_over).await;
}

async fn follows_a_failover(promote: impl AsyncFn(&Sentinel) -> &RedisServer) {
    let group = Sentinel::start().await;
    let caches: [_; 2] = fleet(settings(group.url()).outage_ttl(ms(0)).lease(ms(1000)));
    let load = Load::start(&caches).await;
    let direct = cache(promote(&group).await.url());
    for cache in &caches {
        until_in_touch(cache, &direct).await;
    }
    load.goes_on().await;
    // A failover may lose acknowledged writes, so finality is checked only from here on.
    load.stop().await;
    assert_eq!(Load::start(&caches).await.stop().await, 0);
}

#[tokio::test]
async fn the_fleet_leaves_a_replaced_primary_that_still_takes_writes() {
    let (old, new) = (RedisServer::start().await, RedisServer::start().await);
    let sentinel = sentinel_of(&old).await;
    let a = cache(format!("redis+sentinel://{}/cache", sentinel.address()));
    warm([&a, &cache(old.url())], "k").await;

    sentinel.run(&["SENTINEL", "REMOVE", "cache"]).await;
    let port = new.port().to_string();
    let command = ["SENTINEL", "MONITOR", "cache", "127.0.0.1", &port, "1"];
    sentinel.run(&command).await;
    until_subscribed(&new, 1).await;
    until_in_touch(&a, &cache(new.url())).await;
}

#[tokio::test]
async fn any_one_sentinel_is_enough_and_none_is_needed_once_the_primary_is_known() {
    let primary = RedisServer::start().await;
    let (dead, live) = (RedisServer::stopped(&[]), sentinel_of(&primary).await);
    let sentinels = format!("{},{}", dead.address(), live.address());
    let a = cache(format!("redis+sentinel://{sentinels}/cache/2"));
    let direct = cache(format!("{}/2", primary.url()));
    warm([&a, &direct], "k").await;

    let logs = Logs::capture();
    live.kill();
    eventually("the loss is seen", async || logs.contains(&live.address())).await;
    until_in_touch(&a, &direct).await;
}

#[tokio::test]
async fn a_sentinel_that_names_a_replica_or_a_dead_server_is_passed_over() {
    let primary = RedisServer::start().await;
    primary.add_user("app", "pw", RIGHTS).await;
    let (replica, dead) = (RedisServer::start().await, RedisServer::stopped(&[]));
    replica.add_user("app", "pw", RIGHTS).await;
    let (right, wrong) = (sentinel_of(&primary).await, sentinel_of(&replica).await);
    let outdated = sentinel_of(&dead).await;
    let port = primary.port().to_string();
    replica.run(&["REPLICAOF", "127.0.0.1", &port]).await;

    let logs = Logs::capture();
    let sentinels = [&wrong, &outdated, &right].map(RedisServer::address);
    let a = cache(format!(
        "redis+sentinel://app:pw@{}/cache",
        sentinels.join(",")
    ));
    warm([&a, &cache(primary.url())], "k").await;
    assert_warns_once(&logs, "names a replica").await;
    assert_eq!(a.stats().redis_errors, 0);
    assert_nothing_denied(&primary).await;
}

#[tokio::test]
async fn a_primary_that_is_demoted_behind_its_sentinels_back_is_left() {
    let (old, new) = (RedisServer::start().await, RedisServer::start().await);
    let (wrong, right) = (sentinel_of(&old).await, sentinel_of(&new).await);
    let sentinels = format!("{},{}", wrong.address(), right.address());
    let a = cache(format!("redis+sentinel://{sentinels}/cache"));
    get(&a, "k", 1).await;

    let port = new.port().to_string();
    old.run(&["REPLICAOF", "127.0.0.1", &port]).await;
    until_in_touch(&a, &cache(new.url())).await;
}

#[tokio::test]
async fn a_frozen_sentinel_is_passed_over() {
    let primary = RedisServer::start().await;
    let (frozen, live) = (sentinel_of(&primary).await, sentinel_of(&primary).await);
    frozen.freeze();
    let sentinels = format!("{},{}", frozen.address(), live.address());
    let [a] = fleet(impatient(format!("redis+sentinel://{sentinels}/cache")));
    until_in_touch(&a, &cache(primary.url())).await;
}

#[tokio::test]
async fn sentinels_and_the_primary_each_have_their_own_credentials() {
    let primary = RedisServer::start().await;
    primary.add_user("app", "secret1", RIGHTS).await;
    let sentinel = sentinel_of(&primary).await;
    sentinel.add_user("asker", "secret2", SENTINEL_RIGHTS).await;
    let lock = ["ACL", "SETUSER", "default", "resetpass", ">secret3"];
    sentinel.run(&lock).await;
    let url = |rest: &str| format!("redis+sentinel://app:secret1@{}/{rest}", sentinel.address());

    let as_user = cache(url(
        "cache?sentinel_username=asker&sentinel_password=secret2",
    ));
    let as_default = cache(url("cache?sentinel_password=secret3"));
    warm([&as_user, &as_default], "k").await;
    until_in_touch(&as_user, &as_default).await;
    assert_nothing_denied(&primary).await;
    assert_nothing_denied(&sentinel).await;

    for (rest, cause) in [
        ("cache?sentinel_password=secret4", "password"),
        ("cache", "password"),
        ("other?sentinel_password=secret3", "no primary named"),
    ] {
        let (logs, refused) = (Logs::capture(), cache(url(rest)));
        assert_eq!(get(&refused, "k", 2).await, 2);
        assert_warns_once(&logs, cause).await;
        assert!(!logs.contains("secret"));
        assert!(refused.stats().redis_errors > 0, "no alert would see it");
    }
}
