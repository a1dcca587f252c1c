//! Loaders that use the cache themselves.

use std::{convert::Infallible, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::Barrier, time::Instant};

use crate::harness::*;

/// A loader that waited for a permit, a lease or a fill would outlast [`ends`].
fn capped_at_one() -> Cache {
    Cache::builder()
        .max_origin_calls(1)
        .queue_wait(HOUR)
        .lease(HOUR)
        .fill_timeout(HOUR)
        .build()
        .unwrap()
}

/// Loads `key` as ten more than what the cache has for `inner`, whose own loader gives `row`.
async fn nested(cache: &Cache, key: &str, policy: Policy, inner: &'static str, row: u64) -> u64 {
    let within = cache.clone();
    let load = async move || Ok::<_, Infallible>(10 + get(&within, inner, row).await);
    ends(cache.get_or_load(key, policy, load)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn loaders_nest_to_any_depth_and_side_by_side_under_a_cap_of_one() {
    fn fibonacci(cache: Cache, n: u64) -> BoxFuture<'static, u64> {
        let within = cache.clone();
        let load = async move || match n {
            0 | 1 => ok(n).await,
            _ => {
                ok(
                    join_all([1, 2].map(|back| fibonacci(within.clone(), n - back)))
                        .await
                        .iter()
                        .sum(),
                )
                .await
            }
        };
        async move { cache.get_or_load(n.to_string(), MUTEX, load).await.unwrap() }.boxed()
    }
    let cache = capped_at_one();

    assert_eq!(ends(fibonacci(cache.clone(), 50)).await, 12_586_269_025);
    assert_eq!(cache.stats().fills, 51);
}

#[tokio::test(start_paused = true)]
async fn a_loader_joins_a_flight_that_queues_for_its_own_permit() {
    let cache = capped_at_one();
    let within = cache.clone();
    let load = async move || {
        sleep(secs(2)).await;
        ok(get(&within, "inner", 1).await).await
    };
    let outsider = async {
        sleep(secs(1)).await;
        get(&cache, "inner", 2).await
    };

    assert_eq!(
        tokio::join!(cache.get_or_load("outer", MUTEX, load), outsider),
        (Ok(1), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_asks_for_its_own_key_calls_the_inner_loader_uncached() {
    let cache = capped_at_one();

    assert_eq!(nested(&cache, "shop:7", MUTEX, "shop:7", 1).await, 11);
    assert_eq!(get(&cache, "shop:7", 2).await, 11);
    assert_eq!(cache.stats().bypasses, [("reentrant", 1)].into());
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_asks_for_its_own_key_does_not_get_the_value_it_replaces() {
    let (cache, policy) = (capped_at_one(), Policy::logical_expire(TTL));
    nested(&cache, "shop:7", policy, "shop:7", 1).await;
    sleep(TTL + ms(1)).await;

    assert_eq!(nested(&cache, "shop:7", policy, "shop:7", 2).await, 11);
    settle().await;
    assert_eq!(get(&cache, "shop:7", 0).await, 12);

    let within = cache.clone();
    let load = async move || ok(get(&within, "shop:7", 3).await).await;
    assert_eq!(ends(cache.refresh("shop:7", policy, load)).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn the_same_key_in_another_cache_is_cached() {
    let (outer, inner) = (capped_at_one(), capped_at_one());
    let within = inner.clone();
    let load = async move || ok(get(&within, "shop:7", 1).await).await;

    assert_eq!(ends(outer.get_or_load("shop:7", MUTEX, load)).await, Ok(1));
    assert_eq!(get(&inner, "shop:7", 2).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_loader_may_invalidate_its_own_key() {
    let cache = capped_at_one();
    let within = cache.clone();
    let load = async move || within.invalidate_key("shop:7").await.map(|()| 1u64);

    assert_eq!(
        ends(cache.get_or_load("shop:7", MUTEX, load))
            .await
            .unwrap(),
        1
    );
    assert_eq!(get(&cache, "shop:7", 2).await, 2);
}

#[tokio::test(start_paused = true)]
async fn loaders_that_wait_for_each_other_end_after_the_fill_timeout() {
    let cache = Cache::builder().fill_timeout(TTL).build().unwrap();
    let both_lead = Arc::new(Barrier::new(2));
    let began = Instant::now();
    let cross = |key, other| {
        let (within, both_lead) = (cache.clone(), both_lead.clone());
        cache.get_or_load(key, MUTEX, async move || {
            both_lead.wait().await;
            ok(get(&within, other, 1).await).await
        })
    };

    assert_eq!(
        tokio::join!(cross("a", "b"), cross("b", "a")),
        (Ok(1), Ok(1))
    );
    assert!(began.elapsed() < 2 * TTL);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_a_loader_spawns_has_no_share_in_its_permit() {
    let cache = Cache::builder().max_origin_calls(1).build().unwrap();
    let within = cache.clone();
    let inner = async move { within.get_or_load("inner", MUTEX, || ok(1u64)).await };
    let load = async || tokio::spawn(inner).await.unwrap();

    let shed = LoadError::Origin(LoadError::Overloaded);
    assert_eq!(
        ends(cache.get_or_load("outer", MUTEX, load)).await,
        Err(shed)
    );
}

/// Loads a page from 300 rows of 10 ms each.
async fn page(cache: Cache, origin: Origin) -> Result<usize, Infallible> {
    let row = |id| {
        let origin = origin.clone();
        let load = async move || ok(origin.begin(()).end_after(ms(10)).await.0).await;
        cache.get_or_load(format!("row:{id}"), MUTEX, load)
    };
    ok(join_all((0..300).map(row)).await.iter().flatten().count()).await
}

#[tokio::test(start_paused = true)]
async fn nested_fills_use_the_whole_cap_and_no_more_and_shed_nobody() {
    let cache = Cache::builder().max_origin_calls(8).queue_wait(ms(20));
    let (cache, origin, began) = (cache.build().unwrap(), Origin::default(), Instant::now());
    let outsider = async {
        sleep(ms(55)).await;
        get(&cache, "other", 1).await
    };
    let load = || page(cache.clone(), origin.clone());

    let answers = tokio::join!(cache.get_or_load("page", MUTEX, load), outsider);
    assert_eq!((answers, origin.peak()), ((Ok(300), 1), 8));
    assert!(began.elapsed() < ms(400));
}

#[tokio::test(start_paused = true)]
async fn the_nested_fills_of_a_refresh_take_half_the_cap() {
    let cache = Cache::builder().max_origin_calls(8).build().unwrap();
    let (policy, origin) = (Policy::logical_expire(TTL), Origin::default());
    cache
        .get_or_load("page", policy, || ok(0usize))
        .await
        .unwrap();
    sleep(TTL).await;

    let load = || page(cache.clone(), origin.clone());
    assert_eq!(cache.get_or_load("page", policy, load).await, Ok(0));
    sleep(secs(1)).await;
    assert_eq!(cache.get_or_load("page", policy, load).await, Ok(300));
    assert_eq!(origin.peak(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_in_several_processes_load_each_shared_row_once_under_a_full_cap() {
    let redis = RedisServer::start().await;
    let (caches, origin) = (
        fleet::<4>(quiet(&redis).await.max_origin_calls(8)),
        Origin::default(),
    );
    let pages = caches.iter().enumerate().map(|(number, cache)| {
        let load = || page(cache.clone(), origin.clone());
        ends(cache.get_or_load(format!("page:{number}"), MUTEX, load))
    });
    assert_eq!(join_all(pages).await, [Ok(300), Ok(300), Ok(300), Ok(300)]);
    assert_eq!(origin.calls(), 300);
}
