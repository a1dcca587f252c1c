//! Lifetimes, absence, refreshes and the switch.

use std::convert::Infallible;

use futures_util::stream;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn under_mutex_all_wait_for_one_fill_of_an_expired_key() {
    for way in WAYS {
        let shops = Shops::new(way, Policy::mutex(TTL));
        assert_eq!(shops.herd(7, 3).await, [1; 3].map(|call| Ok(Some(call))));
        sleep(TTL - ms(10)).await;
        assert_eq!(shops.get(7).await, Ok(Some(1)));
        sleep(ms(20)).await;
        assert_eq!(shops.herd(7, 3).await, [2; 3].map(|call| Ok(Some(call))));
    }
}

#[tokio::test(start_paused = true)]
async fn under_logical_expire_all_get_the_stale_value_during_one_refresh() {
    for way in WAYS {
        let shops = Shops::new(way, Policy::logical_expire(TTL).stale_for(TTL));
        shops.get(7).await.unwrap();
        sleep(TTL + ms(1)).await;

        shops.origin.hold();
        for _ in 0..3 {
            assert_eq!(shops.get(7).await, Ok(Some(1)));
            settle().await;
        }
        shops.origin.open();
        settle().await;
        assert_eq!((shops.get(7).await, shops.origin.calls()), (Ok(Some(2)), 2));

        sleep(2 * TTL).await;
        assert_eq!(shops.get(7).await, Ok(Some(3)), "stale_for is a hard limit");
    }
}

#[tokio::test(start_paused = true)]
async fn none_is_absence_which_lives_for_null_ttl_and_replaces_a_stale_value() {
    for way in WAYS {
        let shops = Shops::new(way, Policy::logical_expire(TTL).null_ttl(secs(2)));
        shops
            .origin
            .then([Ending::Missing, Ending::Found, Ending::Missing]);
        assert_eq!(shops.get(7).await, Ok(None));
        sleep(secs(1)).await;
        assert_eq!(shops.get(7).await, Ok(None));
        assert_eq!(
            (shops.origin.calls(), shops.cache.stats().absent_hits),
            (1, 1)
        );

        sleep(secs(2)).await;
        assert_eq!(shops.get(7).await, Ok(Some(2)));
        sleep(TTL + ms(1)).await;
        assert_eq!(shops.get(7).await, Ok(Some(2)));
        settle().await;
        assert_eq!(shops.get(7).await, Ok(None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_directive_overrules_the_lifetime_and_the_verdict() {
    type Classify = fn(&Row) -> Directive;
    // The origin's calls after requests at 0, 1, 3 and 7 seconds.
    let cases: [(Ending, Classify, [u64; 4]); 7] = [
        (Ending::Found, |_| Directive::new(), [1, 1, 1, 1]),
        (
            Ending::Found,
            |_| Directive::new().ttl(secs(5)),
            [1, 1, 1, 2],
        ),
        (
            Ending::Found,
            |_| Directive::new().ttl(secs(0)),
            [1, 2, 3, 4],
        ),
        (Ending::Found, |_| Directive::new().absent(), [1, 1, 2, 3]),
        (Ending::Missing, |_| Directive::new().value(), [1, 1, 1, 1]),
        (Ending::Found, |_| Directive::new().skip(), [1, 2, 3, 4]),
        (Ending::Found, |_| Directive::new().failed(), [1, 2, 3, 4]),
    ];
    for way in WAYS {
        for (ending, classify, calls) in cases {
            let shops = Shops {
                classify,
                ..Shops::new(way, Policy::mutex(TTL).null_ttl(secs(2)))
            };
            shops.origin.then([ending; 4]);
            for (pause, calls) in [0, 1, 2, 4].into_iter().zip(calls) {
                sleep(secs(pause)).await;
                shops.get(7).await.unwrap();
                assert_eq!(shops.origin.calls() as u64, calls, "{:?}", classify(&None));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_share_a_failed_value_but_not_a_skipped_one() {
    for way in WAYS {
        let failed = Shops {
            classify: |_| Directive::new().failed(),
            ..Shops::new(way, MUTEX)
        };
        assert_eq!(
            failed.herd(7, 3).await,
            [1, 1, 1].map(|call| Ok(Some(call)))
        );
        let skipped = Shops {
            classify: |_| Directive::new().skip(),
            ..Shops::new(way, MUTEX)
        };
        assert_eq!(
            skipped.herd(7, 3).await,
            [1, 2, 3].map(|call| Ok(Some(call)))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn readers_keep_the_old_value_during_a_refresh_and_after_one_that_fails() {
    for (ending, answer, after) in [
        (Ending::Found, Ok(Some(2)), Some(2)),
        (Ending::Missing, Ok(None), None),
        (Ending::Error, Err(LoadError::Origin(Down(2))), Some(1)),
    ] {
        let shops = Shops::new(Way::Layer, MUTEX.stale_if_error(HOUR));
        shops.refresh(7).await.unwrap();
        shops.origin.then([ending]);
        shops.origin.hold();
        let read = async {
            shops.origin.until_called(2).await;
            assert_eq!(shops.get(7).await, Ok(Some(1)));
            shops.origin.open();
        };

        assert_eq!(tokio::join!(shops.refresh(7), read).0, answer);
        assert_eq!(shops.get(7).await, Ok(after));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_takes_its_turn_after_a_running_fill() {
    let shops = Shops::new(Way::Function, MUTEX);
    let _earlier = shops.queue(7, 1).await;
    let open = async {
        settle().await;
        assert_eq!(shops.origin.calls(), 1);
        shops.origin.open();
    };

    assert_eq!(tokio::join!(shops.refresh(7), open).0, Ok(Some(2)));
    assert_eq!(shops.get(7).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_off_neither_reads_nor_fills_nor_caps_but_still_invalidates() {
    for way in WAYS {
        let shops =
            Shops::new(way, MUTEX).on(&Cache::builder().max_origin_calls(1).build().unwrap());
        shops.get(1).await.unwrap();
        shops.get(2).await.unwrap();

        shops.cache.set_enabled(false);
        let herd = shops.queue(1, 2).await;
        assert_eq!(shops.origin.calls(), 4);
        shops.origin.open();
        join_all(herd).await;
        assert_eq!(shops.refresh(1).await, Ok(Some(5)));
        shops.cache.invalidate_key("shop:2").await.unwrap();

        shops.cache.set_enabled(true);
        assert_eq!(shops.get(1).await, Ok(Some(1)));
        assert_eq!(shops.get(2).await, Ok(Some(6)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_answers_none_without_the_origin() {
    let (cache, origin) = (Cache::memory(), Origin::default());
    let guard = cache.guard("shops", 1000, 1e-6).unwrap();
    let layer = CacheLayer::keyed(&cache, MUTEX, u64::to_string)
        .guard(&guard, |&id| (id != 0).then_some(id));
    let shops = layer.layer(service_fn(move |_| origin.clone().load()));
    let get = |id| shops.clone().oneshot(id);
    assert_eq!(get(1).await, Ok(Some(1)), "it admits until it is built");
    guard
        .rebuild(stream::iter([Ok::<_, Infallible>(7)]))
        .await
        .unwrap();

    assert_eq!(get(8).await, Ok(None));
    assert_eq!(get(7).await, Ok(Some(2)));
    assert_eq!(
        get(0).await,
        Ok(Some(3)),
        "it admits a request without an id"
    );
    guard.add(8).await.unwrap();
    assert_eq!(get(8).await, Ok(Some(4)), "a rejection is not stored");
    cache.set_enabled(false);
    assert_eq!(get(9).await, Ok(Some(5)), "it is off with the cache");
}
