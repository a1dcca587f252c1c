//! Once an invalidation returns, no process serves what it covers.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{CacheLayer, Directive, Invalidation};

use crate::harness::*;

#[tokio::test]
async fn a_worker_that_serves_nothing_ends_every_copy_of_what_it_names_and_no_other() {
    let redis = RedisServer::start().await;
    let settings = quiet(&redis).await;
    let [worker, caches @ ..] = &fleet::<4>(settings.clone());
    let [no_local_tier] = &fleet(settings.local_capacity(0));
    let rows = async |row| {
        let mut answers = Vec::new();
        for cache in caches.iter().chain([no_local_tier]) {
            let mut answer = Vec::new();
            for (key, tag) in [("a", "x"), ("b", "x"), ("c", "y")] {
                answer.push(get_with(cache, key, MUTEX, Directive::new().tag(tag), row).await);
            }
            answers.push(answer);
        }
        answers.dedup();
        answers.concat()
    };
    assert_eq!(rows(1).await, [1, 1, 1]);
    ends(worker.invalidate_key("a")).await.unwrap();
    assert_eq!(rows(2).await, [2, 1, 1]);
    ends(worker.invalidate_tag("x")).await.unwrap();
    assert_eq!(rows(3).await, [3, 3, 1]);
    let several = Invalidation::new().key("b").tag("y");
    ends(worker.invalidate(several)).await.unwrap();
    assert_eq!(rows(4).await, [3, 4, 4]);
    ends(worker.clear()).await.unwrap();
    assert_eq!(rows(5).await, [5, 5, 5]);
    assert_eq!(registered(&redis).await, 4, "the worker holds up nobody");
}

#[tokio::test]
async fn a_tag_ends_the_entries_of_every_protocol() {
    let redis = RedisServer::start().await;
    let [worker, caches @ ..] = &fleet::<3>(settings(redis.url()));
    for &protocol in PROTOCOLS {
        let origin = Origin::new(protocol);
        assert_eq!(origin.herd(caches, 7, 10).await, 1, "{protocol:?}");
        worker.invalidate_tag("shops").await.unwrap();
        assert_eq!(origin.get(&caches[1], 7).await, Some(2), "{protocol:?}");
        assert_eq!(origin.get(&caches[0], 7).await, Some(2), "{protocol:?}");
    }
}

#[tokio::test]
async fn a_path_is_ended_elsewhere_by_a_call_and_by_a_write() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let origin = Origin::new(Protocol::Http);
    assert_eq!(origin.get(&a, 7).await, Some(1));
    b.invalidate_path("/shops/7").await.unwrap();
    assert_eq!(origin.get(&a, 7).await, Some(2));

    let update = service_fn(async |_| Response::builder().body(Empty::<Bytes>::new()));
    let put = Request::put("/shops/7").body(Empty::<Bytes>::new());
    let service = CacheLayer::new(&b, MUTEX).layer(update);
    service.oneshot(put.unwrap()).await.unwrap();
    // A write's response waits only briefly for the fleet.
    eventually("the write reaches the other process", async || {
        origin.get(&a, 7).await == Some(3)
    })
    .await;
}

#[tokio::test]
async fn absence_stale_copies_and_pass_markers_end_too() {
    let redis = RedisServer::start().await;
    let [a, b, worker] = fleet(settings(redis.url()));
    for cache in [&a, &b] {
        get_with(cache, "absent", MUTEX, Directive::new().absent(), 1).await;
        get_with(cache, "passed", MUTEX, Directive::new().skip(), 1).await;
    }
    get_with(&a, "stale", STALE, Directive::new(), 1).await;
    sleep(ms(5)).await;
    let all = Invalidation::new().key("absent").key("passed").key("stale");
    worker.invalidate(all).await.unwrap();

    assert_eq!(get(&b, "absent", 2).await, 2);
    assert_eq!(get_with(&a, "stale", STALE, Directive::new(), 2).await, 2);
    let _fill = Fill::begin(&b, "passed").await;
    assert_eq!(leases(&redis).await.len(), 1, "a pass takes no lease");
}

#[tokio::test]
async fn a_slow_fill_cannot_put_the_old_value_back() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    // The fill's tag is unknown to everyone until it ends.
    let fill = Fill::begin_with(&a, "k", MUTEX, Directive::new().tag("t")).await;
    b.invalidate_tag("t").await.unwrap();

    let end = async {
        until_awaited(&redis).await;
        fill.end(1).await
    };
    let answers = tokio::join!(end, get(&a, "k", 2), get(&b, "k", 2));
    assert_eq!(answers, (1, 2, 2));
    assert_eq!(get(&cache(redis.url()), "k", 3).await, 2);
}

#[tokio::test]
async fn a_slow_refresh_cannot_put_the_old_value_back() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    get_with(&a, "k", STALE, Directive::new(), 1).await;
    sleep(ms(5)).await;
    let refresh = Fill::begin_with(&a, "k", STALE, Directive::new().ttl(HOUR)).await;
    b.invalidate_key("k").await.unwrap();
    refresh.end(2).await;

    assert_eq!(get(&b, "k", 3).await, 3);
    assert_eq!(get(&a, "k", 4).await, 3);
}

#[tokio::test]
async fn a_new_process_honours_invalidations_from_before_its_start() {
    let redis = RedisServer::start().await;
    let a = cache(redis.url());
    warm([&a], "ended").await;
    warm([&a], "kept").await;
    a.invalidate_key("ended").await.unwrap();

    let new = cache(redis.url());
    assert_eq!(get(&new, "ended", 2).await, 2);
    assert_eq!(get(&new, "kept", 2).await, 1);
}

#[tokio::test]
async fn no_read_is_stale_while_four_processes_read_and_write() {
    let redis = RedisServer::start().await;
    let caches: [_; 4] = fleet(settings(redis.url()));
    let load = Load::start(&caches).await;
    for _ in 0..5 {
        load.goes_on().await;
    }
    assert_eq!(load.stop().await, 0);
    assert!(caches.iter().all(|cache| cache.stats().local_hits > 0));
}
