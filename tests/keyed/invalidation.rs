//! Keys and tags end values, absence and fills that are running.

use tower_cache_aside::Invalidation;

use crate::harness::*;

fn tagged(way: Way, policy: Policy) -> Shops {
    Shops {
        classify: |_| Directive::new().tag("shops"),
        ..Shops::new(way, policy)
    }
}

fn invalidations() -> [Invalidation; 2] {
    [
        Invalidation::new().key("shop:7"),
        Invalidation::new().tag("shops"),
    ]
}

#[tokio::test]
async fn an_invalidation_ends_a_value_and_absence_in_every_process() {
    let redis = RedisServer::start().await;
    let [here, there, writer] = fleet(quiet(&redis).await);

    for way in WAYS {
        for what in invalidations() {
            ends(writer.clear()).await.unwrap();
            let shops = tagged(way, Policy::logical_expire(HOUR).null_ttl(HOUR));
            shops.origin.then([Ending::Found, Ending::Missing]);
            for row in [Some(1), None, Some(3)] {
                assert_eq!(shops.on(&here).get(7).await, Ok(row));
                assert_eq!(shops.on(&there).get(7).await, Ok(row));
                ends(writer.invalidate(what.clone())).await.unwrap();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_are_exact_and_apart_from_tags_and_paths() {
    let cache = Cache::memory();
    let keys = [
        "shop:7",
        "Shop:7",
        "shop:7 ",
        "shop:70",
        "",
        "/shop",
        "\0",
        "é",
        &"k".repeat(100_000),
    ];
    for (key, row) in keys.into_iter().zip(1..) {
        assert_eq!(get(&cache, key, row).await, row);
    }
    cache
        .invalidate(Invalidation::new().tag("shop:7").path("/shop"))
        .await
        .unwrap();

    for (key, row) in keys.into_iter().zip(1..) {
        assert_eq!(get(&cache, key, 0).await, row);
        cache.invalidate_key(key).await.unwrap();
        assert_eq!(get(&cache, key, 0).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_tags_by_both_request_and_response() {
    let (cache, origin) = (Cache::memory(), Origin::default());
    let layer = CacheLayer::keyed(&cache, MUTEX, u64::to_string)
        .tags(|id| [format!("id:{id}")])
        .classify(|row: &Row| Directive::new().tags(row.map(|row| format!("row:{row}"))));
    let shops = layer.layer(service_fn(move |_| origin.clone().load()));

    for (tag, seven, eight) in [("", 1, 2), ("id:7", 3, 2), ("row:2", 3, 4), ("row:1", 3, 4)] {
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(shops.clone().oneshot(7).await, Ok(Some(seven)), "{tag}");
        assert_eq!(shops.clone().oneshot(8).await, Ok(Some(eight)), "{tag}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_began_before_an_invalidation_serves_only_those_who_came_before_it() {
    for way in WAYS {
        for what in invalidations() {
            let shops = tagged(way, MUTEX);
            let mut callers = shops.queue(7, 2).await;
            shops.cache.invalidate(what).await.unwrap();
            callers.extend(shops.queue(7, 2).await);
            shops.origin.open();

            for (caller, call) in callers.into_iter().zip([1, 1, 2, 2]) {
                assert_eq!(caller.await.unwrap(), Ok(Some(call)));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_of_either_kind_keeps_its_tags() {
    for way in WAYS {
        let shops = tagged(way, Policy::logical_expire(TTL));
        shops.refresh(7).await.unwrap();
        shops.cache.invalidate_tag("shops").await.unwrap();
        assert_eq!(shops.get(7).await, Ok(Some(2)));

        sleep(TTL + ms(1)).await;
        shops.get(7).await.unwrap();
        shops.origin.until_called(3).await;
        settle().await;
        shops.cache.invalidate_tag("shops").await.unwrap();
        assert_eq!(shops.get(7).await, Ok(Some(4)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_a_loaders_closure_read_before_an_invalidation_is_not_served_after_it() {
    let (cache, policy) = (Cache::memory(), Policy::logical_expire(TTL));
    let read = |row: u64| cache.get_or_load("shop:7", policy, move || ok(row));
    read(1).await.unwrap();
    sleep(TTL + ms(1)).await;

    // The refresh's task first runs after the invalidation has begun.
    assert_eq!(read(2).await, Ok(1));
    cache.invalidate_key("shop:7").await.unwrap();
    settle().await;
    assert_eq!(read(3).await, Ok(3));
}
