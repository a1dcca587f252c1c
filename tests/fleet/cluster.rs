//! Redis Cluster, used with the least rights that it takes.

use std::ptr;

use tower_cache_aside::Cache;

use crate::{
    acl::{CLUSTER_RIGHTS, RIGHTS, assert_nothing_denied},
    batches::ask_all,
    harness::*,
};

async fn least_rights_url(cluster: &Cluster) -> String {
    for node in cluster.nodes() {
        let rights = format!("{RIGHTS} {CLUSTER_RIGHTS}");
        node.add_user("app", "pw", &rights).await;
    }
    cluster.url().replace("://", "://app:pw@")
}

/// A cluster whose nodes suspect nobody, however loaded the machine is.
async fn steady_cluster(replicas: bool) -> Cluster {
    let cluster = Cluster::start_with(replicas, &[]).await;
    for node in cluster.nodes() {
        let command = ["CONFIG", "SET", "cluster-node-timeout", "60000"];
        node.run(&command).await;
    }
    cluster.settle().await;
    cluster
}

/// How many of 60 new keys that `a` fills reach `b`.
async fn shared_of_60(a: &Cache, b: &Cache) -> usize {
    let mut shared = 0;
    for key in (0..60).map(|_| new_key()) {
        get(a, &key, 1).await;
        shared += usize::from(get(b, &key, 2).await == 1);
    }
    shared
}

#[tokio::test]
async fn entries_spread_over_the_shards_and_the_fleet_acts_as_one() {
    let cluster = steady_cluster(false).await;
    let one_seed = format!("redis+cluster://{}", cluster.nodes()[0].address());
    let caches = [cache(least_rights_url(&cluster).await), cache(one_seed)];
    let [a, b] = &caches;
    assert_eq!(shared_of_60(a, b).await, 60);
    for node in cluster.nodes() {
        assert!(!entries(node).await.is_empty());
    }

    let origin = Origin::new(Protocol::Http);
    for _ in 0..2 {
        // At once, so that one process's reads of different slots are in flight together.
        let herds = (0..30).map(|id| origin.herd(&caches, id, 10));
        futures_util::future::join_all(herds).await;
        b.invalidate_tag("shops").await.unwrap();
    }
    assert_eq!(origin.calls(), 60);

    let guard = a.guard("shops", 1000, 1e-6).unwrap();
    let ids = futures_util::stream::iter([Ok::<_, String>(1)]);
    guard.rebuild(ids).await.unwrap();
    b.guard("shops", 1000, 1e-6).unwrap().add(2).await.unwrap();
    eventually("the guard rejects", async || !guard.admits(3)).await;
    assert!(guard.admits(1) && guard.admits(2));
    assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0);

    let logs = Logs::capture();
    let elsewhere = cluster.slot_of(LOG).await.wrapping_add(8192) % 16384;
    let mistaken = cache(cluster.owner_of_slot(elsewhere).await.url());
    warm([&mistaken], "k").await;
    assert_warns_once(&logs, "redis+cluster://").await;
}

#[tokio::test]
async fn reads_that_arrive_together_share_a_call_to_each_shard() {
    let cluster = steady_cluster(false).await;
    let [cache] = fleet(settings(least_rights_url(&cluster).await).local_capacity(0));
    assert_eq!(ask_all(&cache, 1024).await, 100);
    eventually("four batches go to three shards", async || {
        let before = cache.stats().redis_calls;
        assert_eq!(ask_all(&cache, 1024).await, 0);
        cache.stats().redis_calls - before <= 12
    })
    .await;
    assert_eq!(cache.stats().redis_errors, 0);
}

#[tokio::test]
async fn resharding_under_load_fails_no_request_and_loses_no_entry_or_invalidation() {
    let cluster = steady_cluster(false).await;
    let url = least_rights_url(&cluster).await;
    let caches: [_; 2] = fleet(settings(&url).outage_ttl(ms(0)).lease(ms(1000)));
    warm([&cache(&url)], "kept").await;
    let load = Load::start(&caches).await;

    let mut moves = Vec::new();
    for (index, node) in cluster.nodes().iter().enumerate() {
        for key in entries(node).await.iter().chain(&keys(node, LOG).await) {
            moves.push((cluster.slot_of(key).await, (index + 1) % 3));
        }
    }
    for (slot, target) in moves {
        let target = &cluster.nodes()[target];
        cluster.move_slots(slot..=slot, target).await;
    }
    load.goes_on().await;
    assert_eq!(load.stop().await, 0);

    assert_eq!(get(&caches[0], "kept", 2).await, 1);
    for node in cluster.nodes() {
        assert_nothing_denied(node).await;
    }
}

