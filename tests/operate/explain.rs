//! Why a request got its answer: the extension, `Cache-Status` and the debug event.

use std::time::Duration;

use http::Response;
use tokio::time::sleep;
use tower_cache_aside::{Cache, CacheLayer, Decision, Explanation, Policy};

use crate::{fleet::*, shell::ask, site::Site};

const DEBUG: (&str, &str) = ("x-debug", "yes");

fn explaining(cache: &Cache) -> CacheLayer {
    let policy = Policy::logical_expire(Duration::from_secs(60)).jitter(0.0);
    CacheLayer::new(cache, policy).explain(|request| request.headers.contains_key(DEBUG.0))
}

fn told(response: &Response<String>) -> (Explanation, &str) {
    let status = response.headers()["cache-status"].to_str().unwrap();
    (
        *response.extensions().get().unwrap(),
        status.strip_prefix("tower-cache-aside; ").unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn only_an_authorized_request_sees_the_key_and_the_time_left() {
    let (layer, site) = (explaining(&Cache::memory()), Site::showing("page"));
    let response = site.send(&layer, "/", &[DEBUG]).await;
    let (miss, status) = told(&response);
    let key = miss.key().unwrap();
    assert_eq!(
        (miss.decision(), miss.reason()),
        (Decision::Miss, Some("cold"))
    );
    assert_eq!(status, format!("fwd=uri-miss; key=\"{key}\""));

    sleep(Duration::from_secs(10)).await;
    let response = site.send(&layer, "/", &[DEBUG]).await;
    assert_eq!(told(&response).1, format!("hit; ttl=50; key=\"{key}\""));
    let response = site.send(&layer, "/", &[]).await;
    let (hit, status) = told(&response);
    assert_eq!(
        (hit.decision(), hit.ttl(), status),
        (Decision::LocalHit, Some(50), "hit")
    );

    sleep(Duration::from_millis(50_500)).await;
    let response = site.send(&layer, "/", &[DEBUG]).await;
    assert_eq!(
        told(&response).1,
        format!("hit; detail=stale; ttl=-1; key=\"{key}\"")
    );

    let response = site.send(&layer, "/", &[DEBUG, ("cookie", "a=b")]).await;
    let (bypass, _) = told(&response);
    assert_eq!(
        (bypass.decision(), bypass.reason(), bypass.key()),
        (Decision::Bypass, Some("credentials"), None)
    );
}

#[tokio::test]
async fn the_key_is_what_inspect_takes() {
    let redis = RedisServer::start().await;
    let (site, [a, b]) = (
        Site::showing("page"),
        fleet(settings(redis.url()).version("2")),
    );
    site.get(&explaining(&a), "/").await;
    let response = site.send(&explaining(&b), "/", &[DEBUG]).await;
    let (hit, status) = told(&response);
    assert_eq!(hit.decision(), Decision::SharedHit);
    for key in [&hit.key().unwrap(), status] {
        assert_eq!(ask(&redis.url(), &["inspect", key]).await["kind"], "value");
    }
}

#[tokio::test(start_paused = true)]
async fn each_decision_is_one_debug_event() {
    let (logs, cache, site) = (Logs::capture(), Cache::memory(), Site::showing("page"));
    let layer = CacheLayer::new(&cache, MUTEX);
    site.get(&layer, "/secret").await;
    site.get(&layer, "/secret").await;
    site.send(&layer, "/secret", &[("cookie", "secret")]).await;
    cache.invalidate_tag("shops").await.unwrap();
    site.get(&layer, "/secret").await;
    get(&cache, "secret", 1).await;
    let expected = [
        r#"layer="http" decision=Miss reason="cold" key="#,
        r#"layer="http" decision=LocalHit key="#,
        r#"layer="http" decision=Bypass reason="credentials""#,
        r#"layer="http" decision=Miss reason="invalidated" key="#,
        r#"layer="cache" decision=Miss reason="cold" key="#,
    ];
    let events = logs.lines_with("tower_cache_aside::decision");
    assert_eq!(events.len(), expected.len());
    for (event, fields) in events.iter().zip(expected) {
        assert!(event.contains("DEBUG") && event.contains(fields), "{event}");
    }
    assert!(!logs.contains("secret"));
}
