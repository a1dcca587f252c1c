//! `cache-aside purge`, against a running fleet.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tower_cache_aside::{Cache, CacheLayer, Invalidation};

use crate::{fleet::*, shell::*, site::Site};

#[tokio::test]
async fn no_process_serves_what_was_purged() {
    let redis = RedisServer::start().await;
    let caches: [Cache; 3] = fleet(settings(redis.url()).namespace("shop"));
    let (layers, site) = (
        caches.each_ref().map(|it| CacheLayer::new(it, MUTEX)),
        Site::showing("old"),
    );
    let all_show = async |path, text| {
        for layer in &layers {
            assert_eq!(site.get(layer, path).await, text, "{path}");
        }
    };
    for (path, what) in [
        ("/a", &["--path", "https://shop.example/a?x=1"][..]),
        ("/b", &["--tag", "other", "--tag", "Shops"]),
        ("/c", &["--all"]),
        ("/teas/7", &["--prefix", "/teas"]),
        ("/cups/7", &["--path", "/cups/*", "--soft"]),
    ] {
        site.show("old");
        all_show(path, "old").await;
        site.show("new");
        all_show(path, "old").await;
        let ran = run(
            &redis.url(),
            &[&["purge", "--namespace", "shop"], what].concat(),
        )
        .await;
        assert_eq!(ran.code, 0, "{ran:?}");
        all_show(path, "new").await;
    }
    warm(&caches, "shop:7").await;
    let mut by_environment =
        command(&["--namespace", "shop", "--json", "purge", "--key", "shop:7"]);
    let ran = feed(by_environment.env("REDIS_URL", redis.url()), b"").await;
    assert_eq!((ran.json(), &*ran.err), (json!({ "purged": 1 }), ""));
    assert_eq!(get(&caches[2], "shop:7", 9).await, 9);
}

#[tokio::test]
async fn it_waits_for_a_process_that_is_stuck() {
    let redis = RedisServer::start().await;
    let process = Process::start(quiet(&redis).await);
    assert_eq!(process.get("k", 1).await, 1);
    until_subscribed(&redis, 1).await;
    let pause = process.pause().await;
    let mut purge = command_on(&redis.url(), &["purge", "--key", "k"])
        .spawn()
        .unwrap();
    // The fleet's window is hours long, and the command's own default only a second.
    let lag = async || {
        ask(&redis.url(), &["status"]).await["processes"][0]["lag"]
            .as_f64()
            .unwrap()
    };
    eventually("the process lags by more than that", async || {
        lag().await > 1.5
    })
    .await;
    assert!(purge.try_wait().unwrap().is_none());
    drop(pause);
    assert!(ends(purge.wait()).await.unwrap().success());
    assert_eq!(process.get("k", 2).await, 2);
}

#[tokio::test]
async fn lines_are_purged_as_they_come() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    let (layer, site) = (CacheLayer::new(&cache, MUTEX), Site::showing("old"));
    let mut purge = command_on(&redis.url(), &["purge"]).spawn().unwrap();
    let mut input = purge.stdin.take().unwrap();
    let mut confirmations = BufReader::new(purge.stdout.take().unwrap()).lines();
    for (path, line) in [
        ("/a", "path /a\n"),
        ("/b", "\n /b\r\n"),
        ("/c", "TAG\tshops\n"),
        ("/d", "tag=shops\n"),
        ("/teas/7", "prefix /teas\n"),
    ] {
        site.show("old");
        assert_eq!(site.get(&layer, path).await, "old");
        site.show("new");
        input.write_all(line.as_bytes()).await.unwrap();
        assert_eq!(
            ends(confirmations.next_line()).await.unwrap().unwrap(),
            "purged 1"
        );
        assert_eq!(site.get(&layer, path).await, "new", "{line:?}");
    }
    drop(input);
    assert!(ends(purge.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_bad_line_is_named_and_holds_up_no_other() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    warm([&cache], "first").await;
    warm([&cache], "the last").await;
    let long = format!("key {}\n", "k".repeat(100_000));
    let input = [
        b"key first\nshops\ntag\n\xff\n",
        long.as_bytes(),
        b"/a\r/b\r\npath /a\t/b\n",
        b"key the last",
    ]
    .concat();
    let ran = feed(&mut command_on(&redis.url(), &["purge"]), &input).await;
    assert_eq!(ran.code, 1);
    for problem in [
        "line 2 does not start",
        "line 3 names no tag",
        "line 4 is not UTF-8",
        "line 5 is longer",
        "line 6 has the control character '\\r'",
        "line 7 has the control character '\\t'",
        "6 of the lines",
    ] {
        assert!(ran.err.contains(problem), "{ran:?}");
    }
    assert_eq!(
        (
            get(&cache, "first", 2).await,
            get(&cache, "the last", 2).await
        ),
        (2, 2)
    );
}

#[tokio::test]
async fn it_warns_of_a_namespace_that_nobody_uses() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    warm([&cache], "k").await;
    let ran = run(
        &redis.url(),
        &["purge", "--tag", "t", "--namespace", "defualt"],
    )
    .await;
    assert!(
        ran.code == 0
            && ran
                .err
                .contains("no process uses the namespace \"defualt\""),
        "{ran:?}"
    );
}

