//! Logical expiry and early refresh: values that are replaced in the background.

use std::time::Duration;

use tokio::time::{Instant, advance};

use crate::harness::{Step::*, *};

/// An app whose `/` holds `#1`, just expired.
async fn expired(policy: Policy, then: Reply) -> App {
    let app = App::new(policy, [reply("200"), then]);
    app.ask("/").await;
    sleep(TTL).await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_herd_gets_the_stale_value_at_once_and_starts_one_refresh() {
    for (local_capacity, hit) in [(1 << 20, "hit"), (0, "hit; detail=shared")] {
        let settings = Cache::builder().local_capacity(local_capacity);
        let app = App::on(settings, LOGICAL, [reply("200")]);
        app.ask("/").await;
        sleep(TTL).await;
        for _ in 0..2 {
            let began = Instant::now();
            assert_eq!(app.herd(100, "/").await, "100 × 200 #1 hit; detail=stale");
            assert_eq!(began.elapsed(), Duration::ZERO);
            sleep(LATENCY * 3 / 5).await;
        }
        assert_eq!(app.ask("/").await, format!("200 #2 {hit}"));
        assert_eq!((app.origin.calls(), app.cache.stats().refreshes), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_finds_the_pool_full_is_refreshed_by_a_later_request() {
    let app = App::on(Cache::builder().refresh_pool(2), LOGICAL, [reply("200")]);
    let paths = ["/a", "/b", "/c", "/d", "/e"];
    for path in paths {
        app.ask(path).await;
    }
    sleep(TTL).await;
    for stale in [5, 3, 1, 0] {
        let endings = app.together(paths).await;
        let count = endings.iter().filter(|it| it.ends_with("stale")).count();
        assert_eq!(count, stale, "{endings:?}");
        sleep(secs(1)).await;
    }
    assert_eq!((app.origin.calls(), app.origin.peak()), (10, 2));
}

#[tokio::test(start_paused = true)]
async fn failed_refreshes_keep_the_stale_value_and_back_off() {
    let torn = reply("200").body([Number, Tear]);
    let failures = ["500", "error", "panic", "429"].map(reply);
    for (row, failure) in failures.into_iter().chain([torn]).enumerate() {
        let app = expired(LOGICAL, failure).await;
        for _ in 0..1000 {
            assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale", "row {row}");
            sleep(ms(100)).await;
        }
        // Each gap is the failed call, the back-off, and at most one step of the loop.
        let times = app.origin.call_times();
        let gaps = times[1..].windows(2).map(|at| at[1] - at[0] - LATENCY);
        let halves: Vec<_> = gaps.map(|gap| gap.as_millis() / 500).collect();
        assert_eq!(halves, [1, 2, 4, 8, 16, 32, 60, 60], "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_succeeds_ends_the_back_off() {
    let app = expired(LOGICAL, reply("500")).await;
    for _ in 0..20 {
        app.ask("/").await;
        sleep(secs(1)).await;
    }
    app.origin.switch_to([reply("200"), reply("500")]);
    sleep(secs(30)).await;
    app.ask("/").await;
    sleep(TTL + secs(1)).await;
    let before = app.origin.calls();
    for _ in 0..2 {
        app.ask("/").await;
        sleep(ms(700)).await;
    }
    assert_eq!(app.origin.calls(), before + 2);
}

#[tokio::test(start_paused = true)]
async fn the_stale_limit_holds_though_the_origin_fails() {
    let app = expired(LOGICAL.stale_for(secs(10)), reply("500")).await;
    sleep(secs(9)).await;
    assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
    sleep(secs(1)).await;
    assert_eq!(app.ask("/").await, "500 #3 fwd=stale; detail=status");
}

#[tokio::test(start_paused = true)]
async fn past_the_stale_limit_a_request_waits_for_the_running_refresh() {
    let app = expired(LOGICAL.stale_for(secs(2)), reply("200").after(secs(5))).await;
    app.ask("/").await;
    sleep(secs(3)).await;
    assert_eq!(app.ask("/").await, "200 #2 fwd=miss; collapsed");
}

#[tokio::test(start_paused = true)]
async fn a_value_that_never_expires_is_served_years_later() {
    let app = expired(LOGICAL.never_expire(), reply("200")).await;
    advance(secs(2 * 365 * 24 * 3600)).await;
    assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
    sleep(secs(1)).await;
    assert_eq!(app.ask("/").await, "200 #2 hit");
}

#[tokio::test(start_paused = true)]
async fn absence_or_a_private_response_ends_a_stale_value() {
    for (policy, head, next) in [
        (LOGICAL, "404", "404 #2 hit"),
        (LOGICAL.null_ttl(secs(0)), "404", "404 #3 fwd="),
        (LOGICAL, "200 | set-cookie: a=b", "200 #3 fwd=bypass"),
    ] {
        let app = expired(policy, reply(head)).await;
        assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
        sleep(secs(1)).await;
        let answer = app.ask("/").await.to_string();
        assert!(answer.starts_with(next), "{head}: {answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_gives_its_place_in_the_pool_back() {
    let settings = Cache::builder().refresh_pool(1).fill_timeout(secs(5));
    let script = [reply("200"), reply("200").after(secs(3600)), reply("200")];
    let app = App::on(settings, LOGICAL, script);
    app.ask("/").await;
    for pause in [TTL, secs(6)] {
        sleep(pause).await;
        assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
    }
    sleep(secs(1)).await;
    assert_eq!(app.ask("/").await, "200 #3 hit");
}

#[tokio::test(start_paused = true)]
async fn with_early_refresh_a_hot_key_never_expires() {
    // In an entry's last second, each of 50 hits refreshes it with a chance of more than a half.
    for (beta, expires) in [(0.0, true), (20.0, false)] {
        let app = App::new(MUTEX.early_refresh(beta), [reply("200")]);
        app.ask("/").await;
        for _ in 0..7500 {
            app.ask("/").await;
            sleep(ms(20)).await;
        }
        let stats = app.cache.stats();
        assert_eq!((stats.misses > 1, stats.stale_hits), (expires, 0));
        assert!(matches!(app.origin.calls(), 3..10), "{stats:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn early_refresh_leaves_a_young_entry_alone() {
    let app = App::new(MUTEX.early_refresh(1.0), [reply("200")]);
    app.ask("/").await;
    sleep(TTL / 2).await;
    assert_eq!(app.herd(1000, "/").await, "1000 × 200 #1 hit");
    sleep(secs(1)).await;
    assert_eq!(app.origin.calls(), 1);
}

/// An app with 30 expired keys whose refreshes hang, and one more, `/well`.
async fn with_hung_refreshes(settings: CacheBuilder) -> App {
    let app = App::on(settings, LOGICAL, [reply("200")]);
    let sick = || (0..30).map(|number| format!("/sick/{number}"));
    for path in sick().chain(["/well".into()]) {
        app.ask(&path).await;
    }
    sleep(TTL).await;
    app.origin.switch_to([reply("200").after(secs(3600))]);
    for _ in 0..5 {
        app.together(sick()).await;
        sleep(ms(1100)).await;
    }
    app
}

#[tokio::test(start_paused = true)]
async fn refreshes_that_hang_leave_room_for_a_healthy_key() {
    for (cap, peak) in [(512, 31), (16, 8)] {
        let app = with_hung_refreshes(Cache::builder().max_origin_calls(cap)).await;
        app.origin.switch_to([reply("200")]);
        assert_eq!(app.ask("/well").await.cache_status(), "hit; detail=stale");
        sleep(secs(2)).await;
        assert_eq!(app.ask("/well").await.cache_status(), "hit", "cap {cap}");
        assert_eq!(app.origin.peak(), peak);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_may_take_the_whole_fill_timeout_for_its_body() {
    let slow = reply("200").body([Number, Pause(secs(20)), Text("!")]);
    let app = expired(LOGICAL, slow).await;
    for _ in 0..20 {
        assert_eq!(app.herd(5, "/").await, "5 × 200 #1 hit; detail=stale");
        sleep(secs(1)).await;
    }
    sleep(secs(1)).await;
    assert_eq!(app.ask("/").await, "200 #2! hit");
    assert_eq!(app.origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn no_endless_body_full_buffer_or_ordinary_answer_costs_a_stale_value() {
    for (row, then) in [
        reply("200").body([Number, Pause(secs(3600))]),
        reply("200").body([Filler(100_000)]),
        reply("303"),
    ]
    .into_iter()
    .enumerate()
    {
        let app = App::on(
            Cache::builder().fill_buffers(0),
            LOGICAL,
            [reply("200"), then],
        );
        app.ask("/").await;
        sleep(TTL).await;
        for _ in 0..100 {
            assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale", "row {row}");
            sleep(secs(1)).await;
        }
        assert!(app.origin.calls() > 3, "row {row}");
    }
}
