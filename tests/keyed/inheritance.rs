//! An entry goes when anything that it was built from goes.

use std::convert::Infallible;

use tower_cache_aside::InCurrentFill;

use crate::harness::*;

/// Loads `page` with `build`, and says whether that ran.
async fn is_built<F>(cache: &Cache, build: impl FnOnce(Cache) -> F + Send + 'static) -> bool
where
    F: Future + Send + 'static,
{
    let (within, mark) = (cache.clone(), fastrand::u64(..));
    let load = async move || {
        build(within).await;
        ok(mark).await
    };
    ends(cache.get_or_load("page", MUTEX, load)).await == Ok(mark)
}

async fn is_cached(cache: &Cache) -> bool {
    !is_built(cache, async |_| ()).await
}

fn tagged(way: Way, policy: Policy) -> Shops {
    Shops {
        classify: |_| Directive::new().tag("shops"),
        ..Shops::new(way, policy)
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_inherits_the_key_and_tags_of_a_row_whatever_the_answer() {
    use Ending::*;
    let (expired, logical) = (Some(TTL + ms(1)), Policy::logical_expire(TTL));
    let fallback = Policy::mutex(TTL).stale_if_error(TTL);
    for way in WAYS {
        for (answer, policy, script, age) in [
            ("a fill", MUTEX, [Found; 2], None),
            ("a hit", MUTEX, [Found; 2], Some(ms(1))),
            ("absence", MUTEX, [Missing; 2], Some(ms(1))),
            ("a stale value", logical, [Found; 2], expired),
            ("a fallback", fallback, [Found, Error], expired),
        ] {
            for by_tag in [false, true] {
                let shops = tagged(way, policy);
                let cache = shops.cache.clone();
                shops.origin.then(script);
                if let Some(age) = age {
                    shops.get(7).await.unwrap();
                    sleep(age).await;
                }
                is_built(&cache, async move |_| shops.get(7).await.unwrap()).await;
                cache.invalidate_key("shop:8").await.unwrap();
                assert!(is_cached(&cache).await, "{answer}");

                match by_tag {
                    true => cache.invalidate_tag("shops").await.unwrap(),
                    false => cache.invalidate_key("shop:7").await.unwrap(),
                }
                assert!(!is_cached(&cache).await, "{answer}, by tag: {by_tag}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_inherits_from_a_row_that_failed_or_that_a_guard_rejected() {
    let cache = Cache::memory();
    let guard = cache.guard("shops", 100, 1e-6).unwrap();
    let ids = futures_util::stream::iter([Ok::<_, Infallible>(1)]);
    guard.rebuild(ids).await.unwrap();
    let layer = CacheLayer::keyed(&cache, MUTEX, |id: &u64| format!("shop:{id}"));
    let failing = service_fn(async |_: u64| Err::<Row, _>(Down(1)));
    let shops = layer.guard(&guard, |&id| Some(id)).layer(failing);

    for id in [1, 2] {
        let shops = shops.clone();
        assert!(is_built(&cache, move |_| async move { shops.oneshot(id).await }).await);
        assert!(is_cached(&cache).await);
        cache.invalidate_key(format!("shop:{id}")).await.unwrap();
    }
    assert!(!is_cached(&cache).await);
}

#[tokio::test]
async fn it_holds_through_any_depth_and_across_the_fleet() {
    let redis = RedisServer::start().await;
    let [a, b, c] = fleet(quiet(&redis).await);
    let section = async |cache: &Cache| {
        let within = cache.clone();
        let load = async move || ok(get(&within, "row", 1).await).await;
        cache.get_or_load("section", MUTEX, load).await.unwrap()
    };
    section(&a).await;
    assert!(is_built(&b, move |cache| async move { section(&cache).await }).await);
    assert!(is_cached(&c).await);

    a.invalidate_key("row").await.unwrap();
    assert!(!is_cached(&c).await);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_takes_part_only_if_it_opts_in() {
    for opts_in in [false, true] {
        let cache = Cache::memory();
        let build = async move |cache: Cache| {
            let read = async move { get(&cache, "row", 1).await };
            match opts_in {
                true => tokio::spawn(read.in_current_fill()).await,
                false => tokio::spawn(read).await,
            }
        };
        is_built(
            &cache,
            move |cache| async move { build(cache).await.unwrap() },
        )
        .await;
        cache.invalidate_key("row").await.unwrap();
        assert_eq!(is_cached(&cache).await, !opts_in);
    }
}

#[tokio::test(start_paused = true)]
async fn another_caches_entries_and_a_rows_verdict_are_not_inherited() {
    let (cache, other) = (Cache::memory(), Cache::memory());
    let build = move |cache: Cache| async move {
        get(&other, "row", 1).await;
        let load = async || {
            Directive::new().skip().ttl(ms(1)).apply();
            ok(1).await
        };
        cache.get_or_load("private", MUTEX, load).await.unwrap();
    };
    is_built(&cache, build).await;
    sleep(secs(1)).await;
    cache.invalidate_key("row").await.unwrap();
    assert!(is_cached(&cache).await);
}

/// A row with 99 tags besides its key.
async fn read_rows(cache: Cache, rows: u64) {
    let row = |id| {
        let tags = move |_: &u64| Directive::new().tags((1..100).map(|n| format!("{id}/{n}")));
        cache.get_or_load_with(format!("row:{id}"), MUTEX, || ok(1), tags)
    };
    join_all((0..rows).map(row)).await;
}

#[tokio::test]
async fn past_20_000_inherited_tags_a_page_ends_at_any_invalidation() {
    for (rows, outlives_others) in [(200, true), (201, false)] {
        let redis = RedisServer::start().await;
        let [a, b, newcomer] = fleet(quiet(&redis).await);
        is_built(&a, move |cache| read_rows(cache, rows)).await;
        assert!(is_cached(&a).await && is_cached(&b).await);

        b.invalidate_tag("other").await.unwrap();
        assert_eq!(is_cached(&newcomer).await, outlives_others);
        b.invalidate_tag("199/99").await.unwrap();
        assert_eq!(is_cached(&a).await, !outlives_others);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_of_3000_rows_is_cached() {
    let cache = Cache::memory();
    let build = |cache: Cache| async move {
        for id in 0..3000 {
            get(&cache, &format!("row:{id}"), 1).await;
        }
    };
    is_built(&cache, build).await;
    cache.invalidate_key("row:3000").await.unwrap();
    assert!(is_cached(&cache).await);
    cache.invalidate_key("row:2999").await.unwrap();
    assert!(!is_cached(&cache).await);
}

#[tokio::test]
async fn refresh_keeps_the_tags_that_its_entry_had() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(quiet(&redis).await);
    for (refresher, invalidated_first) in [(&a, false), (&b, false), (&a, true), (&b, true)] {
        let tag = |_: &u64| Directive::new().tag("shops");
        a.get_or_load_with("shop:7", MUTEX, || ok(1), tag)
            .await
            .unwrap();
        if invalidated_first {
            a.invalidate_key("shop:7").await.unwrap();
        }
        for _ in 0..2 {
            refresher
                .refresh("shop:7", MUTEX, || ok(2u64))
                .await
                .unwrap();
        }
        assert_eq!(get(refresher, "shop:7", 0).await, 2);

        a.invalidate_tag("shops").await.unwrap();
        assert_eq!(get(refresher, "shop:7", 3).await, 3);
        a.clear().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_inherits_the_tags_of_a_row_that_it_loaded_side_by_side_with_others() {
    for way in WAYS {
        let shops = Shops {
            classify: |_| Directive::new().tag("shops").skip(),
            ..Shops::new(way, MUTEX)
        };
        let (cache, leader) = (shops.cache.clone(), shops.queue(7, 1).await);
        let origin = shops.origin.clone();
        let open = async {
            settle().await;
            origin.open();
            join_all(leader).await
        };
        assert!(tokio::join!(is_built(&cache, async move |_| shops.get(7).await), open).0);
        assert!(is_cached(&cache).await);
        cache.invalidate_tag("shops").await.unwrap();
        assert!(!is_cached(&cache).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_directive_counts_in_a_loaders_closure_as_in_its_future() {
    let cache = Cache::memory();
    let get = async |row: u64| {
        let load = || {
            Directive::new().tag("shops").apply();
            ok(row)
        };
        cache
            .get_or_load("shop:7", Policy::logical_expire(TTL).jitter(0.0), load)
            .await
    };
    assert_eq!((get(1).await, get(0).await), (Ok(1), Ok(1)));
    cache.invalidate_tag("shops").await.unwrap();
    assert_eq!(get(2).await, Ok(2));

    // The same for a refresh.
    sleep(TTL).await;
    assert_eq!(get(3).await, Ok(2));
    settle().await;
    assert_eq!(get(0).await, Ok(3));
    cache.invalidate_tag("shops").await.unwrap();
    assert_eq!(get(4).await, Ok(4));
}
