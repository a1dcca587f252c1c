//! Large values on a link that takes many deadlines to carry one.

use std::{convert::Infallible, future::ready, pin::pin};

use bytes::Bytes;
use futures_util::{FutureExt, future::join_all};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer};

use crate::harness::*;

const LARGE: usize = 4_000_000;
/// A large value takes two seconds, or four deadlines.
const RATE: u32 = 2_000_000;

async fn slow_link() -> (RedisServer, Relay) {
    let redis = RedisServer::start().await;
    let relay = Relay::to(redis.port()).await;
    relay.throttle(RATE);
    (redis, relay)
}

async fn drafts(redis: &RedisServer) -> Vec<String> {
    keys(redis, "*:draft:*").await
}

/// Runs `transfer`, and checks that small values pass in both directions all the while.
async fn beside_small_values<T>(cache: &Cache, transfer: impl Future<Output = T>) -> T {
    let (mut transfer, mut passed) = (pin!(transfer), 0);
    let small = async {
        loop {
            let name = new_key();
            assert!(load_text(cache, &name, 10).await && !load_text(cache, &name, 10).await);
            passed += 1;
            tokio::time::sleep(ms(20)).await;
        }
    };
    let outcome = tokio::select! {
        outcome = &mut transfer => outcome,
        never = small => never,
    };
    // Behind the transfer, it would be one or two.
    assert!(passed >= 5, "{passed} small values passed");
    outcome
}

#[tokio::test]
async fn a_value_of_any_length_is_shared_intact_and_takes_no_spare_room() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()).local_capacity(0));
    // An entry is about a hundred bytes longer than its value.
    let around = |kib: usize| (0..200).step_by(19).map(move |less| (kib << 10) - less);
    for len in [16, 64, 96, 128, 256]
        .into_iter()
        .flat_map(around)
        .chain([LARGE])
    {
        assert!(
            load_text(&a, "k", len).await && !load_text(&b, "k", len).await,
            "{len}"
        );
    }
    assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0);
    assert_eq!(drafts(&redis).await, [""; 0]);
    for key in entries(&redis).await {
        let len: usize = redis.query(&["STRLEN", &key]).await;
        let used: usize = redis.query(&["MEMORY", "USAGE", &key]).await;
        assert!(used < len * 13 / 10, "{len} bytes take {used}");
        assert!(redis.query::<i64>(&["TTL", &key]).await > 600);
    }
}

#[tokio::test]
async fn a_herd_of_large_values_is_shared_and_holds_up_no_small_one() {
    let (logs, (_redis, relay)) = (Logs::capture(), slow_link().await);
    // The uploads take longer than a lease.
    let [a, b] = fleet(impatient(relay.url()).lease(ms(2000)).local_capacity(0));
    let lens = [LARGE, 1_000_000, 1_000_001, 200_000, 60_000];
    let herd = async |cache| join_all(lens.map(|len| load_text(cache, "k", len))).await;
    assert_eq!(beside_small_values(&a, herd(&a)).await, [true; 5]);
    assert_eq!(beside_small_values(&b, herd(&b)).await, [false; 5]);
    assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0);
    assert_eq!(logs.lines_with("WARN"), [""; 0]);
}

#[tokio::test]
async fn a_herd_of_medium_values_holds_up_no_small_one() {
    let (redis, relay) = slow_link().await;
    let (near, [far]) = (
        cache(redis.url()),
        fleet(impatient(relay.url()).local_capacity(0)),
    );
    let herd = async |cache| join_all((0..100).map(|n| load_text(cache, "k", 50_000 + n))).await;
    assert_eq!(herd(&near).await, [true; 100]);
    assert_eq!(beside_small_values(&far, herd(&far)).await, [false; 100]);
    assert_eq!(far.stats().redis_errors, 0);
}

#[tokio::test]
async fn a_herd_of_downloads_does_not_pile_up_in_redis() {
    let (redis, relay) = slow_link().await;
    let (near, far) = (cache(redis.url()), cache(relay.url()));
    let herd = async |cache| join_all((0..40).map(|n| load_text(cache, "k", 1_000_000 + n))).await;
    herd(&near).await;
    redis.run(&["CONFIG", "RESETSTAT"]).await;
    let begun = async || calls_of(&redis, "get").await >= 4;
    tokio::select! {
        _ = herd(&far) => unreachable!("it takes 20 s"),
        () = eventually("the downloads have begun", begun) => {}
    }
    assert!(calls_of(&redis, "get").await < 20);
}

