//! Caches that share Redis act as one.

use futures_util::FutureExt;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_calls_on_four_caches_make_one_origin_call() {
    let redis = RedisServer::start().await;
    let caches: [_; 4] = fleet(quiet(&redis).await);
    let endings = [(Ending::Found, Some(1)), (Ending::Missing, None)];
    let policies = [MUTEX, Policy::logical_expire(HOUR)];
    let mut id = 0;

    for way in WAYS {
        for (policy, (ending, row)) in policies
            .into_iter()
            .flat_map(|policy| endings.map(|ending| (policy, ending)))
        {
            id += 1;
            let shops = Shops::new(way, policy.null_ttl(HOUR));
            shops.origin.then([ending]);
            shops.origin.hold();
            let herd = (0..1000).map(|n| {
                let shops = shops.on(&caches[n % 4]);
                let mut call = Box::pin(async move { shops.get(id).await });
                assert!(
                    (&mut call).now_or_never().is_none(),
                    "every call begins before the fill ends"
                );
                tokio::spawn(call)
            });
            let herd: Vec<_> = herd.collect();
            shops.origin.until_called(1).await;
            shops.origin.open();

            for answer in join_all(herd).await {
                assert_eq!(answer.unwrap(), Ok(row));
            }
            assert_eq!(shops.origin.calls(), 1);
        }
    }
}

#[tokio::test]
async fn the_layer_and_the_function_share_an_entry() {
    let redis = RedisServer::start().await;
    let [here, there] = fleet(quiet(&redis).await);
    let layer = Shops::new(Way::Layer, MUTEX).on(&here);
    let function = Shops {
        way: Way::Function,
        ..layer.clone()
    };

    for (id, first, second) in [(1, &layer, &function), (2, &function, &layer)] {
        for shops in [first, second, &second.on(&there)] {
            assert_eq!(shops.get(id).await, Ok(Some(id)));
        }
    }
}

#[tokio::test]
async fn a_refresh_reaches_redis_but_not_the_copies_of_other_processes() {
    let redis = RedisServer::start().await;
    let shops = Shops::new(Way::Function, MUTEX);
    let [writer, reader, newcomer] = fleet(quiet(&redis).await).map(|cache| shops.on(&cache));
    assert_eq!(writer.refresh(7).await, Ok(Some(1)));
    assert_eq!(reader.get(7).await, Ok(Some(1)));

    assert_eq!(writer.refresh(7).await, Ok(Some(2)));
    assert_eq!(writer.get(7).await, Ok(Some(2)));
    assert_eq!(newcomer.get(7).await, Ok(Some(2)));
    assert_eq!(reader.get(7).await, Ok(Some(1)));

    ends(writer.cache.invalidate_key("shop:7")).await.unwrap();
    assert_eq!(writer.refresh(7).await, Ok(Some(3)));
    assert_eq!(reader.get(7).await, Ok(Some(3)));
}

#[tokio::test]
async fn a_refresh_replaces_a_value_that_only_redis_has() {
    let redis = RedisServer::start().await;
    let shops = Shops::new(Way::Function, MUTEX);
    let [first, second, third] = fleet(quiet(&redis).await).map(|cache| shops.on(&cache));

    assert_eq!(first.get(7).await, Ok(Some(1)));
    assert_eq!(second.refresh(7).await, Ok(Some(2)));
    assert_eq!(first.refresh(7).await, Ok(Some(3)));
    assert_eq!(third.get(7).await, Ok(Some(3)));
}

#[tokio::test]
async fn another_process_fills_at_once_after_an_error_or_a_panic() {
    let redis = RedisServer::start().await;
    let [here, there] = fleet(quiet(&redis).await);

    for (ending, id) in [(Ending::Error, 1), (Ending::Panic, 2)] {
        let shops = Shops::new(Way::Layer, MUTEX).on(&here);
        shops.origin.then([ending]);
        shops.origin.hold();
        let leader = shops.spawn_get(id);
        shops.origin.until_called(1).await;
        let waiter = shops.on(&there).spawn_get(id);
        crate::fleet::calls_at_rest(&there).await;
        shops.origin.open();

        assert!(!matches!(leader.await, Ok(Ok(_))));
        assert_eq!(waiter.await.unwrap(), Ok(Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_share_invalidations_and_no_entries() {
    let (cache, origin) = (Cache::memory(), Origin::default());
    let ask = async |name| {
        let layer = CacheLayer::keyed(&cache, MUTEX, |key: &&str| key.to_string()).partition(name);
        let origin = origin.clone();
        let service = layer.layer(service_fn(move |_| origin.clone().load()));
        service.oneshot("shop:7").await.unwrap()
    };
    assert_eq!(
        [ask("a").await, ask("b").await, ask("a").await],
        [1, 2, 1].map(Some)
    );
    cache.invalidate_key("shop:7").await.unwrap();
    assert_eq!(ask("a").await, Some(3));
}
