//! A fresh cache on a Redis that holds what version 1 of the stored format wrote.
//!
//! The fixture never changes. If one of these tests fails, a running fleet cannot be upgraded.

use std::{convert::Infallible, future::ready, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, response::Parts};
use http_body_util::{BodyExt, Empty, Full};
use percent_encoding::percent_decode_str;
use tower::{Layer, ServiceExt, service_fn};

use super::server::RedisServer;
use crate::{Cache, CacheLayer, Policy, ResponseBody};

const POLICY: Policy = Policy::mutex(Duration::from_secs(60));
const FROM_REDIS: &str = "tower-cache-aside; hit; detail=shared";
const FROM_ORIGIN: &str = "from the origin";

async fn restored() -> (RedisServer, Cache) {
    let server = RedisServer::start().await;
    let mut connection = server.connect().await.unwrap();
    let lines = include_str!("../../tests/fixtures/format-1.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut command = redis::Cmd::new();
        for word in line.split(' ') {
            command.arg(Vec::from_iter(percent_decode_str(word)));
        }
        command.exec_async(&mut connection).await.unwrap();
    }
    // On a busy machine, a missed deadline would look like an unreadable entry.
    let builder = Cache::builder().redis_timeout(Duration::from_secs(30));
    let cache = builder.namespace("shop").redis(server.url()).build();
    (server, cache.unwrap())
}

struct Answer {
    head: Parts,
    trailers: Option<HeaderMap>,
    body: Bytes,
}

impl Answer {
    async fn of(response: Response<ResponseBody>) -> Self {
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap();
        Self {
            head,
            trailers: body.trailers().cloned(),
            body: body.to_bytes(),
        }
    }

    fn cache_status(&self) -> &str {
        self.head.headers["cache-status"].to_str().unwrap()
    }
}

fn origin<B>(_: Request<B>) -> impl Future<Output = Result<Response<Full<Bytes>>, Infallible>> {
    ready(Ok(Response::new(FROM_ORIGIN.into())))
}

