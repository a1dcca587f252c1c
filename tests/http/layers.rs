//! Other middleware inside and outside the layer.

use std::task::{Context, Poll};

use axum::{Router, body::Body, routing::get};
use futures_util::future::Ready;
use http::{HeaderValue, Request, Response};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt};
use tower_http::{
    catch_panic::CatchPanicLayer, compression::CompressionLayer, cors::CorsLayer,
    decompression::Decompression,
};

use crate::harness::{Step::*, *};

fn cached() -> ServiceBuilder<tower::layer::util::Stack<CacheLayer, tower::layer::util::Identity>> {
    ServiceBuilder::new().layer(CacheLayer::new(&Cache::memory(), MUTEX))
}

#[tokio::test(start_paused = true)]
async fn only_requests_that_reach_the_origin_queue_at_an_inner_limit() {
    let origins = [(); 2].map(|()| Origin::new([reply("200")]));
    let [plain, buffered] = origins.clone();
    let clients = [
        Client::new(cached().concurrency_limit(1).service(plain)),
        Client::new(cached().buffer(1).concurrency_limit(1).service(buffered)),
    ];
    for (client, origin) in clients.into_iter().zip(origins) {
        client.herd(100, "/").await;
        let queued = ["/a", "/b", "/c | cookie: a=b", "PUT /d"].map(|text| client.begin(text));
        sleep(ms(1)).await;
        let hit = client.ask("/").await;
        assert_eq!(hit, "200 #1 hit");
        assert_eq!(hit.took, ms(0));
        for request in queued {
            assert!(ending(request).await.starts_with("200"));
        }
        assert_eq!((origin.calls(), origin.peak()), (5, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_is_ready_and_idle_holds_no_inner_permit() {
    let service = cached()
        .concurrency_limit(1)
        .service(Origin::new([reply("200")]));
    let mut idle = service.clone();
    ServiceExt::<Request<Body>>::ready(&mut idle).await.unwrap();
    assert_eq!(Client::new(service).ask("/").await.took, LATENCY);
}

#[tokio::test(start_paused = true)]
async fn an_inner_service_that_fails_to_get_ready_gives_each_caller_its_error() {
    #[derive(Clone)]
    struct Closed;
    impl Service<Request<Body>> for Closed {
        type Response = Response<Body>;
        type Error = BoxError;
        type Future = Ready<Result<Response<Body>, BoxError>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Err("closed".into()))
        }

        fn call(&mut self, _: Request<Body>) -> Self::Future {
            unreachable!("it was never ready")
        }
    }
    let client = Client::new(cached().service(Closed));
    let texts = ["/", "/", "/", "HEAD /", "PUT /", "/ | cookie: a=b"];
    assert_eq!(client.together(texts).await, ["error"; 6]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_bounds_the_wait_and_one_inside_the_fill() {
    let slow = || Origin::new([reply("200").after(secs(2))]);
    let outside = ServiceBuilder::new().timeout(secs(1));
    for (client, later) in [
        (
            Client::new(outside.service(cached().service(slow()))),
            "200 #1 hit",
        ),
        (
            Client::new(cached().timeout(secs(1)).service(slow())),
            "error",
        ),
    ] {
        assert_eq!(client.herd(3, "/").await, "3 × error");
        sleep(secs(2)).await;
        assert_eq!(ending(client.begin("/")).await, later);
    }
}

#[tokio::test(start_paused = true)]
async fn catch_panic_outside_catches_the_fills_panic() {
    let origin = Origin::new([reply("panic"), reply("200")]);
    let client = Client::new(CatchPanicLayer::new().layer(cached().service(origin)));
    assert_eq!(
        client.together(["/"; 2]).await,
        ["500 Service panicked uncached", "200 #2 fwd=uri-miss"]
    );
}

#[tokio::test(start_paused = true)]
async fn compression_on_either_side_gives_each_client_what_it_accepts() {
    let text = reply("200").body([Filler(2000), Pause(ms(10)), Filler(2000)]);
    let [inside, outside] = [(); 2].map(|()| Origin::new([text.clone()]));
    let compression = CompressionLayer::new;
    let clients = [
        Client::new(cached().layer(compression()).service(inside.clone())),
        Client::new(compression().layer(cached().service(outside.clone()))),
    ];
    for client in clients {
        for _ in 0..2 {
            let (gzip, plain) = client.both("/ | accept-encoding: gzip", "/").await;
            assert_eq!(gzip.header("content-encoding"), Some("gzip"));
            assert_eq!(gzip.lines("vary"), ["accept-encoding"]);
            assert_eq!(plain.header("content-encoding"), None);
            assert!(plain.body == [[0; 2000], [2; 2000]].concat());
            assert!(gunzip(gzip).await == plain.body);
        }
    }
    assert_eq!((inside.calls(), outside.calls()), (2, 1));
}

async fn gunzip(answer: Answer) -> Vec<u8> {
    let replay = tower::service_fn(move |_: Request<Body>| {
        let response = Response::from_parts(answer.head.clone(), Body::from(answer.body.clone()));
        std::future::ready(Ok::<_, BoxError>(response))
    });
    Client::new(Decompression::new(replay)).ask("/").await.body
}

#[tokio::test(start_paused = true)]
async fn cors_on_either_side_answers_each_origin_for_itself() {
    let allowed = ["https://one", "https://two"];
    let cors = || CorsLayer::new().allow_origin(allowed.map(HeaderValue::from_static));
    let layer = || CacheLayer::new(&Cache::memory(), MUTEX);
    let router = || Router::new().route("/", get(async || "tea"));
    for (router, second_site) in [
        (router().layer(cors()).layer(layer()), "fwd=vary-miss"),
        (router().layer(layer()).layer(cors()), "hit"),
    ] {
        let client = Client::new(router);
        assert_eq!(client.ask("/").await, "200 tea fwd=uri-miss");
        for status in [second_site, "hit"] {
            for site in ["https://one", "https://two", "https://other"] {
                let answer = client.ask(&format!("/ | origin: {site}")).await;
                assert_eq!(answer.cache_status(), status);
                let expected = Vec::from_iter(allowed.into_iter().filter(|it| *it == site));
                assert_eq!(answer.lines("access-control-allow-origin"), expected);
            }
        }
        let preflight = "OPTIONS / | origin: https://two | access-control-request-method: GET";
        let answer = client.ask(preflight).await;
        assert_eq!(answer.lines("access-control-allow-origin"), ["https://two"]);
    }
}

#[tokio::test(start_paused = true)]
async fn two_layers_of_one_cache_neither_deadlock_nor_keep_a_value_alive() {
    for head in ["200", "200 | vary: lang"] {
        let cache = Cache::builder().max_origin_calls(1).build().unwrap();
        let (layer, origin) = (CacheLayer::new(&cache, LOGICAL), Origin::new([reply(head)]));
        let client = Client::new(layer.layer(layer.layer(origin.clone())));
        for text in ["/a | lang: de", "/a | lang: fr"] {
            assert!(client.ask(text).await.took <= LATENCY, "{head}");
            sleep(TTL).await;
            client.ask(text).await;
            sleep(secs(1)).await;
            let refreshed = format!("200 #{} hit", origin.calls());
            assert_eq!(client.ask(text).await, refreshed, "{head}");
        }
        assert!(origin.calls() > 2, "{head}");
    }
}
