//! The admin service.

use axum::{Router, body::Body};
use http::{Request, Response};
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_cache_aside::{Cache, CacheLayer};

use crate::{fleet::*, site::Site};

async fn send(cache: &Cache, method: &str, uri: &str, body: impl Into<Body>) -> Response<String> {
    let request = Request::builder().method(method).uri(uri).body(body.into());
    cache.admin().oneshot(request.unwrap()).await.unwrap()
}

fn object(response: &Response<String>) -> Value {
    assert_eq!(response.headers()["content-type"], "application/json");
    serde_json::from_str(response.body()).unwrap()
}

#[tokio::test]
async fn a_purge_reaches_the_other_processes() {
    let redis = RedisServer::start().await;
    let [reader, admin] = fleet(settings(redis.url()));
    let (layer, site) = (CacheLayer::new(&reader, MUTEX), Site::showing("old"));
    for (path, uri, body) in [
        ("/a", "/invalidate?path=/a", ""),
        ("/b", "/invalidate/?tag=other&TAG=shops&", ""),
        ("/c?page=2", "/invalidate", "path=%2Fc\n"),
        ("/c++", "/invalidate?path=/c++", ""),
        ("/a%20b", "/invalidate?path=/a+b", ""),
        ("/caf%E9", "/invalidate?path=/caf%E9", ""),
        ("/teas/7", "/invalidate?prefix=/teas&soft=false", ""),
        ("/cups/7", "/invalidate?path=/cups/*&soft=True", ""),
    ] {
        site.show("old");
        assert_eq!(site.get(&layer, path).await, "old");
        site.show("new");
        assert_eq!(site.get(&layer, path).await, "old");
        assert_eq!(send(&admin, "POST", uri, body).await.status(), 204);
        assert_eq!(site.get(&layer, path).await, "new", "{uri}");
    }
    assert_eq!(get(&reader, "shop:7", 1).await, 1);
    assert_eq!(
        send(&admin, "POST", "/invalidate?key=shop%3A7", "")
            .await
            .status(),
        204
    );
    assert_eq!(get(&reader, "shop:7", 2).await, 2);
}

#[tokio::test]
async fn a_purge_is_confined_by_its_tenant_or_by_the_services() {
    let cache = Cache::memory();
    let views = ["a", "b c"].map(|name| cache.tenant(name));
    for (admin, query, reached) in [
        (&cache, "tenant=a&key=shop:7", [true, false]),
        (&cache, "all=true&tenant=b+c", [false, true]),
        (&views[0], "kind=shop", [true, false]),
        (&views[1], "all=1&soft=1", [false, true]),
        (&cache, "kind=shop", [true, true]),
    ] {
        cache.clear().await.unwrap();
        for view in &views {
            get(view, "shop:7", 1).await;
        }
        let response = send(admin, "POST", "/invalidate", query).await;
        assert_eq!(response.status(), 204);
        for (view, reached) in views.iter().zip(reached) {
            assert_eq!(get(view, "shop:7", 2).await == 2, reached, "{query}");
        }
    }
    let response = send(&views[0], "POST", "/invalidate", "tenant=b&all=1").await;
    assert_eq!(response.status(), 400);
}

#[tokio::test]
async fn a_refused_request_says_why_and_changes_nothing() {
    let cache = Cache::memory();
    let (many, long) = (
        "key=k&".repeat(1001),
        format!("key={}", "k".repeat(64 << 10)),
    );
    for (method, uri, body, status, cause) in [
        ("GET", "/invalidate?key=k", "", 405, "POST"),
        ("POST", "/stats", "", 405, "GET"),
        ("POST", "/invalidate", "", 400, "name a path"),
        ("POST", "/invalidate?key=k&tags=a", "", 400, "`tags`"),
        ("POST", "/invalidate?key=k&tag=+", "", 400, "`tag` is empty"),
        ("POST", "/invalidate?key=%FF", "", 400, "UTF-8"),
        (
            "POST",
            "/invalidate?key=k&soft=maybe",
            "",
            400,
            "true or false",
        ),
        ("POST", "/invalidate?all=true", "", 400, "needs a `tenant`"),
        (
            "POST",
            "/invalidate?tenant=a&all=false",
            "",
            400,
            "name a path",
        ),
        ("POST", "/invalidate?tenant=&all=true", "", 400, "is empty"),
        (
            "POST",
            "/invalidate?tenant=a&tenant=b",
            "",
            400,
            "one tenant",
        ),
        ("POST", "/invalidate", &many, 413, "1000"),
        ("POST", "/invalidate", &long, 413, "65536"),
        ("GET", "/health?deep=1", "", 400, "`deep`"),
        ("GET", "/", "", 404, "/invalidate"),
    ] {
        let response = send(&cache, method, uri, body.to_owned()).await;
        assert_eq!(response.status(), status, "{method} {uri}");
        assert!(
            object(&response)["error"].as_str().unwrap().contains(cause),
            "{response:?}"
        );
    }
    let request = Request::post("/invalidate?key=k").header("content-type", "application/json");
    let response = cache
        .admin()
        .oneshot(request.body(Body::from("{}")).unwrap());
    assert_eq!(response.await.unwrap().status(), 415);
    assert_eq!(cache.stats().invalidations, 0);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_is_given_up() {
    let silent = Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>());
    assert_eq!(
        send(&Cache::memory(), "POST", "/invalidate", silent)
            .await
            .status(),
        408
    );
}

#[tokio::test]
async fn stats_are_json_that_no_cache_keeps() {
    let cache = Cache::memory();
    warm([&cache, &cache, &cache], "k").await;
    let response = send(&cache, "GET", "/stats", "").await;
    assert_eq!(response.headers()["cache-control"], "no-store");
    let stats = object(&response);
    assert_eq!(
        (&stats["misses"], &stats["local_hits"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(stats["fill_time"], cache.stats().fill_time.as_secs_f64());
}

#[tokio::test]
async fn it_can_be_nested_in_a_router() {
    let app = Router::new().nest_service("/internal/cache", Cache::memory().admin());
    let request = Request::get("/internal/cache/health").body(Body::empty());
    assert_eq!(app.oneshot(request.unwrap()).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_failing_redis_gives_503_with_the_cause() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    assert_eq!(send(&cache, "GET", "/health", "").await.status(), 200);
    redis.kill();
    for (method, uri) in [("GET", "/health"), ("POST", "/invalidate?tag=t")] {
        let response = send(&cache, method, uri, "").await;
        assert_eq!(response.status(), 503);
        assert_eq!(object(&response)["kind"], "unreachable");
    }
}
