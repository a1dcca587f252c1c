//! The guard never rejects an id that exists, whichever process added it and whatever Redis lost.

use std::{convert::Infallible, ops::Range};

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tower_cache_aside::{Cache, Guard, RebuildError};

use crate::harness::*;

const EXISTING: Range<u64> = 0..100;
const ABSENT: u64 = 999_999;

/// Large enough to travel in several parts, and to admit no absent id by chance.
fn guard(cache: &Cache) -> Guard {
    cache.guard("shops", 500_000, 0.01).unwrap()
}

fn guards<const N: usize>(redis: &RedisServer) -> [Guard; N] {
    fleet(settings(redis.url())).each_ref().map(guard)
}

async fn rebuild(guard: &Guard, ids: Range<u64>) {
    let ids = stream::iter(ids.map(Ok::<_, Infallible>));
    ends(guard.rebuild(ids)).await.unwrap();
}

/// Starts a rebuild, and gives the future that lets its scan of `ids` end.
async fn begin_rebuild(
    guard: &Guard,
    ids: Range<u64>,
) -> impl Future<Output = Result<(), RebuildError<Infallible>>> + use<> {
    let ((begin, begun), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let scan = stream::once(async move {
        begin.send(()).unwrap();
        ended.await.unwrap();
        stream::iter(ids.map(Ok))
    });
    let guard = guard.clone();
    let rebuild = tokio::spawn(async move { guard.rebuild(scan.flatten()).await });
    ends(begun).await.unwrap();
    async move {
        end.send(()).unwrap();
        ends(rebuild).await.unwrap()
    }
}

fn assert_admits(guard: &Guard, ids: Range<u64>) {
    for id in ids {
        assert!(guard.admits(id), "{id} exists");
    }
}

/// Admitting proves nothing of a guard in doubt, so this waits until it is rejecting.
async fn assert_knows(guard: &Guard, ids: Range<u64>) {
    eventually("the guard rejects an absent id", async || {
        assert_admits(guard, ids.clone());
        !guard.admits(ABSENT)
    })
    .await;
    assert_admits(guard, ids);
}

#[tokio::test]
async fn a_guard_admits_everything_until_some_process_has_built_it() {
    let redis = RedisServer::start().await;
    let [a, b] = guards(&redis);
    a.add(1).await.unwrap();
    assert!(!b.is_ready().await && b.admits(ABSENT));

    rebuild(&a, EXISTING).await;
    assert_knows(&b, EXISTING).await;
    let other_name = cache(redis.url()).guard("users", 100, 0.01).unwrap();
    assert!(!other_name.is_ready().await && other_name.admits(ABSENT));
}

#[tokio::test]
async fn a_rejected_id_reaches_neither_redis_nor_the_origin() {
    let redis = RedisServer::start().await;
    let [cache] = fleet(quiet(&redis).await);
    let guard = guard(&cache);
    rebuild(&guard, EXISTING).await;
    assert_knows(&guard, EXISTING).await;
    until_subscribed(&redis, 1).await;

    for &protocol in PROTOCOLS {
        let origin = Origin::new(protocol).guarded(&guard);
        let calls = calls_at_rest(&cache).await;
        for id in 1000..1200 {
            assert_eq!(origin.get(&cache, id).await, None, "{protocol:?}");
        }
        assert_eq!((cache.stats().redis_calls, origin.calls()), (calls, 0));
        assert_eq!(origin.get(&cache, 7).await, Some(1), "{protocol:?}");
    }
}

#[tokio::test]
async fn an_added_id_is_admitted_everywhere_as_soon_as_the_call_returns() {
    let redis = RedisServer::start().await;
    let [adder, b, c, new] = guards(&redis);
    rebuild(&b, EXISTING).await;
    assert_knows(&c, EXISTING).await;
    for id in 100..150 {
        adder.add(id).await.unwrap();
        assert!(b.admits(id) && c.admits(id), "{id}");
    }
    adder.add_all(150..3000).await.unwrap();
    for guard in [&b, &c, &new] {
        assert_knows(guard, 0..3000).await;
    }
}

#[tokio::test]
async fn a_rebuild_keeps_the_ids_that_its_scan_could_not_see_and_forgets_deleted_ones() {
    let redis = RedisServer::start().await;
    let [builder, adder, reader, new] = guards(&redis);
    rebuild(&builder, EXISTING).await;
    assert_knows(&reader, EXISTING).await;

    // Added before the rebuild, but committed after its scan.
    adder.add_all(100..700).await.unwrap();
    let rebuilding = begin_rebuild(&builder, 1..100).await;
    adder.add_all(700..1300).await.unwrap();
    assert_knows(&reader, 0..1300).await;
    rebuilding.await.unwrap();

    for guard in [&builder, &reader, &new] {
        assert_knows(guard, 1..1300).await;
        eventually("a deleted id is rejected", async || !guard.admits(0)).await;
    }
}

#[tokio::test]
async fn no_id_is_rejected_while_additions_race_with_rebuilds() {
    let redis = RedisServer::start().await;
    let [builder, adder, reader] = guards(&redis);
    rebuild(&builder, EXISTING).await;
    let mut next = EXISTING.end;
    let rebuilds = async {
        for _ in 0..10 {
            rebuild(&builder, EXISTING).await;
            assert_knows(&reader, EXISTING).await;
        }
    };
    let additions = async {
        loop {
            adder.add(next).await.unwrap();
            next += 1;
            assert_admits(&reader, 0..next);
            assert_admits(&builder, 0..next);
        }
    };
    tokio::select! {
        () = rebuilds => {}
        () = additions => {}
    }
    assert!(next > EXISTING.end);
    assert_knows(&reader, 0..next).await;
}

#[tokio::test]
async fn of_overlapping_rebuilds_the_one_that_began_last_wins() {
    for later_ends_first in [true, false] {
        let redis = RedisServer::start().await;
        let [a, b, new] = guards(&redis);
        let earlier = begin_rebuild(&a, EXISTING).await;
        let later = begin_rebuild(&b, 0..200).await;
        a.add(200).await.unwrap();
        let order = match later_ends_first {
            true => [later, earlier],
            false => [earlier, later],
        };
        for rebuilding in order {
            rebuilding.await.unwrap();
        }
        for guard in [&a, &b, &new] {
            assert_knows(guard, 0..201).await;
        }
        assert_eq!(keys(&redis, "*guard*").await.len(), 1, "no draft is left");
    }
}

#[tokio::test]
async fn a_rebuild_whose_scan_fails_leaves_the_live_filter() {
    let redis = RedisServer::start().await;
    let [a, new] = guards(&redis);
    rebuild(&a, EXISTING).await;
    let failed = a.rebuild(stream::iter([Ok(1), Err("gone")])).await;
    assert!(matches!(failed, Err(RebuildError::Source("gone"))));
    assert_knows(&new, EXISTING).await;
}

#[tokio::test]
async fn a_rebuild_fails_if_redis_lost_additions_meanwhile() {
    for lost in [LOG, ADDITIONS] {
        let redis = RedisServer::start().await;
        let [builder, adder] = guards(&redis);
        let rebuilding = begin_rebuild(&builder, EXISTING).await;
        adder.add(100).await.unwrap();
        redis.run(&["DEL", lost]).await;
        assert!(matches!(rebuilding.await, Err(RebuildError::Store(_))));
        assert!(!adder.is_ready().await && adder.admits(100));
    }
}

#[tokio::test]
async fn a_rebuild_keeps_additions_that_the_log_has_dropped() {
    let redis = RedisServer::start().await;
    let capped = fleet(settings(redis.url()).log_capacity(50));
    let [builder, adder] = capped.each_ref().map(guard);
    adder.add_all(100..200).await.unwrap();
    let rebuilding = begin_rebuild(&builder, EXISTING).await;
    adder.add_all(200..300).await.unwrap();
    rebuilding.await.unwrap();
    assert_knows(&adder, 0..300).await;

    adder.add_all(300..500).await.unwrap();
    assert_knows(&builder, 0..500).await;
}

#[tokio::test]
async fn whatever_redis_loses_no_id_is_rejected_and_a_rebuild_mends_it() {
    for loss in ["bitmap", "end of the bitmap", "log", "everything"] {
        println!("without the {loss}");
        let redis = RedisServer::start().await;
        let [adder, reader, new] = guards(&redis);
        rebuild(&adder, EXISTING).await;
        assert_knows(&reader, EXISTING).await;

        let bitmap = only(keys(&redis, "*guard*").await);
        let truncate = "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, 999))";
        let command: &[&str] = match loss {
            "bitmap" => &["DEL", &bitmap],
            "end of the bitmap" => &["EVAL", truncate, "1", &bitmap],
            "log" => &["DEL", LOG],
            _ => &["FLUSHALL"],
        };
        redis.run(command).await;
        adder.add(100).await.unwrap();
        assert!(!new.is_ready().await);
        for guard in [&adder, &reader, &new] {
            assert_admits(guard, 0..101);
        }

        rebuild(&new, 0..101).await;
        assert_knows(&reader, 0..101).await;
    }
}

#[tokio::test]
async fn a_bitmap_that_a_snapshot_brings_back_is_not_believed() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    // So long a window that the restart leaves no telling silence.
    let settings = quiet(&redis).await;
    let ([witness], [new]) = (fleet(settings.clone().redis(relay.url())), fleet(settings));
    let (adder, reader) = (guard(&witness), guard(&new));
    rebuild(&adder, EXISTING).await;
    redis.run(&["SAVE"]).await;
    adder.add(100).await.unwrap();

    relay.cut();
    redis.restart().await;
    // The head moves past the lost addition before its only witness is back.
    let records = async || redis.query::<u64>(&["ZCARD", LOG]).await;
    let before = records().await;
    tokio::spawn(async move { new.invalidate_key("k").await });
    eventually("the log grows", async || records().await > before).await;
    relay.heal();

    eventually("the loss is noticed", async || !reader.is_ready().await).await;
    assert_admits(&reader, 0..101);
    assert_admits(&adder, 0..101);
}

#[tokio::test]
async fn a_process_that_is_cut_off_admits_everything_and_cannot_add() {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    let (cut_off, [other]) = (guard(&cache(relay.url())), guards(&redis));
    rebuild(&other, EXISTING).await;
    assert_knows(&cut_off, EXISTING).await;

    relay.cut();
    other.add(100).await.unwrap();
    assert!(cut_off.admits(100) && cut_off.admits(ABSENT));
    assert!(!cut_off.is_ready().await);
    cut_off.add(101).await.unwrap_err();

    relay.heal();
    assert_knows(&cut_off, 0..101).await;
}

#[tokio::test]
async fn a_paused_process_rejects_nothing_that_was_added_meanwhile() {
    let redis = RedisServer::start().await;
    let (paused, [adder]) = (Process::start(settings(redis.url())), guards(&redis));
    rebuild(&adder, EXISTING).await;
    let loaded = paused.run(async |cache| {
        let guard = guard(&cache);
        guard.is_ready().await;
        guard
    });
    let guard = loaded.await;
    assert_knows(&guard, EXISTING).await;

    let pause = paused.pause().await;
    adder.add(100).await.unwrap();
    assert!(guard.admits(100));
    drop(pause);
    assert_knows(&guard, 0..101).await;
}