#[tokio::test]
async fn keys_are_read_leased_and_written_while_their_slot_stays_half_moved() {
    let cluster = steady_cluster(false).await;
    let [a, b] = fleet(settings(least_rights_url(&cluster).await).local_capacity(0));
    let mut seen = Vec::new();
    for (len, with_keys) in [(1, false), (2, true), (100_000, false), (100_001, true)] {
        assert!(load_text(&a, "k", len).await);
        for node in cluster.nodes() {
            for key in entries(node).await {
                if !seen.contains(&key) {
                    cluster
                        .begin_move(cluster.slot_of(&key).await, with_keys)
                        .await;
                    seen.push(key);
                }
            }
        }
        assert!(!load_text(&b, "k", len).await, "{len} is read");

        a.invalidate_key(format!("k:{len}")).await.unwrap();
        let loads = tokio::join!(load_text(&a, "k", len), load_text(&b, "k", len));
        assert!(loads.0 != loads.1, "{len} is filled once: {loads:?}");
        assert!(!load_text(&a, "k", len).await, "{len} is stored");
    }
    assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0);
    for node in cluster.nodes() {
        assert_eq!(leases(node).await, [""; 0]);
        assert_nothing_denied(node).await;
    }
}

#[tokio::test]
async fn a_planned_failover_of_the_logs_shard_loses_no_invalidation() {
    let cluster = steady_cluster(true).await;
    let url = least_rights_url(&cluster).await;
    let caches: [_; 2] = fleet(settings(url).outage_ttl(ms(0)).lease(ms(1000)));
    let load = Load::start(&caches).await;
    cluster.switch_over(cluster.owner_of(LOG).await).await;
    load.goes_on().await;
    assert_eq!(load.stop().await, 0);
    until_in_touch(&caches[0], &caches[1]).await;
}

#[tokio::test]
async fn a_crash_of_the_logs_shard_under_load_fails_no_request() {
    let cluster = Cluster::start_with_replicas().await;
    let url = least_rights_url(&cluster).await;
    let caches: [_; 2] = fleet(settings(url).outage_ttl(ms(0)).lease(ms(1000)));
    let [a, b] = &caches;
    let load = Load::start(&caches).await;
    cluster.fail_over(cluster.owner_of(LOG).await).await;
    load.goes_on().await;
    // A crash may lose acknowledged writes, so finality is checked only from here on.
    load.stop().await;

    until_in_touch(a, b).await;
    eventually("all shards serve", async || shared_of_60(a, b).await == 60).await;
    assert_eq!(Load::start(&caches).await.stop().await, 0);
}

/// Freezes `shard`, and waits until exactly the keys of the other shards are shared.
async fn until_the_others_serve(cluster: &Cluster, shard: &RedisServer, a: &Cache, b: &Cache) {
    until_in_touch(a, b).await;
    shard.freeze();
    tokio::join!(until_breaker_opens(a), until_breaker_opens(b));
    let stored = async || {
        let mut stored = 0;
        for node in cluster.nodes().iter().filter(|node| node.is_running()) {
            stored += entries(node).await.len();
        }
        stored
    };
    eventually("the other shards serve", async || {
        let (before, shared) = (stored().await, shared_of_60(a, b).await);
        shared >= 30 && shared == stored().await - before && a.stats().open_breakers == 1
    })
    .await;
}

#[tokio::test]
async fn a_frozen_shard_leaves_the_others_serving_and_invalidation_final() {
    let cluster = steady_cluster(false).await;
    let [a, b] = fleet(impatient(cluster.url()));
    let logs_shard = cluster.owner_of(LOG).await;
    let other = |node: &&RedisServer| !ptr::eq(*node, logs_shard);
    let shard = cluster.nodes().iter().find(other).unwrap();
    until_in_touch(&a, &b).await;
    let origin = Origin::new(Protocol::Keyed);
    for id in 0..30 {
        origin.get(&a, id).await;
    }
    until_the_others_serve(&cluster, shard, &a, &b).await;
    let invalidates = async || b.invalidate_tag("shops").await.is_ok();
    eventually("an invalidation is confirmed", invalidates).await;

    shard.thaw();
    until_in_touch(&a, &b).await;
    for id in 0..30 {
        assert!(origin.get(&a, id).await > Some(30));
    }
}

#[tokio::test]
async fn the_logs_shard_frozen_leaves_the_others_serving_and_invalidations_queued() {
    let cluster = steady_cluster(false).await;
    let [a, b] = fleet(impatient(cluster.url()));
    let shard = cluster.owner_of(LOG).await;
    until_the_others_serve(&cluster, shard, &a, &b).await;
    warm([&a], "k").await;
    b.invalidate_key("k").await.unwrap_err();

    shard.thaw();
    until_in_touch(&a, &b).await;
    assert_eq!(get(&a, "k", 2).await, 2);
}
