//! `cache-aside status`.

use serde_json::json;
use tower_cache_aside::Cache;

use crate::{fleet::*, shell::*};

#[tokio::test]
async fn it_shows_the_processes_and_the_log() {
    let redis = RedisServer::start().await;
    let caches: [Cache; 2] = fleet(quiet(&redis).await.log_capacity(10));
    warm(&caches, "k").await;
    until_subscribed(&redis, 2).await;
    for key in ["a", "b", "c"] {
        caches[0].invalidate_key(key).await.unwrap();
    }
    let status = ask(&redis.url(), &["status"]).await;
    let lags = status["processes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["lag"]);
    assert_eq!(Vec::from_iter(lags), [0.0, 0.0]);
    let log = &status["log"];
    assert_eq!(
        [&log["records"], &log["capacity"], &log["window"]],
        [&json!(3), &json!(10), &json!(10800.0)]
    );
    assert!(log["oldest_record_age"].as_f64().unwrap() < log["age"].as_f64().unwrap());
    let text = run(&redis.url(), &["status"]).await.out;
    assert!(text.contains("3 of 10 (30%)"), "{text}");

    caches[1].shutdown().await;
    let status = ask(&redis.url(), &["status"]).await;
    assert_eq!(status["processes"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn it_starts_no_log() {
    let redis = RedisServer::start().await;
    let status = ask(&redis.url(), &["status"]).await;
    assert_eq!(
        status,
        json!({ "namespace": "default", "log": null, "processes": [] })
    );
    assert_eq!(keys(&redis, "*").await, [""; 0]);
}
