//! A log that is trimmed, lost, rolled back or out of reach revives nothing.

use tower_cache_aside::{Cache, Invalidation, Values};

use crate::harness::*;

fn many_tags(count: usize) -> Invalidation {
    Invalidation::new().tags((0..count).map(|_| new_key()))
}

async fn until_refilled(cache: &Cache, key: &str, row: u64) {
    let refilled = async || get(cache, key, row).await == row;
    eventually("the invalidation arrives", refilled).await;
}

#[tokio::test]
async fn an_invalidation_outlives_its_place_in_a_capped_log() {
    let redis = RedisServer::start().await;
    let capped = settings(redis.url()).log_capacity(10);
    let (paused, [writer, new]) = (Process::start(capped.clone()), fleet(capped));
    assert_eq!(paused.get("local", 1).await, 1);
    assert_eq!(paused.get("shared", 1).await, 1);

    let pause = paused.pause().await;
    let both = Invalidation::new().key("local").key("shared");
    writer.invalidate(both).await.unwrap();
    writer.invalidate(many_tags(100)).await.unwrap();
    drop(pause);

    assert!(redis.query::<u64>(&["ZCARD", LOG]).await <= 11);
    assert_eq!(paused.get("local", 2).await, 2);
    assert_eq!(get(&new, "shared", 2).await, 2);
    assert_eq!(get(&new, "local", 3).await, 2, "later entries are valid");
}

#[tokio::test]
async fn invalidating_one_tag_again_does_not_grow_the_log() {
    let redis = RedisServer::start().await;
    let writer = cache(redis.url());
    writer.invalidate_tag("t").await.unwrap();
    let size: u64 = redis.query(&["ZCARD", LOG]).await;
    for _ in 0..20 {
        writer.invalidate_tag("t").await.unwrap();
    }
    assert_eq!(redis.query::<u64>(&["ZCARD", LOG]).await, size);
}

#[tokio::test]
async fn losing_any_part_of_the_log_revives_nothing_and_hides_no_process() {
    let redis = RedisServer::start().await;
    let losses: [&[&str]; 7] = [
        &["DEL", LOG],
        &["DEL", STATE],
        &["DEL", REGISTER],
        &["DEL", ADDITIONS],
        &["SET", LOG, "junk"],
        &["SET", STATE, "junk"],
        &["FLUSHALL"],
    ];
    for loss in losses {
        let version = settings(redis.url()).version(loss.join(" "));
        let (paused, [writer, new]) = (Process::start(version.clone()), fleet(version));
        assert_eq!(paused.get("before", 1).await, 1);
        writer.invalidate_key("before").await.unwrap();
        assert_eq!(paused.get("after", 1).await, 1);

        let pause = paused.pause().await;
        redis.run(loss).await;
        writer.invalidate_key("after").await.unwrap();
        let request = paused.get("after", 2);
        drop(pause);
        assert_eq!(request.await, 2, "{loss:?}");
        assert_eq!(get(&new, "before", 2).await, 2, "{loss:?}");
        assert_eq!(get(&new, "after", 3).await, 2, "{loss:?}");
    }
}

#[tokio::test]
async fn no_read_is_stale_while_redis_is_flushed_under_load() {
    let redis = RedisServer::start().await;
    let load = Load::start(&fleet::<3>(settings(redis.url()).lease(ms(1000)))).await;
    for _ in 0..2 {
        redis.run(&["FLUSHALL"]).await;
        load.goes_on().await;
    }
    assert_eq!(load.stop().await, 0);
}

#[tokio::test]
async fn an_entry_that_a_snapshot_brings_back_stays_invalid() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    warm([&a, &b], "k").await;
    warm([&a, &b], "unread").await;
    redis.run(&["SAVE"]).await;
    let both = Invalidation::new().key("k").key("unread");
    a.invalidate(both).await.unwrap();

    redis.restart().await;
    assert_eq!(entries(&redis).await.len(), 2);
    assert_eq!(get(&b, "k", 2).await, 2);
    until_in_touch(&a, &b).await;
    assert_eq!(get(&cache(redis.url()), "unread", 2).await, 2);
}

#[tokio::test]
async fn a_process_ahead_of_a_rolled_back_log_misses_no_later_invalidation() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let ahead = cache(relay.url());
    warm([&ahead], "other").await;
    redis.run(&["SAVE"]).await;
    ahead.invalidate(many_tags(20)).await.unwrap();
    warm([&ahead], "k").await;

    relay.cut();
    redis.restart().await;
    // It knows nothing of the lost positions, and takes the head past them.
    let writer = cache(redis.url());
    writer.invalidate_key("k").await.unwrap();
    writer.invalidate(many_tags(100)).await.unwrap();
    relay.heal();
    until_refilled(&ahead, "k", 2).await;
}