async fn get(cache: &Cache, path: &str, language: &str) -> Answer {
    let request = Request::get(path)
        .header("host", "example.com")
        .header("accept-language", language)
        .body(Empty::<Bytes>::new());
    let service = CacheLayer::new(cache, POLICY).layer(service_fn(origin));
    Answer::of(service.oneshot(request.unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn each_variant_is_served_with_its_headers_and_trailers() {
    let (_server, cache) = restored().await;
    for (language, body) in [("en", "Tea house"), ("de", "Teehaus")] {
        let answer = get(&cache, "/shops/7?full=1", language).await;
        assert_eq!(answer.cache_status(), FROM_REDIS);
        assert_eq!(
            (answer.head.status, answer.body),
            (StatusCode::OK, body.into())
        );
        assert_eq!(answer.head.headers["etag"], "\"v1\"");
        assert_eq!(answer.trailers.unwrap()["x-checksum"], "abc");
    }
    assert_eq!(get(&cache, "/shops/7?full=1", "fr").await.body, FROM_ORIGIN);
}

#[tokio::test]
async fn absence_is_served() {
    let (_server, cache) = restored().await;
    let answer = get(&cache, "/shops/404", "en").await;
    assert_eq!(answer.cache_status(), FROM_REDIS);
    assert_eq!(answer.head.status, StatusCode::NOT_FOUND);
    assert_eq!(cache.stats().absent_hits, 1);
}

#[tokio::test]
async fn a_pass_marker_sends_its_callers_past_the_cache_with_its_reason() {
    let (_server, cache) = restored().await;
    let answer = get(&cache, "/login", "en").await;
    assert!(
        answer
            .cache_status()
            .ends_with("fwd=bypass; detail=set-cookie")
    );
}

#[tokio::test]
async fn an_invalidation_in_the_log_holds_for_fills_before_it_only() {
    let (_server, cache) = restored().await;
    let before = get(&cache, "/offers/old", "en").await;
    assert!(before.cache_status().ends_with("detail=invalidated"));
    assert_eq!(before.body, FROM_ORIGIN);
    assert_eq!(get(&cache, "/offers/new", "en").await.body, "An offer");
}

#[tokio::test]
async fn a_new_invalidation_reaches_the_stored_tags_and_paths() {
    let (_server, cache) = restored().await;
    cache.invalidate_tag("shops").await.unwrap();
    cache.invalidate_path("/shops/404").await.unwrap();
    for path in ["/shops/7?full=1", "/shops/404"] {
        assert_eq!(get(&cache, path, "en").await.body, FROM_ORIGIN);
    }
    assert_eq!(get(&cache, "/offers/new", "en").await.body, "An offer");
}

#[tokio::test]
async fn the_guard_admits_its_ids_and_a_rebuild_carries_its_additions_over() {
    let (_server, cache) = restored().await;
    let guard = cache.guard("shops", 100, 0.01).unwrap();
    let admitted = async || {
        // A stall of the machine ends a window, and the next sync begins another.
        for _ in 0..10 {
            let ready = guard.is_ready().await;
            let ids = Vec::from_iter((0..100).filter(|id| guard.admits(id)));
            if ready && ids.len() < 10 {
                return ids;
            }
        }
        panic!("the guard rejects nothing");
    };
    assert_eq!(admitted().await, [1, 2, 3, 4, 5, 6, 7, 42]);

    let rows = futures_util::stream::iter([Ok::<_, Infallible>(7)]);
    guard.rebuild(rows).await.unwrap();
    assert_eq!(admitted().await, [7, 42]);
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_grpc_response_is_served_with_its_status() {
    let (_server, cache) = restored().await;
    let message = Full::new(Bytes::from_static(b"\0\0\0\0\x02\x08\x07"));
    let request = Request::post("/shop.Shops/Get")
        .header("content-type", "application/grpc")
        .body(tonic::body::Body::new(message));
    let layer = CacheLayer::grpc(&cache, POLICY).method("/shop.Shops/Get");
    let response = layer.layer(service_fn(origin)).oneshot(request.unwrap());

    let answer = Answer::of(response.await.unwrap()).await;
    assert_eq!(answer.cache_status(), FROM_REDIS);
    assert_eq!(answer.body, b"\0\0\0\0\x05\x0a\x03Tea"[..]);
    assert_eq!(answer.trailers.unwrap()["grpc-status"], "0");
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn a_keyed_value_and_its_absence_are_served_until_their_key_is_invalidated() {
    #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Shop {
        id: u64,
        name: String,
    }
    let (_server, cache) = restored().await;
    let load = || ready(Err::<Option<Shop>, _>(FROM_ORIGIN));
    let get = async |key| cache.get_or_load(key, POLICY, load).await;

    let name = "Tea house".to_owned();
    assert_eq!(get("shop:7").await, Ok(Some(Shop { id: 7, name })));
    assert_eq!(get("shop:404").await, Ok(None));
    cache.invalidate_key("shop:7").await.unwrap();
    assert_eq!(
        get("shop:7").await,
        Err(crate::LoadError::Origin(FROM_ORIGIN))
    );
}

#[tokio::test]
async fn a_prefix_reaches_entries_that_were_stored_without_its_tag() {
    for is_read_before in [false, true] {
        let (_server, cache) = restored().await;
        if is_read_before {
            assert_eq!(get(&cache, "/shops/7?full=1", "de").await.body, "Teehaus");
        }
        let section = crate::Invalidation::new().prefix("/shops");
        cache.invalidate(section).await.unwrap();
        assert_eq!(get(&cache, "/shops/7?full=1", "de").await.body, FROM_ORIGIN);
        assert_eq!(get(&cache, "/offers/new", "en").await.body, "An offer");
    }
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn clearing_a_kind_reaches_rows_that_were_stored_without_its_tag() {
    let (_server, cache) = restored().await;
    let shops: crate::Values<u64, u64> = cache.values("shop", POLICY);
    let get = async || shops.get(404, async { Ok(Some(1)) }).await.unwrap();
    assert_eq!(get().await, None);
    shops.clear().await.unwrap();
    assert_eq!(get().await, Some(1));
}
