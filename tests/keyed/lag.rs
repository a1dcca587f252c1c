//! `replica_lag`: what is filled too soon after an invalidation does not last.

use crate::{fleet::eventually, harness::*};

const LAG: std::time::Duration = ms(500);

async fn lagging(policy: Policy) -> Shops {
    let cache = Cache::builder().replica_lag(LAG).build().unwrap();
    let shops = Shops::new(Way::Function, policy).on(&cache);
    shops.get(7).await.unwrap();
    sleep(secs(1)).await;
    shops
}

#[tokio::test(start_paused = true)]
async fn a_fill_within_the_lag_lives_until_it_is_over_and_is_not_served_stale() {
    for clears in [false, true] {
        let shops = lagging(Policy::logical_expire(HOUR)).await;
        match clears {
            true => shops.cache.clear().await.unwrap(),
            false => shops.cache.invalidate_key("shop:7").await.unwrap(),
        }
        for (pause, call) in [(ms(200), 2), (ms(299), 2), (ms(3), 3), (secs(60), 3)] {
            sleep(pause).await;
            assert_eq!(shops.get(7).await, Ok(Some(call)), "after {pause:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn other_keys_live_their_whole_life() {
    let shops = lagging(MUTEX).await;
    shops.cache.invalidate_key("shop:7").await.unwrap();
    shops.get(8).await.unwrap();
    sleep(secs(60)).await;
    assert_eq!((shops.get(8).await, shops.origin.calls()), (Ok(Some(2)), 2));
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_outlasts_the_lag_serves_only_those_who_came_within_it() {
    let shops = lagging(MUTEX).await;
    shops.cache.invalidate_key("shop:7").await.unwrap();
    let mut herd = shops.queue(7, 2).await;
    sleep(secs(1)).await;
    herd.extend(shops.queue(7, 1).await);
    shops.origin.open();
    let answers = join_all(herd).await.into_iter().flatten().flatten();
    assert_eq!(Vec::from_iter(answers.flatten()), [2, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_page_built_from_such_a_fill_ends_with_it() {
    let shops = lagging(MUTEX).await;
    let page = async || {
        let within = shops.clone();
        let load = async move || within.get(7).await;
        shops.cache.get_or_load("page", MUTEX, load).await.unwrap()
    };
    shops.cache.invalidate_key("shop:7").await.unwrap();
    shops.get(7).await.unwrap();
    assert_eq!(page().await, Some(2));
    sleep(LAG + ms(2)).await;
    assert_eq!(page().await, Some(3));
}

#[tokio::test]
async fn it_holds_in_a_process_that_starts_after_the_writer_has_gone() {
    let redis = RedisServer::start().await;
    let settings = quiet(&redis).await;
    let writer = settings.clone().build().unwrap();
    let [reader, other] = fleet(settings.replica_lag(secs(3)));
    eventually("the first clear is long ago", async || {
        let key = crate::fleet::new_key();
        get(&other, &key, 1).await;
        let names = crate::fleet::entries(&redis).await;
        let lives = join_all(
            names
                .iter()
                .map(async |name| redis.query::<i64>(&["TTL", name]).await),
        );
        lives.await.iter().any(|&life| life > 60)
    })
    .await;
    writer.invalidate_key("shop:7").await.unwrap();
    writer.shutdown().await;

    assert_eq!(get(&reader, "shop:7", 1).await, 1);
    assert_eq!(get(&reader, "shop:8", 1).await, 1);
    for cache in [&other, &reader] {
        eventually("the old row is gone", async || {
            get(cache, "shop:7", 2).await == 2
        })
        .await;
        assert_eq!(get(cache, "shop:8", 2).await, 1);
    }
}