#[tokio::test]
async fn a_process_far_behind_catches_up_and_keeps_what_is_valid() {
    // The second is more than a process reads through.
    for (behind, least_pages) in [(5_000, 5), (30_000, 10)] {
        let redis = RedisServer::start().await;
        let (paused, writer) = (Process::start(settings(redis.url())), cache(redis.url()));
        let keys = ["first", "middle", "last"];
        for key in keys.into_iter().chain(["kept"]) {
            assert_eq!(paused.get(key, 1).await, 1);
        }
        let pause = paused.pause().await;
        writer.invalidate_key("first").await.unwrap();
        for key in &keys[1..] {
            writer.invalidate(many_tags(behind / 2)).await.unwrap();
            writer.invalidate_key(key).await.unwrap();
        }
        drop(pause);

        for key in keys {
            assert_eq!(paused.get(key, 2).await, 2, "{key}, {behind} behind");
        }
        assert_eq!(paused.get("kept", 2).await, 1, "{behind} behind");
        assert!(calls_of(&redis, "zrangebyscore").await >= least_pages);
    }
}

#[tokio::test]
async fn a_process_starts_at_the_head_of_a_long_log() {
    let redis = RedisServer::start().await;
    let [writer, new] = fleet(settings(redis.url()));
    writer.invalidate(many_tags(5_000)).await.unwrap();
    warm([&new], "k").await;
    assert_eq!(calls_of(&redis, "zrangebyscore").await, 0);
}

#[tokio::test]
async fn an_invalidation_in_an_outage_is_reported_holds_locally_and_is_replayed() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let (cut_off, other) = (cache(relay.url()), cache(redis.url()));
    for key in ["k", "unread", "kept"] {
        warm([&other, &cut_off], key).await;
    }

    relay.cut();
    let both = Invalidation::new().key("k").key("unread");
    let error = cut_off.invalidate(both).await.unwrap_err();
    assert!(error.to_string().contains("cannot be reached"), "{error}");
    assert_eq!(cut_off.stats().failed_invalidations, 1);
    assert_eq!(get(&cut_off, "k", 2).await, 2);
    assert_eq!(get(&other, "k", 2).await, 1);

    relay.heal();
    assert_eq!(get(&cut_off, "unread", 2).await, 2);
    until_refilled(&other, "k", 2).await;
    assert_eq!(get(&other, "kept", 2).await, 1);
}

#[tokio::test]
async fn an_outage_loses_no_purge_of_a_prefix_a_kind_or_a_tenant_and_no_soft_one() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let (cut_off, other) = (cache(relay.url()), cache(redis.url()));
    let (pages, tenant) = (Origin::new(Protocol::Http), other.tenant("a"));
    for key in ["shop:7", "soft", "kept"] {
        warm([&other, &cut_off], key).await;
    }
    warm([&tenant], "kept").await;
    let old_page = pages.get(&other, 7).await;

    relay.cut();
    let shops: Values<u64, u64> = cut_off.values("shop", MUTEX);
    shops.clear().await.unwrap_err();
    cut_off.tenant("a").clear().await.unwrap_err();
    let new = Invalidation::new;
    for what in [new().prefix("/shops"), new().key("soft").soft()] {
        cut_off.invalidate(what).await.unwrap_err();
    }

    relay.heal();
    assert_eq!(get(&cut_off, "soft", 2).await, 2);
    for (cache, key) in [(&other, "soft"), (&other, "shop:7"), (&tenant, "kept")] {
        until_refilled(cache, key, 2).await;
    }
    assert_ne!(pages.get(&other, 7).await, old_page);
    assert_eq!(get(&other, "kept", 2).await, 1);
}

#[tokio::test]
async fn too_many_invalidations_in_an_outage_become_a_clear() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let (cut_off, other) = (cache(relay.url()), cache(redis.url()));
    warm([&other, &cut_off], "never named").await;

    relay.cut();
    for _ in 0..4 {
        cut_off.invalidate(many_tags(3_000)).await.unwrap_err();
    }
    relay.heal();
    until_refilled(&other, "never named", 2).await;
    assert!(redis.query::<u64>(&["ZCARD", LOG]).await < 3_000);
}

#[tokio::test]
async fn the_past_heads_that_reveal_a_rollback_are_capped() {
    let redis = RedisServer::start().await;
    let writer = cache(redis.url());
    for _ in 0..3 {
        writer.invalidate_tag("t").await.unwrap();
    }
    redis.run(&["HSET", STATE, "heads", "20000"]).await;
    let size: u64 = redis.query(&["HLEN", STATE]).await;
    for _ in 0..20 {
        writer.invalidate_tag("t").await.unwrap();
    }
    assert_eq!(redis.query::<u64>(&["HLEN", STATE]).await, size);
}
