//! How long values and absence live, and when an expired value stands in for a failure.

use crate::harness::{Step::*, *};

fn failures() -> [Reply; 7] {
    [
        reply("503"),
        reply("500 | cache-control: no-store"),
        reply("error"),
        reply("panic"),
        reply("200").body([Number, Pause(ms(10)), Tear]),
        reply("200").body([Number, Pause(ms(10)), Panic]),
        reply("200").directive(Directive::new().failed()),
    ]
}

#[tokio::test(start_paused = true)]
async fn the_policy_says_how_long_an_entry_is_fresh_and_stale() {
    let short = Policy::mutex(secs(5)).jitter(0.0);
    for (policy, status, lifetime) in [
        (MUTEX, "200", (60, 0)),
        (MUTEX.stale_if_error(TTL), "200", (60, 0)),
        (MUTEX.stale_for(secs(7)), "200", (60, 7)),
        (LOGICAL, "200", (60, 600)),
        (LOGICAL.stale_for(secs(7)), "200", (60, 7)),
        (Policy::mutex(secs(0)), "200", (0, 0)),
        (MUTEX, "404", (30, 0)),
        (MUTEX, "410", (30, 0)),
        (short, "404", (5, 0)),
        (LOGICAL, "404", (30, 0)),
        (LOGICAL.never_expire().null_ttl(secs(3)), "404", (3, 0)),
        (MUTEX.null_ttl(secs(0)), "404", (0, 0)),
    ] {
        let app = App::new(policy, [reply(status)]);
        assert_eq!(app.lifetime().await, lifetime, "{status} under {policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_mutex_a_herd_at_an_expired_key_waits_for_one_fill() {
    for policy in [MUTEX, MUTEX.stale_if_error(TTL)] {
        let app = App::new(policy, [reply("200")]);
        app.ask("/").await;
        sleep(TTL).await;
        assert_eq!(
            app.herd(100, "/").await,
            "99 × 200 #2 fwd=miss; collapsed, 1 × 200 #2 fwd=stale"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn under_mutex_a_failure_brings_no_expired_value() {
    for failure in failures() {
        let app = App::new(MUTEX, [reply("200"), failure]);
        app.ask("/").await;
        sleep(TTL).await;
        let endings = app.herd(5, "/").await;
        assert!(!endings.contains("#1"), "{endings}");
    }
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_stands_in_for_every_failure_until_its_limit() {
    for (row, failure) in failures().into_iter().enumerate() {
        let app = App::new(MUTEX.stale_if_error(secs(10)), [reply("200"), failure]);
        app.ask("/").await;
        sleep(TTL + secs(9)).await;
        let endings = app.herd(5, "/").await;
        assert_eq!(endings, "5 × 200 #1 hit; detail=stale", "row {row}");
        assert_eq!(app.origin.calls(), 2, "row {row}");
        sleep(secs(1)).await;
        let endings = app.herd(5, "/").await;
        assert!(!endings.contains("#1"), "row {row}: {endings}");
    }
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_stands_in_for_nothing_but_a_failure() {
    for head in ["403", "404", "200 | cache-control: private"] {
        let app = App::new(MUTEX.stale_if_error(TTL), [reply("200"), reply(head)]);
        app.ask("/").await;
        sleep(TTL).await;
        let endings = app.herd(5, "/").await;
        assert!(!endings.contains("#1"), "{head}: {endings}");
    }
}

#[tokio::test(start_paused = true)]
async fn neither_absence_nor_an_invalidated_value_stands_in_for_a_failure() {
    let app = App::new(MUTEX.stale_if_error(TTL), [reply("404"), reply("500")]);
    app.ask("/").await;
    sleep(secs(31)).await;
    assert_eq!(app.ask("/").await.head.status, 500);

    let app = App::new(LOGICAL.stale_if_error(TTL), [reply("200"), reply("500")]);
    app.ask("/").await;
    sleep(TTL).await;
    app.cache.invalidate_path("/").await.unwrap();
    assert_eq!(app.ask("/").await.head.status, 500);
}

#[tokio::test(start_paused = true)]
async fn with_a_null_ttl_of_zero_absence_is_shared_by_its_waiters_only() {
    let app = App::new(MUTEX.null_ttl(secs(0)), [reply("404")]);
    for call in 1..=2 {
        app.herd(10, "/").await;
        assert_eq!(app.origin.calls(), call);
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_only_shortens_and_spreads_the_expiries() {
    // The chance that 400 draws all miss a half of the range is 2⁻⁴⁰⁰.
    let default = Policy::mutex(secs(100));
    for (policy, shortest) in [(default, 90), (default.jitter(0.5), 50)] {
        let app = App::new(policy, [reply("200")]);
        app.together((0..400).map(|n| format!("/{n}"))).await;
        let filled = tokio::time::Instant::now();
        let mut fresh = Vec::new();
        for age in [secs(shortest) - ms(1), secs(shortest + 100) / 2, secs(100)] {
            tokio::time::sleep_until(filled + age).await;
            let endings = app.together((0..400).map(|n| format!("HEAD /{n}"))).await;
            fresh.push(endings.iter().filter(|it| *it == "200 hit").count());
        }
        assert!(matches!(fresh[..], [400, 1..400, 0]), "{fresh:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mutex_layer_serves_nothing_stale_that_another_layer_stored() {
    use tower::Layer;
    let app = App::new(LOGICAL, [reply("200")]);
    let strict = Client::new(CacheLayer::new(&app.cache, MUTEX).layer(app.origin.clone()));
    app.ask("/").await;
    assert_eq!(strict.ask("/").await, "200 #1 hit");
    sleep(TTL).await;
    assert_eq!(strict.ask("/").await, "200 #2 fwd=stale");
}
