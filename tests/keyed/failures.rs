//! Errors, panics, hang-ups and the origin cap.

use std::{error::Error, io};

use tower::{BoxError, ServiceBuilder};

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn an_error_goes_to_its_own_caller_and_the_waiters_elect_again() {
    for way in WAYS {
        let shops = Shops::new(way, MUTEX);
        shops.origin.then([Ending::Error]);
        assert_eq!(
            shops.herd(7, 3).await,
            [Err(LoadError::Origin(Down(1))), Ok(Some(2)), Ok(Some(2))]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_origin_is_down_each_caller_gets_an_error_of_its_own() {
    for way in WAYS {
        let shops = Shops::new(way, MUTEX);
        shops.origin.then([Ending::Error; 5]);
        assert_eq!(
            shops.herd(7, 5).await,
            [1, 2, 3, 4, 5].map(|call| Err(LoadError::Origin(Down(call))))
        );
        assert_eq!(shops.get(7).await, Ok(Some(6)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_panics_or_hangs_up_strands_nobody() {
    for way in WAYS {
        for (panics, call) in [(true, 2), (false, 1)] {
            let shops = Shops::new(way, MUTEX);
            shops.origin.then(panics.then_some(Ending::Panic));
            let mut callers = shops.queue(7, 3).await;
            let leader = callers.remove(0);
            if !panics {
                leader.abort();
                settle().await;
            }
            shops.origin.open();

            let panic = leader.await.unwrap_err().try_into_panic().ok();
            assert_eq!(
                panic.map(|panic| *panic.downcast::<&str>().unwrap()),
                panics.then_some("the origin panics")
            );
            for waiter in callers {
                assert_eq!(waiter.await.unwrap(), Ok(Some(call)));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_closure_reaches_its_caller_and_frees_the_key_and_the_cap() {
    for in_loader in [true, false] {
        let cache = Cache::builder()
            .max_origin_calls(1)
            .lease(HOUR)
            .fill_timeout(HOUR)
            .build()
            .unwrap();
        let load = move || {
            assert!(!in_loader, "the loader's closure panics");
            ok(1)
        };
        let caller = cache.clone();
        let call = async move {
            caller
                .get_or_load_with("shop:7", MUTEX, load, |_| panic!("the classifier panics"))
                .await
        };

        assert!(tokio::spawn(call).await.unwrap_err().is_panic());
        assert_eq!(get(&cache, "shop:7", 2).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_stands_in_for_a_failure_within_its_limit() {
    for way in WAYS {
        for ending in [Ending::Error, Ending::Panic] {
            let shops = Shops::new(way, Policy::mutex(TTL).stale_if_error(TTL));
            shops.origin.then([Ending::Found, ending, Ending::Error]);
            shops.get(7).await.unwrap();

            sleep(TTL + ms(1)).await;
            assert_eq!(shops.herd(7, 2).await, [Ok(Some(1)), Ok(Some(1))]);
            sleep(TTL).await;
            assert_eq!(shops.get(7).await, Err(LoadError::Origin(Down(3))));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_background_refresh_keeps_the_stale_value_and_backs_off() {
    for way in WAYS {
        for ending in [Ending::Error, Ending::Panic] {
            let shops = Shops::new(way, Policy::logical_expire(TTL));
            shops.origin.then([Ending::Found, ending]);
            shops.get(7).await.unwrap();

            for (pause, calls) in [(TTL + ms(1), 2), (ms(100), 2), (secs(1), 3)] {
                sleep(pause).await;
                assert_eq!(shops.get(7).await, Ok(Some(1)));
                settle().await;
                assert_eq!(shops.origin.calls(), calls);
            }
            assert_eq!(shops.get(7).await, Ok(Some(3)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn over_the_cap_a_call_queues_and_then_gets_a_stale_value_or_is_shed() {
    for way in WAYS {
        let cache = Cache::builder().max_origin_calls(1).build().unwrap();
        let shops = Shops::new(way, Policy::mutex(TTL).stale_if_error(HOUR)).on(&cache);
        shops.get(1).await.unwrap();
        sleep(TTL + ms(1)).await;
        let _holder = shops.queue(2, 1).await;

        assert_eq!(shops.get(1).await, Ok(Some(1)));
        assert_eq!(shops.get(3).await, Err(LoadError::Overloaded));
        assert_eq!(shops.refresh(1).await, Err(LoadError::Overloaded));
        assert_eq!(shops.herd(3, 2).await, [Ok(Some(3)), Ok(Some(3))]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_does_not_wait_for_the_inner_service_to_be_ready() {
    let origin = Origin::default();
    let shops = ServiceBuilder::new()
        .layer(CacheLayer::keyed(&Cache::memory(), MUTEX, u64::to_string))
        .concurrency_limit(1)
        .service_fn({
            let origin = origin.clone();
            move |_| origin.clone().load()
        });
    shops.clone().oneshot(1).await.unwrap();
    origin.hold();
    let misses = [2, 3].map(|id| tokio::spawn(shops.clone().oneshot(id)));
    settle().await;

    assert_eq!(
        (ends(shops.oneshot(1)).await, origin.calls()),
        (Ok(Some(1)), 2)
    );
    origin.open();
    for miss in misses {
        miss.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_error_goes_into_a_boxed_error_and_keeps_its_message() {
    async fn fail<E: Send + 'static>(error: E) -> Result<u64, LoadError<E>> {
        Cache::memory()
            .get_or_load("shop:7", MUTEX, || async { Err(error) })
            .await
    }
    let io = async || Ok::<_, BoxError>(fail(io::Error::other("down")).await?);
    let boxed = async || Ok::<_, BoxError>(fail(BoxError::from("down")).await?);
    let text = async || Ok::<_, Box<dyn Error>>(fail("down").await?);

    assert!(io().await.unwrap_err().is::<LoadError<io::Error>>());
    assert_eq!(io().await.unwrap_err().to_string(), "down");
    assert_eq!(boxed().await.unwrap_err().to_string(), "down");
    assert_eq!(text().await.unwrap_err().to_string(), "down");
}

/// What 200 callers get from a loader that fails after 200 ms: own errors, and those shed.
async fn failing_herd(marks_it: bool) -> (usize, usize, Origin) {
    let (cache, origin) = (Cache::memory(), Origin::new([Ending::Error]));
    let load = || {
        let origin = origin.clone();
        async move {
            let (call, _) = origin.begin(()).end_after(ms(200)).await;
            if marks_it {
                Directive::new().skip().apply();
            }
            Err::<u64, _>(Down(call))
        }
    };
    let answers = join_all((0..200).map(|_| cache.get_or_load("shop:7", MUTEX, load))).await;
    let shed = answers
        .iter()
        .filter(|it| **it == Err(LoadError::Overloaded));
    let shed = shed.count();
    (200 - shed, shed, origin)
}

#[tokio::test(start_paused = true)]
async fn callers_take_turns_at_a_failing_loader_and_the_rest_are_shed() {
    let began = tokio::time::Instant::now();
    let (own, shed, origin) = failing_herd(false).await;
    assert!(matches!(own, 7 | 8), "{own} errors, {shed} shed");
    assert_eq!((origin.calls(), origin.peak()), (own, 1));
    assert!(began.elapsed() <= ms(1600));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_its_callers_alone_sheds_nobody() {
    let began = tokio::time::Instant::now();
    let (own, shed, _) = failing_herd(true).await;
    assert_eq!((own, shed, began.elapsed()), (200, 0, ms(600)));
}
