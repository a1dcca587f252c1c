//! Directives applied from anywhere in a fill, and pages built from other pages.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    Extension, Router,
    extract::Request,
    http::StatusCode,
    middleware::{Next, from_fn},
    routing::get,
};

use crate::harness::*;

/// A handler that applies `own`, inside a middleware that sets `outer` as an extension.
fn app(own: Directive, outer: Directive, status: StatusCode) -> (Cache, Client) {
    let calls = Arc::new(AtomicU64::new(0));
    let handler = async move || {
        own.apply();
        Err::<(), _>((status, format!("#{}", calls.fetch_add(1, Relaxed) + 1)))
    };
    let middleware = move |request: Request, next: Next| {
        let outer = outer.clone();
        async move { (Extension(outer), next.run(request).await) }
    };
    let cache = Cache::memory();
    let router = Router::new()
        .route("/", get(handler))
        .layer(from_fn(middleware));
    let client = Client::new(router.layer(CacheLayer::new(&cache, MUTEX)));
    (cache, client)
}

#[tokio::test(start_paused = true)]
async fn an_applied_tag_reaches_an_early_404_beside_a_middlewares() {
    let tag = |tag| Directive::new().tag(tag);
    let (cache, client) = app(tag("article:7"), tag("site"), StatusCode::NOT_FOUND);
    client.ask("/").await;
    for (tag, call) in [("other", 1), ("article:7", 2), ("site", 3)] {
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(client.ask("/").await.body, format!("#{call}").as_bytes());
    }
}

#[tokio::test(start_paused = true)]
async fn the_shortest_lifetime_counts_and_skip_beats_any_verdict() {
    let (ttl, new) = (
        |seconds| Directive::new().ttl(secs(seconds)),
        Directive::new,
    );
    for (one, other, fresh) in [
        (ttl(5), ttl(9), 5),
        (new().skip(), new().value(), 0),
        (ttl(7), new(), 7),
    ] {
        for (own, outer) in [(one.clone(), other.clone()), (other, one)] {
            let (_, client) = app(own, outer, StatusCode::OK);
            assert_eq!(client.lifetime().await, (fresh, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn outside_a_fill_apply_does_nothing() {
    Directive::new().skip().apply();
    let (_, client) = app(Directive::new(), Directive::new(), StatusCode::OK);
    assert_eq!(client.lifetime().await, (60, 0));
}

#[tokio::test(start_paused = true)]
async fn a_page_inherits_the_path_and_tags_of_a_page_but_not_its_verdict() {
    for (inner, by_path) in [
        ("/part", true),
        ("/part", false),
        ("/part | cookie: a=b", false),
    ] {
        let own = Arc::new(OnceLock::<Client>::new());
        let page = {
            let own = own.clone();
            async move || own.get().unwrap().ask(inner).await.body
        };
        let part = async || Directive::new().tag("parts").absent().apply();
        let cache = Cache::memory();
        let router = Router::new()
            .route("/", get(page))
            .route("/part", get(part));
        let client = own.get_or_init(|| Client::new(router.layer(CacheLayer::new(&cache, MUTEX))));
        client.ask("/").await;
        sleep(secs(50)).await;
        assert_eq!(client.ask("/").await, "200 hit");

        match by_path {
            true => cache.invalidate_path("/part").await.unwrap(),
            false => cache.invalidate_tag("parts").await.unwrap(),
        }
        assert_eq!(client.ask("/").await, "200 fwd=miss; detail=invalidated");
    }
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn a_page_inherits_the_tags_of_a_part_that_it_fetched_side_by_side_with_others() {
    let part = App::new(MUTEX, [reply("303 | cache-tag: parts")]);
    let cache = part.cache.clone();
    let part = Arc::new(part);
    let page = async |number: u8| {
        let part = part.clone();
        let load = async move || Ok::<_, ()>(part.ask("/").await.body.to_vec());
        cache.get_or_load(number.to_string(), MUTEX, load).await
    };
    let pages = || futures_util::future::join_all((0..5).map(page));
    let before = pages().await;
    cache.invalidate_tag("parts").await.unwrap();
    for (before, after) in before.iter().zip(pages().await) {
        assert_ne!(*before, after);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_ends_with_the_directive_of_a_part_though_a_304_renews_it_meanwhile() {
    let own = Arc::new(OnceLock::<Client>::new());
    let page = {
        let own = own.clone();
        async move |request: Request| {
            if request.headers().contains_key("if-none-match") {
                return (StatusCode::NOT_MODIFIED, [("etag", "\"1\"")]);
            }
            own.get().unwrap().ask("/price").await;
            (StatusCode::OK, [("etag", "\"1\"")])
        }
    };
    let price = async || Directive::new().ttl(secs(90)).apply();
    let router = Router::new()
        .route("/", get(page))
        .route("/price", get(price));
    let layer = CacheLayer::new(&Cache::memory(), MUTEX.revalidate_for(TTL));
    let client = own.get_or_init(|| Client::new(router.layer(layer)));
    client.ask("/").await;
    sleep(secs(61)).await;
    assert!(client.ask("/").await.cache_status().contains("304"));
    sleep(secs(28)).await;
    assert_eq!(client.ask("/").await, "200 hit");
    sleep(secs(2)).await;
    let status = client.ask("/").await.cache_status().to_owned();
    assert!(
        status.starts_with("fwd") && !status.contains("304"),
        "{status}"
    );
}
