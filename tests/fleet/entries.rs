//! Entries in Redis: whose they are, how long they live, and what damage to them costs.

use std::convert::Infallible;

use futures_util::stream;
use tokio::time::sleep;
use tower_cache_aside::{Directive, Invalidation, Policy};

use crate::harness::*;

#[tokio::test]
async fn a_copy_from_redis_is_served_from_memory_afterwards() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(quiet(&redis).await);
    warm([&a, &b], "k").await;
    until_subscribed(&redis, 2).await;
    let calls = calls_at_rest(&b).await;
    for _ in 0..100 {
        assert_eq!(get(&b, "k", 2).await, 1);
    }
    let stats = b.stats();
    assert_eq!((stats.shared_hits, stats.local_hits), (1, 100));
    assert_eq!(stats.redis_calls, calls);
}

#[tokio::test]
async fn without_a_local_tier_every_hit_comes_from_redis() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).local_capacity(0));
    warm([&a, &a, &a], "k").await;
    let stats = a.stats();
    assert_eq!((stats.shared_hits, stats.local_entries), (2, 0));

    redis.run(&["DEL", &only(entries(&redis).await)]).await;
    assert_eq!(get(&a, "k", 2).await, 2);
}

#[tokio::test]
async fn absence_is_shared_for_its_own_ttl() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    for (cache, row) in [(&a, None), (&b, Some(1))] {
        let load = async move || Ok::<Option<u64>, Infallible>(row);
        let answer = cache.get_or_load("k", MUTEX.null_ttl(HOUR / 10), load);
        assert_eq!(answer.await, Ok(None));
    }
    let ttl: u64 = redis.query(&["TTL", &only(entries(&redis).await)]).await;
    assert!((200..=360).contains(&ttl), "{ttl}");
}

#[tokio::test]
async fn a_copy_lives_no_longer_than_redis_says() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    warm([&a], "k").await;
    let entry = only(entries(&redis).await);
    redis.run(&["PEXPIRE", &entry, "1500"]).await;
    assert_eq!(get(&b, "k", 2).await, 1);
    sleep(ms(1510)).await;
    assert_eq!(get(&b, "k", 2).await, 2);
}

#[tokio::test]
async fn jitter_spreads_lifetimes_and_only_shortens_them() {
    let redis = RedisServer::start().await;
    let a = cache(redis.url());
    for _ in 0..50 {
        get(&a, &new_key(), 1).await;
    }
    let mut ttls = Vec::new();
    for entry in entries(&redis).await {
        ttls.push(redis.query::<u64>(&["TTL", &entry]).await);
    }
    ttls.sort_unstable();
    let (least, most) = (ttls[0], ttls[49]);
    assert!(
        least > 3100 && most <= 3600 && most - least > 180,
        "{ttls:?}"
    );
}

#[tokio::test]
async fn namespaces_and_databases_share_neither_entries_nor_invalidations() {
    let redis = RedisServer::start().await;
    let named = |namespace| settings(redis.url()).namespace(namespace);
    let other_database = settings(format!("{}/3", redis.url())).namespace("a");
    let all = [named("a"), named("a:b"), named("{a}*"), other_database];
    let caches = all.map(|settings| settings.local_capacity(0).build().unwrap());
    for (cache, row) in caches.iter().zip(0..) {
        assert_eq!(get(cache, "k", row).await, row);
    }
    caches[0].clear().await.unwrap();
    for (cache, expected) in caches.iter().zip([9, 1, 2, 3]) {
        assert_eq!(get(cache, "k", 9).await, expected);
    }
}

#[tokio::test]
async fn versions_share_invalidations_but_no_entries() {
    let redis = RedisServer::start().await;
    let [old] = fleet(settings(redis.url()).version("1"));
    let [new] = fleet(settings(redis.url()).version("2"));
    assert_eq!((get(&old, "k", 1).await, get(&new, "k", 2).await), (1, 2));
    new.invalidate_key("k").await.unwrap();
    assert_eq!((get(&old, "k", 3).await, get(&new, "k", 4).await), (3, 4));
}