#[tokio::test]
async fn a_client_that_paused_past_the_budget_gets_the_rest_from_redis() {
    let (redis, body) = (RedisServer::start().await, Bytes::from(vec![7; 1_000_000]));
    // It has no budget, no other copy, and next to no patience.
    let reader = settings(redis.url()).fill_buffers(0).local_capacity(0);
    let get = async |cache: &Cache, body: Bytes| {
        let origin =
            service_fn(move |_| ready(Ok::<_, Infallible>(Response::new(Full::new(body.clone())))));
        let service = CacheLayer::new(cache, MUTEX).layer(origin);
        let response = service.oneshot(Request::new(Empty::<Bytes>::new())).await;
        response.unwrap().into_body()
    };
    get(&cache(redis.url()), body.clone())
        .await
        .collect()
        .await
        .unwrap();

    let reader = reader.body_timeout(ms(1)).build().unwrap();
    let mut hit = get(&reader, Bytes::new()).await;
    let mut read = hit
        .frame()
        .await
        .unwrap()
        .unwrap()
        .into_data()
        .unwrap()
        .to_vec();
    redis.run(&["CONFIG", "RESETSTAT"]).await;
    tokio::time::sleep(ms(50)).await;
    read.extend(hit.collect().await.unwrap().to_bytes());

    assert!(read == body, "{} bytes", read.len());
    let sent = redis.info("total_net_output_bytes").await.unwrap();
    assert!(sent.parse::<usize>().unwrap() > body.len());
}

#[tokio::test]
async fn a_link_that_dies_during_a_transfer_fails_it_and_opens_the_breaker() {
    for stored in [false, true] {
        let (logs, (redis, relay)) = (Logs::capture(), slow_link().await);
        let [a] = fleet(impatient(relay.url()));
        if stored {
            load_text(&cache(redis.url()), "k", LARGE).await;
        }
        let sent = async || {
            redis
                .info("total_net_output_bytes")
                .await
                .unwrap()
                .parse::<usize>()
        };
        let die = async {
            eventually("the transfer has begun", async || {
                !drafts(&redis).await.is_empty() || sent().await.unwrap() > LARGE / 4
            })
            .await;
            relay.black_hole();
        };
        assert!(tokio::join!(load_text(&a, "k", LARGE), die).0);
        assert_warns_once(&logs, "timed out").await;
        until_breaker_opens(&a).await;
    }
}

#[tokio::test]
async fn an_upload_whose_draft_is_evicted_stores_nothing_and_frees_its_lease() {
    let (redis, relay) = slow_link().await;
    let a = cache(relay.url());
    let evict = async {
        eventually("there is a draft", async || {
            !drafts(&redis).await.is_empty()
        })
        .await;
        redis.run(&["DEL", &only(drafts(&redis).await)]).await;
    };
    assert!(tokio::join!(load_text(&a, "k", LARGE), evict).0);
    assert!(load_text(&cache(redis.url()), "k", LARGE).await);
    assert_eq!(drafts(&redis).await, [""; 0]);
}

#[tokio::test]
async fn a_value_that_is_replaced_before_its_download_is_not_filled_again() {
    let (redis, relay) = slow_link().await;
    let (near, far) = (cache(redis.url()), cache(relay.url()));
    load_text(&near, "k", 300_000).await;
    warm([&far], "first").await;

    // The download needs a new connection, which is held up at the gate.
    let (gate, connections) = (Relay::to(redis.port()).await, relay.connections());
    until_subscribed(&redis, 2).await;
    gate.black_hole();
    relay.redirect(gate.port());
    let mut read = pin!(load_text(&far, "k", 300_000));
    eventually("the download connects", async || {
        assert_eq!(read.as_mut().now_or_never(), None);
        relay.connections() > connections && gate.connections() > 0
    })
    .await;
    near.invalidate_key("k:300000").await.unwrap();
    assert!(load_text(&near, "k", 300_000).await);
    gate.heal();
    assert!(!read.await);
}
