//! What a request costs in calls to Redis.

use tower_cache_aside::Cache;

use crate::{fleet::*, site::Site};

/// Includes the calls that follow the response.
async fn cost<T>(cache: &Cache, request: impl Future<Output = T>) -> (T, u64) {
    let before = calls_at_rest(cache).await;
    let answer = request.await;
    (answer, calls_at_rest(cache).await - before)
}

/// Two processes whose first sync is behind them.
async fn running_pair(redis: &RedisServer) -> [Cache; 2] {
    let caches = fleet(quiet(redis).await);
    warm(&caches, "first").await;
    // This returns only once both have subscribed and synced.
    ends(caches[0].invalidate_key("first")).await.unwrap();
    caches
}

#[tokio::test]
async fn a_miss_takes_two_round_trips_a_hit_in_redis_one_and_a_local_hit_none() {
    let redis = RedisServer::start().await;
    let [here, there] = &running_pair(&redis).await;

    for (cache, status, calls) in [
        (here, "fwd=uri-miss", 2),
        (here, "hit", 0),
        (there, "hit; detail=shared", 1),
        (there, "hit", 0),
    ] {
        assert_eq!(
            cost(cache, Site::new(cache, MUTEX).get("/shop")).await,
            (status.to_owned(), calls)
        );
    }
}

#[tokio::test]
async fn a_miss_after_an_invalidation_takes_two_round_trips_as_well() {
    let redis = RedisServer::start().await;
    let caches = running_pair(&redis).await;
    let [here, there] = &caches;

    assert_eq!(cost(here, get(here, "first", 2)).await, (2, 2));
    assert_eq!(cost(there, get(there, "first", 3)).await, (2, 1));
}

#[tokio::test]
async fn a_herd_costs_what_one_request_does() {
    let redis = RedisServer::start().await;
    let [here, there] = &running_pair(&redis).await;

    for (cache, row, calls) in [(here, 1, 2), (there, 2, 1)] {
        let herd = futures_util::future::join_all((0..100).map(|_| get(cache, "shop:7", row)));
        assert_eq!(cost(cache, herd).await, (vec![1; 100], calls));
    }
}

#[tokio::test]
async fn an_invalidation_takes_one_append_and_one_acknowledgement_from_each_process() {
    let redis = RedisServer::start().await;
    let [here, there] = &running_pair(&redis).await;

    let invalidation = cost(here, ends(here.invalidate_key("k")));
    let ((outcome, by_writer), by_reader) = cost(there, invalidation).await;
    outcome.unwrap();
    assert_eq!((by_writer, by_reader), (2, 1));
}

#[tokio::test]
async fn an_ordinary_write_takes_one_record_of_the_log() {
    let redis = RedisServer::start().await;
    let [cache, _other] = &running_pair(&redis).await;
    let records = async || redis.query::<u64>(&["ZCARD", LOG]).await;

    for path in ["/shops/7", "/menu/"] {
        let before = records().await;
        Site::new(cache, MUTEX).send(http::Request::put(path)).await;
        // Records reach the log in order.
        ends(cache.invalidate_key(path)).await.unwrap();
        assert_eq!(records().await - before, 2, "{path}");
    }
}
