//! An HTTP service behind a cache, and traffic that meets every result.

use std::{convert::Infallible, time::Duration};

use futures_util::{future::join_all, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Policy};

use crate::fleet::{ends, ms};

pub const TTL: Duration = Duration::from_secs(10);
pub const SLOW: Duration = Duration::from_secs(2);

/// The last segment of a path says how the origin answers.
#[derive(Clone)]
pub struct Site(pub CacheLayer);

impl Site {
    pub fn new(cache: &Cache, policy: Policy) -> Self {
        Self(CacheLayer::new(cache, policy.jitter(0.0)))
    }

    pub async fn get(&self, path: &str) -> String {
        self.send(Request::get(path)).await
    }

    /// Gives `Cache-Status`, after the cache's name.
    pub async fn send(&self, request: http::request::Builder) -> String {
        let service = self.0.layer(service_fn(origin));
        let response = ends(service.oneshot(request.body(String::new()).unwrap()))
            .await
            .unwrap();
        let (head, body) = response.into_parts();
        body.collect().await.unwrap();
        head.headers["cache-status"]
            .to_str()
            .unwrap()
            .replace("tower-cache-aside; ", "")
    }
}

async fn origin(request: Request<String>) -> Result<Response<String>, Infallible> {
    tracing::info!("in the origin");
    let mut response = Response::builder().header("cache-tag", "secret-tag");
    match request.uri().path().rsplit('/').next() {
        Some("slow") => sleep(SLOW).await,
        Some("absent") => response = response.status(404),
        Some("broken") => response = response.status(500),
        Some("personal") => response = response.header("set-cookie", "secret-cookie"),
        _ => {}
    }
    Ok(response.body("secret-body".into()).unwrap())
}

/// Runs on paused time, through a layer named `site`, with a cache of its own.
pub async fn every_result(namespace: &str) -> Cache {
    let cache = Cache::builder()
        .namespace(namespace)
        .max_origin_calls(1)
        .build()
        .unwrap();
    let guard = cache.guard("shops", 100, 1e-6).unwrap();
    guard
        .rebuild(stream::iter([Ok::<_, Infallible>(7)]))
        .await
        .unwrap();
    let id = |request: &http::request::Parts| {
        request
            .uri
            .path()
            .strip_prefix("/shops/")?
            .parse::<u64>()
            .ok()
    };
    let site = Site(
        Site::new(&cache, Policy::logical_expire(TTL))
            .0
            .name("site")
            .guard(&guard, id),
    );

    let latecomer = async {
        sleep(ms(1)).await;
        site.get("/late").await
    };
    let (herd, latecomer) = tokio::join!(join_all([(); 4].map(|()| site.get("/slow"))), latecomer);
    assert_eq!(
        herd,
        [
            "fwd=uri-miss",
            "fwd=miss; collapsed",
            "fwd=miss; collapsed",
            "fwd=miss; collapsed"
        ]
    );
    assert_eq!(latecomer, "detail=overloaded");

    let expect = async |steps: &[(&str, &str, usize)]| {
        for &(path, status, times) in steps {
            for _ in 0..times {
                assert_eq!(site.get(path).await, status, "{path}");
            }
        }
    };
    expect(&[
        ("/slow", "hit", 5),
        ("/absent", "fwd=uri-miss", 1),
        ("/absent", "hit", 6),
        ("/broken", "fwd=uri-miss; detail=status", 2),
        ("/personal", "fwd=uri-miss; detail=set-cookie", 1),
        ("/personal", "fwd=bypass; detail=set-cookie", 2),
        ("/shops/8", "hit; detail=guard", 7),
    ])
    .await;
    sleep(TTL).await;
    expect(&[("/slow", "hit; detail=stale", 4)]).await;
    sleep(2 * SLOW).await;

    let signed_in = Request::get("/slow").header("authorization", "secret-token");
    assert_eq!(site.send(signed_in).await, "fwd=bypass; detail=credentials");
    assert_eq!(site.send(Request::put("/shops/7")).await, "fwd=method");
    cache.invalidate_tag("shops").await.unwrap();
    cache.invalidate_key("shop:7").await.unwrap();
    cache
}
