//! `cache-aside inspect`.

use serde_json::json;
use tower_cache_aside::{CacheLayer, Values};

use crate::{
    fleet::*,
    shell::*,
    site::{Site, page},
};

#[tokio::test]
async fn it_describes_an_entry_but_not_its_contents() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    let layer = CacheLayer::new(&cache, MUTEX.jitter(0.0).stale_for(HOUR));
    Site::showing("a secret").get(&layer, "/shops/7").await;
    let key = only(entries(&redis).await);
    let args = [
        "inspect", &key, "--path", "/shops/7", "--tag", "SHOPS", "--tag", "users",
    ];

    let entry = ask(&redis.url(), &args).await;
    assert_eq!(
        (&entry["kind"], &entry["valid"]),
        (&json!("value"), &json!(true))
    );
    assert_eq!(entry["bytes"], redis.query::<u64>(&["STRLEN", &key]).await);
    let until =
        |field: &str| (entry["age"].as_f64().unwrap() + entry[field].as_f64().unwrap()).round();
    assert_eq!((until("fresh_for"), until("kept_for")), (3600.0, 7200.0));
    let asked = json!([
        { "path": "/shops/7", "carried": true },
        { "tag": "SHOPS", "carried": true },
        { "tag": "users", "carried": false },
    ]);
    assert_eq!(entry["asked"], asked);
    let text = run(&redis.url(), &args).await.out;
    assert!(
        text.contains("lacks      tag users") && !text.contains("secret"),
        "{text}"
    );
}

#[tokio::test]
async fn it_says_why_an_entry_is_invalid() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    warm([&cache], "k").await;
    let key = only(entries(&redis).await);
    let cause = async || ask(&redis.url(), &["inspect", &key]).await["invalid_because"].take();
    cache.invalidate_key("another").await.unwrap();
    assert_eq!(cause().await, json!(null));
    cache.invalidate_key("k").await.unwrap();
    assert_eq!(cause().await, "invalidated");
    cache.clear().await.unwrap();
    assert_eq!(cause().await, "horizon");
    redis.run(&["DEL", LOG]).await;
    assert_eq!(cause().await, "log_lost");
}

#[tokio::test]
async fn it_tells_markers_garbage_and_nothing_apart() {
    let redis = RedisServer::start().await;
    let site = Site::showing("");
    site.answer(|_| page(&[("set-cookie", "a=b")], ""));
    site.get(&CacheLayer::new(&cache(redis.url()), MUTEX), "/")
        .await;
    let key = only(entries(&redis).await);
    let inspect = async || ask(&redis.url(), &["inspect", &key]).await;
    assert_eq!(inspect().await["reason"], "set-cookie");
    redis.run(&["SET", &key, "garbage"]).await;
    assert_eq!(inspect().await, json!({ "kind": "unreadable", "bytes": 7 }));
    redis.run(&["DEL", &key]).await;
    assert_eq!(inspect().await, json!({ "kind": "missing" }));
    assert_eq!(leases(&redis).await, [""; 0]);
}

#[tokio::test]
async fn it_knows_prefixes_kinds_tenants_and_soft_invalidations() {
    let redis = RedisServer::start().await;
    let view = cache(redis.url()).tenant("t1");
    Site::showing("")
        .get(&CacheLayer::new(&view, MUTEX), "/shops/7")
        .await;
    let page = only(entries(&redis).await);
    warm([&view], "shop:7").await;
    let row = only(
        entries(&redis)
            .await
            .into_iter()
            .filter(|it| *it != page)
            .collect(),
    );
    for (key, args, carried) in [
        (
            &page,
            &["--prefix", "/shops", "--prefix", "/sh"][..],
            &[true, false][..],
        ),
        (&page, &["--tenant", "t1", "--prefix", "/"], &[true, true]),
        (&page, &["--tenant", "t2", "--prefix", "/"], &[false, false]),
        (&row, &["--kind", "shop", "--kind", "user"], &[true, false]),
    ] {
        let entry = ask(&redis.url(), &[&["inspect", key], args].concat()).await;
        let answers = entry["asked"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(answers.map(|it| it["carried"] == true)),
            carried
        );
    }

    let state = async |purge: &[&str]| {
        ask(&redis.url(), &[&["purge"], purge].concat()).await;
        let entry = ask(&redis.url(), &["inspect", &row]).await;
        assert_eq!(entry["fresh_for"] == 0.0, entry["soft_invalidated"] == true);
        (entry["valid"] == true, entry["soft_invalidated"] == true)
    };
    assert_eq!(state(&["--tenant", "t2", "--all"]).await, (true, false));
    assert_eq!(
        state(&["--tenant", "t1", "--all", "--soft"]).await,
        (true, true)
    );
    assert_eq!(state(&["--kind", "shop"]).await, (false, false));
}

#[tokio::test]
async fn any_purge_would_reach_a_row_that_was_set_without_tags() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    let shops: Values<u64, u64> = cache.values("shop", MUTEX);
    // So that the process follows the log already.
    warm([&cache], "k").await;
    let others = entries(&redis).await;
    shops.set(7, 1).await.unwrap();
    let mut keys = entries(&redis).await;
    keys.retain(|key| !others.contains(key));
    let entry = ask(&redis.url(), &["inspect", &only(keys), "--tag", "any"]).await;
    assert_eq!(entry["asked"], json!([{ "tag": "any", "carried": true }]));
}
