//! The layer inside axum's routers.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Extension, Router,
    extract::{MatchedPath, Path, Request, State},
    routing::{MethodRouter, get},
};
use tower::{Layer, ServiceExt};

use crate::harness::*;

fn items(name: &'static str) -> MethodRouter {
    get(async move || name).put(async || "written")
}

#[tokio::test(start_paused = true)]
async fn the_layer_fits_every_place_in_a_router() {
    let layer = || CacheLayer::new(&Cache::memory(), MUTEX);
    let router = || Router::new().route("/a", items("a"));
    for (router, unrouted) in [
        (router().layer(layer()), "404 hit"),
        (router().route_layer(layer()), "404 uncached"),
        (
            Router::new().route("/a", items("a").layer(layer())),
            "404 uncached",
        ),
        (
            Router::new().fallback_service(layer().layer(router())),
            "404 hit",
        ),
    ] {
        let client = Client::new(router);
        for (text, answer) in [
            ("HEAD /a", "200 fwd=bypass; detail=head"),
            ("/a", "200 a fwd=uri-miss"),
            ("/a", "200 a hit"),
            ("HEAD /a", "200 hit"),
            ("DELETE /a", "405 fwd=method"),
            ("/a", "200 a hit"),
            ("PUT /a", "200 written fwd=method"),
            ("/a", "200 a fwd=miss; detail=invalidated"),
        ] {
            let got = client.ask(text).await;
            assert_eq!(got, answer, "{text}");
            if text.starts_with("HEAD") {
                assert_eq!(got.header("content-length"), Some("1"));
            }
        }
        client.ask("/unrouted").await;
        assert_eq!(client.ask("/unrouted").await, unrouted);
    }
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn nested_routers_are_keyed_and_invalidated_by_the_full_path() {
    let cache = Cache::memory();
    let nested = |name| {
        let router = Router::new()
            .route("/", items(name))
            .route("/7", items(name));
        router.layer(CacheLayer::new(&cache, MUTEX))
    };
    let router = Router::new()
        .nest("/shops", nested("shop"))
        .nest("/v2", Router::new().nest("/shops", nested("deep")))
        .nest_service("/users", nested("user"));
    let client = Client::new(router);
    for suffix in ["", "/7", "/7?x=1"] {
        let paths = ["/shops", "/v2/shops", "/users"].map(|it| format!("{it}{suffix}"));
        client.together(&paths).await;
        let hits = ["200 shop hit", "200 deep hit", "200 user hit"];
        assert_eq!(client.together(&paths).await, hits);
    }

    client.ask("PUT /users/7").await;
    cache.invalidate_path("/v2/shops/7").await.unwrap();
    cache.invalidate_path("/7").await.unwrap();
    assert_eq!(
        client
            .together(["/shops/7", "/v2/shops/7", "/users/7"])
            .await,
        [
            "200 shop hit",
            "200 deep fwd=miss; detail=invalidated",
            "200 user fwd=miss; detail=invalidated"
        ]
    );
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn a_parameter_in_a_nests_prefix_is_part_of_the_key() {
    let inner = Router::new()
        .route("/menu", get(async |Path(tenant): Path<String>| tenant))
        .route_layer(CacheLayer::new(&Cache::memory(), MUTEX).query_params([""; 0]));
    let client = Client::new(Router::new().nest("/{tenant}", inner));
    let paths = ["/ann/menu", "/bob/menu"];
    client.together(paths).await;
    assert_eq!(client.together(paths).await, ["200 ann hit", "200 bob hit"]);
}

#[tokio::test(start_paused = true)]
async fn a_uri_that_an_outer_layer_rewrote_counts_too() {
    let (cache, origin) = (Cache::memory(), Origin::new([reply("200")]));
    let cached = CacheLayer::new(&cache, MUTEX).layer(origin);
    let localized = cached.map_request(|mut request: Request| {
        let lang = request.headers()["lang"].to_str().unwrap();
        *request.uri_mut() = format!("/{lang}/home").parse().unwrap();
        request
    });
    let client =
        Client::new(Router::new().route_service("/", localized.map_err(|_| unreachable!())));
    let texts = ["/ | lang: de", "/ | lang: fr"];
    client.together(texts).await;
    cache.invalidate_path("/fr/home").await.unwrap();
    assert_eq!(
        client.together(texts).await,
        ["200 #1 hit", "200 #3 fwd=miss; detail=invalidated"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_has_the_requests_parameters_and_extensions() {
    async fn shop(
        Path(id): Path<u64>,
        route: MatchedPath,
        Extension(outer): Extension<&'static str>,
        State(calls): State<Arc<AtomicUsize>>,
    ) -> String {
        let call = calls.fetch_add(1, Relaxed) + 1;
        format!("#{call} {id} {} {outer}", route.as_str())
    }
    let shops = Router::new()
        .route("/{id}", get(shop))
        .route_layer(CacheLayer::new(&Cache::memory(), LOGICAL));
    let router = Router::new()
        .nest("/shops", shops)
        .layer(Extension("outer"));
    let client = Client::new(router.with_state(Arc::default()));
    for (pause, call, status) in [
        (0, 1, "fwd=uri-miss"),
        (60, 1, "hit; detail=stale"),
        (1, 2, "hit"),
    ] {
        sleep(secs(pause)).await;
        let expected = format!("200 #{call} 7 /shops/{{id}} outer {status}");
        assert_eq!(client.ask("/shops/7").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_that_looks_like_a_nest_counts_too() {
    let cached = CacheLayer::new(&Cache::memory(), MUTEX).layer(Origin::new([reply("200")]));
    let rewritten = cached.map_request(|mut request: Request| {
        *request.uri_mut() = request.headers()["to"].to_str().unwrap().parse().unwrap();
        request
    });
    let client = Client::new(Router::new().fallback_service(rewritten.map_err(|_| unreachable!())));
    for (call, to) in (1..).zip(["/beta/app", "/app", "/"]) {
        let answer = client.ask(&format!("/beta/app | to: {to}")).await;
        assert_eq!(answer, format!("200 #{call} fwd=uri-miss"));
    }
}
