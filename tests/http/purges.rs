//! Purges of whole sections, and soft ones.

use tower_cache_aside::Invalidation;

use crate::harness::*;

fn soft() -> Invalidation {
    Invalidation::new().tag("shops").soft()
}

async fn purged_softly(policy: Policy, script: impl Into<Vec<Reply>>) -> App {
    let app = App::new(policy, script);
    app.ask("/").await;
    app.cache.invalidate(soft()).await.unwrap();
    app
}

fn shops() -> Reply {
    reply("200 | cache-tag: shops | etag: \"1\"")
}

#[tokio::test(start_paused = true)]
async fn a_prefix_reaches_its_section_and_no_neighbour() {
    let app = App::new(MUTEX, [reply("200")]);
    let section = ["/teas", "/teas/", "/teas/7?page=2", "/teas/green/7"];
    for what in [
        Invalidation::new().prefix("/teas"),
        Invalidation::new().path("https://shop.example//teas/*"),
    ] {
        for path in section.iter().chain(&["/", "/teaspoons", "/shop/teas/7"]) {
            let before = app.ask(path).await.body;
            app.cache.invalidate(what.clone()).await.unwrap();
            let is_new = app.ask(path).await.body != before;
            assert_eq!(is_new, section.contains(path), "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_clients_write_to_a_star_purges_no_section() {
    let app = App::new(MUTEX, [reply("200")]);
    app.ask("/teas/7").await;
    app.ask("POST /teas/*").await;
    assert_eq!(app.ask("/teas/7").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn under_logical_expiry_a_soft_purge_makes_nobody_wait() {
    let app = purged_softly(LOGICAL, [shops()]).await;
    for _ in 0..2 {
        assert_eq!(app.herd(10, "/").await, "10 × 200 #1 hit; detail=stale");
        sleep(LATENCY / 4).await;
    }
    sleep(LATENCY).await;
    assert_eq!(app.ask("/").await, "200 #2 hit");
    assert_eq!(app.origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_stale_limit_counts_from_the_soft_purge() {
    for (wait, answer) in [(4, "200 #1 hit; detail=stale"), (6, "200 #2 fwd=stale")] {
        let app = App::new(LOGICAL.stale_for(secs(5)), [shops()]);
        app.ask("/").await;
        sleep(secs(20)).await;
        app.cache.invalidate(soft()).await.unwrap();
        sleep(secs(wait)).await;
        assert_eq!(app.ask("/").await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_mutex_the_old_value_only_stands_in_for_a_failure() {
    let policy = MUTEX.stale_if_error(TTL);
    let app = purged_softly(policy, [shops(), reply("500"), shops()]).await;
    assert_eq!(app.ask("/").await.body, b"#1");
    assert_eq!(app.ask("/").await, "200 #3 fwd=stale");
}

#[tokio::test(start_paused = true)]
async fn a_softly_purged_entry_may_be_renewed_by_the_origin() {
    let app = purged_softly(MUTEX.revalidate_for(TTL), [shops(), reply("304")]).await;
    assert_eq!(app.ask("/").await.body, b"#1");
    assert_eq!(app.origin.last_headers()["if-none-match"], "\"1\"");
    assert_eq!(app.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_soft_purge_undoes_no_hard_one() {
    let app = purged_softly(LOGICAL, [shops()]).await;
    app.cache.invalidate_tag("shops").await.unwrap();
    app.cache.invalidate(soft()).await.unwrap();
    assert_eq!(app.ask("/").await, "200 #2 fwd=miss; detail=invalidated");
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_began_before_a_soft_purge_is_stale_at_once() {
    let app = App::new(LOGICAL, [shops()]);
    let first = app.begin("/");
    sleep(LATENCY / 2).await;
    app.cache.invalidate(soft()).await.unwrap();
    first.await.unwrap().unwrap();
    assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
}

#[tokio::test(start_paused = true)]
async fn a_softly_purged_entry_is_shown_with_no_time_left() {
    let app = App::build(
        Cache::builder(),
        LOGICAL,
        |it| it.explain(|_| true),
        [shops()],
    );
    app.ask("/").await;
    app.cache.invalidate(soft()).await.unwrap();
    assert!(app.ask("/").await.cache_status().contains("ttl=0"));
}