#[tokio::test]
async fn a_failure_has_an_exit_code_and_its_cause() {
    let redis = RedisServer::start().await;
    let entry = "0".repeat(48);
    for args in [
        &["purge", "--all"][..],
        &["status"],
        &["inspect", &entry],
        &["check"],
    ] {
        let ran = run(&redis.url_as("nobody", "hunter2"), args).await;
        assert!(
            ran.code == 1 && ran.err.contains("refused the user name"),
            "{ran:?}"
        );
        assert!(!format!("{ran:?}").contains("hunter2"));
    }
    for args in [
        &["purge", "--tag", " "][..],
        &["purge", "--all", "--tag", "t"],
        &["purge", "--all", "--soft"],
        &["purge", "--all", "--tenant", ""],
        &["inspect", "abc"],
    ] {
        assert_eq!(run(&redis.url(), args).await.code, 2, "{args:?}");
    }
    let ran = feed(&mut command(&["status"]), b"").await;
    assert!(ran.code == 2 && ran.err.contains("REDIS_URL"), "{ran:?}");

    redis.kill();
    let ran = run(&redis.url(), &["purge", "--tag", "t", "--json"]).await;
    assert_eq!((ran.code, &ran.json()["kind"]), (1, &json!("unreachable")));
}

async fn records(redis: &RedisServer) -> u64 {
    redis.query::<u64>(&["ZCARD", LOG]).await - 1
}

fn new_keys(count: usize) -> Invalidation {
    (0..count).fold(Invalidation::new(), |what, _| what.key(new_key()))
}

#[tokio::test]
async fn a_process_that_only_invalidates_keeps_to_the_fleets_capacity() {
    let redis = RedisServer::start().await;
    let [reader] = fleet(settings(redis.url()).log_capacity(100));
    warm([&reader], "k").await;
    for (own, total) in [(10, 60), (1000, 100)] {
        let [writer] = fleet(settings(redis.url()).log_capacity(own));
        writer.invalidate(new_keys(60)).await.unwrap();
        assert_eq!(records(&redis).await, total);
    }
}

#[tokio::test]
async fn it_does_not_shorten_the_log_of_a_fleet_that_records_no_capacity() {
    let redis = RedisServer::start().await;
    cache(redis.url()).invalidate(new_keys(60)).await.unwrap();
    let [writer] = fleet(settings(redis.url()).log_capacity(10));
    writer.invalidate(new_keys(5)).await.unwrap();
    assert_eq!(records(&redis).await, 60);
}

#[tokio::test]
async fn it_takes_the_fleets_window() {
    let redis = RedisServer::start().await;
    let [reader] = fleet(quiet(&redis).await);
    warm([&reader], "k").await;
    let settled = async || redis.query::<u64>(&["HGET", STATE, "settled"]).await;
    let before = settled().await;
    // By its own window, the fleet has been silent for so long that Redis must have been restored.
    let [writer] = fleet(settings(redis.url()).window(ms(10)).heartbeat(ms(3)));
    calls_at_rest(&reader).await;
    writer.invalidate_key("k").await.unwrap();
    assert_eq!(settled().await, before);
}
