//! A guard on a layer answers for absent ids, and for nothing else.

use std::convert::Infallible;

use futures_util::stream;
use tower::Layer;
use tower_cache_aside::Guard;

use crate::harness::*;

const REJECTED: &str = "404 hit; detail=guard";

fn guarded() -> (Cache, Guard, Origin, Client) {
    let (cache, origin) = (Cache::memory(), Origin::new([reply("200")]));
    let guard = cache.guard("shops", 1000, 1e-9).unwrap();
    let layer = CacheLayer::new(&cache, MUTEX).guard(&guard, |request| {
        request.uri.path()[1..].parse::<u64>().ok()
    });
    let client = Client::new(layer.layer(origin.clone()));
    (cache, guard, origin, client)
}

async fn load(guard: &Guard) {
    let ids = stream::iter((0..100).map(Ok::<u64, Infallible>));
    guard.rebuild(ids).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_existing_ids_reach_the_origin() {
    let (cache, guard, origin, client) = guarded();
    load(&guard).await;
    let endings = client.together((0..300).map(|id| format!("/{id}"))).await;
    assert!(endings[..100].iter().all(|it| it.starts_with("200")));
    assert_eq!(endings[100..], [REJECTED; 200]);
    assert_eq!(client.ask("HEAD /500").await, REJECTED);
    assert_eq!((origin.calls(), cache.stats().guard_rejections), (100, 201));
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_was_never_built_admits_everything() {
    let (_, guard, _, client) = guarded();
    guard.add(1).await.unwrap();
    assert!(!guard.is_ready().await);
    assert_eq!(client.ask("/500").await, "200 #1 fwd=uri-miss");
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_not_stored_so_an_added_id_is_served_at_once() {
    let (_, guard, _, client) = guarded();
    load(&guard).await;
    assert_eq!(client.ask("/500").await, REJECTED);
    guard.add(500).await.unwrap();
    assert_eq!(client.ask("/500").await, "200 #1 fwd=uri-miss");
}

#[tokio::test(start_paused = true)]
async fn a_guard_rejects_only_cacheable_requests_that_have_an_id() {
    let (cache, guard, _, client) = guarded();
    load(&guard).await;
    for text in ["/about", "/007", "PUT /500", "/500 | cookie: a=b"] {
        assert_eq!(client.ask(text).await.head.status, 200, "{text}");
    }
    cache.set_enabled(false);
    assert_eq!(client.ask("/500").await.head.status, 200);
}

#[tokio::test(start_paused = true)]
async fn clear_leaves_a_guard_as_it_is() {
    let (cache, guard, _, client) = guarded();
    load(&guard).await;
    cache.clear().await.unwrap();
    assert_eq!(
        client.together(["/1", "/500"]).await,
        ["200 #1 fwd=uri-miss", REJECTED]
    );
}