#[tokio::test]
async fn a_damaged_entry_or_lease_is_a_miss_and_is_replaced() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()).local_capacity(0));
    get(&a, "donor", 0).await;
    let donor = only(entries(&redis).await);
    get(&a, "k", 0).await;
    let mut others = entries(&redis).await;
    others.retain(|key| *key != donor);
    let entry = only(others);
    let lease = format!("{entry}:lease");

    let prelude = "local r, entry, lease, donor = redis.call, KEYS[1], KEYS[2], KEYS[3] \
                   local old = r('GET', entry) \
                   local function put(value) r('SET', entry, value, 'EX', 3000) end";
    let damages = [
        "put('')",
        "put('junk')",
        "put(string.rep('\\255', 4096))",
        "put(old:sub(1, 5))",
        "put(old:sub(1, 40))",
        "put(old:sub(1, -2))",
        "put(old .. 'x')",
        "put(old:sub(1, 2) .. '\\200' .. old:sub(4))",
        "put(old:sub(1, -10) .. string.char((old:byte(-9) + 1) % 256) .. old:sub(-8))",
        "put(r('GET', donor))",
        "r('PERSIST', entry)",
        "r('DEL', entry) r('LPUSH', entry, 'x')",
        "r('DEL', entry) r('LPUSH', lease, 'x')",
        "r('DEL', entry) r('SET', lease, '0123456789abcdef')",
        "r('DEL', entry) r('SET', lease, 'junk', 'PX', 100)",
    ];
    for (damage, row) in damages.into_iter().zip(1..) {
        let script = format!("{prelude} {damage}");
        let command = ["EVAL", &script, "3", &entry, &lease, &donor];
        redis.run(&command).await;
        assert_eq!(get(&a, "k", row).await, row, "{damage}");
        assert_eq!(get(&b, "k", 99).await, row, "{damage}");
        assert!(redis.query::<i64>(&["TTL", &entry]).await > 0, "{damage}");
        assert_eq!(leases(&redis).await, [""; 0], "{damage}");
    }
    assert_eq!(a.stats().redis_errors, 0);
}

#[tokio::test]
async fn every_key_has_a_ttl_and_none_holds_a_users_text() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).version("secret"));
    let forever = Policy::logical_expire(HOUR).never_expire();
    get_with(&a, "secret:1", forever, Directive::new().tag("secret"), 1).await;
    get_with(&a, "secret:2", MUTEX, Directive::new().absent(), 1).await;
    get_with(&a, "secret:3", MUTEX, Directive::new().skip(), 1).await;
    let _fill = Fill::begin(&a, "secret:4").await;
    for &protocol in PROTOCOLS {
        Origin::new(protocol).get(&a, 7).await;
    }
    let guard = a.guard("secret", 100, 0.01).unwrap();
    let ids = stream::iter([Ok::<_, Infallible>("secret")]);
    guard.rebuild(ids).await.unwrap();
    guard.add("secret:5").await.unwrap();
    let what = Invalidation::new().key("secret").path("/secret");
    a.invalidate(what.tag("secret")).await.unwrap();

    let keys = keys(&redis, "*").await;
    // Three entries and one for each protocol, a lease, a bitmap, and the log's four.
    assert_eq!(keys.len(), 9 + PROTOCOLS.len(), "{keys:?}");
    for key in keys {
        assert!(key.starts_with("tca:default:"), "{key}");
        assert!(!key.contains("secret") && !key.contains("shop"), "{key}");
        assert!(redis.query::<i64>(&["TTL", &key]).await > 0, "{key}");
    }
    let records: Vec<Vec<u8>> = redis.query(&["ZRANGE", LOG, "0", "-1"]).await;
    assert!(!String::from_utf8_lossy(&records.concat()).contains("secret"));
}
