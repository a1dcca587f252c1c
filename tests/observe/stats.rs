//! Every field of `Stats`.

use std::time::Duration;

use tower_cache_aside::{Cache, Stats};

use crate::{fleet::*, site::*};

#[tokio::test(start_paused = true)]
async fn each_request_counts_once_under_what_cache_status_says() {
    let stats = every_result("stats").await.stats();

    let mut expected = Stats::default();
    expected.local_hits = 11;
    expected.stale_hits = 4;
    expected.coalesced = 3;
    expected.absent_hits = 6;
    expected.misses = 5;
    expected.bypasses = [("credentials", 1), ("method", 1), ("set-cookie", 2)].into();
    expected.shed = 1;
    expected.guard_rejections = 7;
    expected.shed_reasons = [("cap", 1)].into();
    expected.routes = stats.routes.clone();
    assert_eq!(Vec::from_iter(stats.routes.keys()), ["/"]);
    expected.fills = 6;
    expected.failed_fills = 2;
    expected.fill_time = 2 * SLOW;
    expected.refreshes = 1;
    expected.invalidations = 3;
    // A value, absence and a pass marker.
    expected.local_entries = 3;
    expected.local_bytes = stats.local_bytes;
    assert_eq!(stats, expected);
}

#[test]
fn a_new_cache_has_counted_nothing_and_needs_no_runtime_to_say_so() {
    let redis = RedisServer::stopped(&[]);
    for cache in [Cache::memory(), cache(redis.url())] {
        assert_eq!(cache.stats(), Stats::default());
    }
}

#[tokio::test(start_paused = true)]
async fn the_local_tiers_size_follows_its_entries_within_its_capacity() {
    const CAPACITY: u64 = 1 << 20;
    let cache = Cache::builder()
        .local_capacity(CAPACITY as usize)
        .max_body(20_000)
        .build()
        .unwrap();
    let store = async |key: u64| {
        let load = || async { Ok::<_, ()>("x".repeat(10_000)) };
        cache.refresh(key.to_string(), MUTEX, load).await.unwrap();
        (cache.stats().local_entries, cache.stats().local_bytes)
    };

    let (entries, one) = store(1).await;
    assert_eq!(entries, 1);
    assert!(
        (20_000..21_000).contains(&one),
        "twice its encoded size, and its own: {one}"
    );
    assert_eq!(store(1).await, (1, one));
    assert_eq!(store(2).await, (2, 2 * one));
    for key in 3..200 {
        assert!(store(key).await.1 <= CAPACITY);
    }
    cache.shutdown().await;
    assert_eq!(
        (cache.stats().local_entries, cache.stats().local_bytes),
        (0, 0)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_count_is_lost_between_threads() {
    let cache = Cache::memory();
    let callers = [(); 8].map(|()| {
        let cache = cache.clone();
        tokio::spawn(async move {
            for n in 0..2000 {
                get(&cache, &(n % 100).to_string(), n).await;
            }
        })
    });
    for caller in callers {
        caller.await.unwrap();
    }

    let stats = cache.stats();
    assert_eq!(
        stats.local_hits + stats.shared_hits + stats.coalesced + stats.misses,
        16_000
    );
}

#[tokio::test]
async fn a_hit_in_redis_counts_as_shared_in_its_own_process_alone() {
    let redis = RedisServer::start().await;
    let caches: [_; 2] = fleet(quiet(&redis).await);
    for cache in &caches {
        for path in ["/shop", "/absent"] {
            Site::new(cache, MUTEX.null_ttl(HOUR)).get(path).await;
        }
    }

    let [writer, reader] = caches.map(|cache| cache.stats());
    let counts = |stats: &Stats| {
        [
            stats.misses,
            stats.shared_hits,
            stats.absent_hits,
            stats.redis_errors,
        ]
    };
    assert_eq!(
        [counts(&writer), counts(&reader)],
        [[2, 0, 0, 0], [0, 2, 1, 0]]
    );
    assert!(
        reader.redis_calls >= 2 && reader.redis_time > Duration::ZERO,
        "{reader:?}"
    );
}

#[tokio::test]
async fn an_outage_shows_in_errors_breakers_and_failed_invalidations() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    ends(cache.invalidate_key("before")).await.unwrap();

    redis.kill();
    until_breaker_opens(&cache).await;
    for key in ["first", "second"] {
        ends(cache.invalidate_key(key)).await.unwrap_err();
    }
    let down = cache.stats();
    assert_eq!(
        (
            down.open_breakers,
            down.invalidations,
            down.failed_invalidations
        ),
        (1, 3, 2)
    );
    assert!(
        (1..down.redis_calls).contains(&down.redis_errors),
        "{down:?}"
    );

    redis.restart().await;
    eventually("the breaker closes", async || {
        cache.stats().open_breakers == 0
    })
    .await;
    assert_eq!(
        cache.stats().failed_invalidations,
        2,
        "a replay is not counted"
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_and_a_panic_are_failed_fills() {
    let cache = Cache::memory();
    Fill::begin(&cache, "error").await.fail().await;
    Fill::begin(&cache, "panic").await.panic().await;
    Fill::begin(&cache, "value").await.end(1).await;

    assert_eq!((cache.stats().fills, cache.stats().failed_fills), (3, 2));
}
