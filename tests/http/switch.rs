//! Turning the cache off and on in a running process.

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn while_off_every_request_goes_to_the_origin_past_the_cap() {
    let app = App::on(Cache::builder().max_origin_calls(1), MUTEX, [reply("200")]);
    app.ask("/").await;
    app.cache.set_enabled(false);
    for ending in app.together(["/", "/", "HEAD /", "/new"]).await {
        assert!(ending.ends_with("fwd=bypass; detail=disabled"), "{ending}");
    }
    assert_eq!(app.origin.peak(), 4);
    app.cache.set_enabled(true);
    assert_eq!(
        app.together(["/", "/new"]).await,
        ["200 #1 hit", "200 #6 fwd=uri-miss"]
    );
}

#[tokio::test(start_paused = true)]
async fn invalidations_go_on_while_it_is_off() {
    let app = App::new(MUTEX, [reply("200")]);
    let paths = ["/written", "/named"];
    app.together(paths).await;
    app.cache.set_enabled(false);
    app.ask("PUT /written").await;
    app.cache.invalidate_path("/named").await.unwrap();
    app.cache.set_enabled(true);
    for ending in app.together(paths).await {
        assert!(ending.ends_with("detail=invalidated"), "{ending}");
    }
}

#[tokio::test(start_paused = true)]
async fn turning_it_off_strands_no_waiter() {
    let app = App::new(MUTEX, [reply("200")]);
    let (leader, waiter) = (app.begin("/"), app.begin("/"));
    sleep(LATENCY / 2).await;
    app.cache.set_enabled(false);
    assert_eq!(ending(leader).await, "200 #1 fwd=uri-miss");
    assert_eq!(ending(waiter).await, "200 #1 fwd=miss; collapsed");
}

#[tokio::test(start_paused = true)]
async fn a_cache_serves_again_after_shutdown() {
    let app = App::new(MUTEX, [reply("200")]);
    app.ask("/").await;
    app.cache.shutdown().await;
    assert!(app.shares("/", "/").await);
    app.ask("PUT /").await;
    assert_eq!(
        app.ask("/").await.cache_status(),
        "fwd=miss; detail=invalidated"
    );
}
