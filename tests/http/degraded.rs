//! An origin that is slow, or fails in ways that cannot be handed to the waiters.

use tokio::time::Instant;

use crate::harness::{Step::*, *};

const STALE: &str = "200 #1 hit; detail=stale";

fn failures() -> Vec<Reply> {
    let heads = [
        "error",
        "panic",
        "408",
        "429",
        "503 | cache-control: no-store",
        "500 | set-cookie: a=b",
    ];
    let torn = reply("200").body([Number, Tear]);
    heads.into_iter().map(reply).chain([torn]).collect()
}

/// An app whose `/` holds `#1`, just expired.
async fn expired(settings: CacheBuilder, policy: Policy, then: Reply) -> App {
    let app = App::on(settings, policy.stale_if_error(TTL), [reply("200"), then]);
    app.ask("/").await;
    sleep(TTL).await;
    app
}

#[tokio::test(start_paused = true)]
async fn waiters_take_turns_and_are_shed_a_queue_wait_after_the_second_failure() {
    for (row, failure) in failures().into_iter().enumerate() {
        let (app, began) = (App::new(MUTEX, [failure.after(ms(300))]), Instant::now());
        let herd = app.herd(500, "/").await;
        assert!(
            herd.contains("494 × 503 detail=overloaded"),
            "row {row}: {herd}"
        );
        assert_eq!((app.origin.calls(), app.origin.peak()), (6, 1), "row {row}");
        assert_eq!(began.elapsed(), ms(1800), "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_success_after_failures_serves_all_and_is_stored() {
    for failure in failures() {
        let app = App::new(MUTEX, [vec![failure; 4], vec![reply("200")]].concat());
        let endings = app.together(["/"; 50]).await;
        assert_eq!(endings[5..], ["200 #5 fwd=miss; collapsed"; 45]);
        assert_eq!(app.ask("/").await, "200 #5 hit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_stands_in_for_each_kind_of_failure() {
    for (row, failure) in failures().into_iter().enumerate() {
        let app = expired(Cache::builder(), MUTEX, failure).await;
        assert_eq!(
            app.herd(50, "/").await,
            format!("50 × {STALE}"),
            "row {row}"
        );
        assert_eq!(app.origin.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_url_that_always_redirects_is_as_fast_as_without_the_cache() {
    for head in ["303", "400", "403 | cache-control: no-store"] {
        let (app, began) = (App::new(MUTEX, [reply(head)]), Instant::now());
        app.herd(10, "/").await;
        assert_eq!(began.elapsed(), 3 * LATENCY);
        for _ in 0..100 {
            let began = Instant::now();
            app.herd(10, "/").await;
            assert_eq!(began.elapsed(), LATENCY, "{head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_marker_of_ordinary_answers_is_short_and_a_value_ends_it() {
    for (pause, calls) in [(secs(1), 12), (secs(2), 3)] {
        let app = App::new(MUTEX, [reply("400"), reply("400"), reply("200")]);
        app.ask("/").await;
        app.ask("/").await;
        sleep(pause).await;
        app.herd(10, "/").await;
        assert_eq!(app.origin.calls(), calls);
        assert_eq!(app.ask("/").await.cache_status(), "hit");
    }
}

#[tokio::test(start_paused = true)]
async fn ordinary_answers_and_slow_bodies_leave_a_value_that_may_still_be_served() {
    let slow = reply("200").body([Number, Pause(secs(40))]);
    for (then, took) in [(reply("403"), 3 * LATENCY), (slow, secs(42) + 2 * LATENCY)] {
        let (app, began) = (expired(Cache::builder(), MUTEX, then).await, Instant::now());
        app.herd(10, "/").await;
        assert_eq!((app.origin.calls(), began.elapsed()), (11, took));
        app.origin.switch_to([reply("500")]);
        assert_eq!(app.ask("/").await, STALE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_of_known_length_keeps_its_waiters() {
    let slow = reply("200 | content-length: 3").body([Number, Pause(secs(20)), Text("!")]);
    assert_eq!(
        App::new(MUTEX, [slow]).herd(10, "/").await,
        "9 × 200 #1! fwd=miss; collapsed, 1 × 200 #1! fwd=uri-miss"
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_of_unknown_length_is_stored_if_it_ends_in_time() {
    for local_capacity in [1 << 20, 0] {
        let slow = reply("200").body([Number, Pause(secs(20)), Text("!")]);
        let app = App::on(
            Cache::builder().local_capacity(local_capacity),
            MUTEX,
            [slow],
        );
        assert_eq!(
            app.together(["/"; 2]).await,
            [
                "200 #1! fwd=uri-miss",
                "200 #2! fwd=bypass; detail=streaming"
            ]
        );
        assert!(app.ask("/").await.to_string().starts_with("200 #1! hit"));
    }
}

#[tokio::test(start_paused = true)]
async fn stale_after_bounds_the_wait_of_those_with_a_stale_value_and_the_fill_goes_on() {
    let in_head = reply("200").after(secs(1));
    let in_body = reply("200").body([Number, Pause(ms(900))]);
    for slow in [in_head, in_body] {
        for (wait, local_capacity) in [(ms(200), 1 << 20), (ms(200), 0), (ms(0), 1 << 20)] {
            let settings = Cache::builder().local_capacity(local_capacity);
            let app = expired(settings, MUTEX.stale_after(wait), slow.clone()).await;
            let began = Instant::now();
            assert_eq!(app.herd(20, "/").await, format!("20 × {STALE}"));
            assert_eq!(began.elapsed(), wait);
            sleep(ms(1001)).await;
            assert!(app.ask("/").await.to_string().starts_with("200 #2 hit"));
            assert_eq!(app.origin.calls(), 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stale_after_gives_nothing_cold_or_invalidated() {
    let slow = reply("200").after(secs(1));
    let app = expired(Cache::builder(), MUTEX.stale_after(ms(10)), slow).await;
    app.cache.invalidate_path("/").await.unwrap();
    for (path, body) in [("/", b"#2"), ("/cold", b"#3")] {
        let (leader, waiter) = app.both(path, path).await;
        assert_eq!([leader.body, waiter.body], [body, body]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_may_have_a_fill_timeout_of_its_own() {
    let (policy, hung) = (MUTEX.fill_timeout(secs(2)), reply("200").after(secs(20)));
    let app = App::new(policy, [hung.clone(), reply("200")]);
    let (_, waiter) = app.both("/", "/").await;
    assert_eq!(
        (waiter.took, &waiter.body[..]),
        (secs(2) + LATENCY, &b"#2"[..])
    );

    let (app, began) = (
        expired(Cache::builder(), policy, hung).await,
        Instant::now(),
    );
    assert_eq!(app.herd(3, "/").await, format!("3 × {STALE}"));
    assert_eq!(began.elapsed(), secs(2));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn stale_after_does_not_take_the_new_value_for_a_stale_one() {
    let policy = Policy::mutex(secs(3600))
        .stale_if_error(TTL)
        .stale_after(ms(0));
    let app = App::new(policy, [reply("200").after(ms(10))]);
    for key in 0..10 {
        let herd = app.herd(500, &format!("/{key}")).await;
        assert!(!herd.contains("stale"), "{herd}");
    }
    assert_eq!(app.origin.calls(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_no_failure_under_a_short_fill_timeout() {
    let stream = reply("200").body([Number, Pause(secs(40))]);
    let app = App::new(MUTEX.fill_timeout(secs(2)), [stream]);
    let herd = app.herd(10, "/").await;
    assert!(!herd.contains("503"), "{herd}");
    assert_eq!(
        (app.origin.calls(), app.cache.stats().failed_fills),
        (10, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_that_go_side_by_side_keep_their_stale_value() {
    let app = expired(Cache::builder(), MUTEX, reply("403")).await;
    app.origin
        .switch_to([reply("403"), reply("403"), reply("500")]);
    assert_eq!(app.together(["/"; 10]).await[2..], [STALE; 8]);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_its_callers_alone_leaves_the_stale_value() {
    for head in ["403", "500"] {
        let own_error = reply(head).directive(Directive::new().skip());
        let app = expired(Cache::builder(), MUTEX, own_error).await;
        assert!(app.ask("/").await.to_string().starts_with(head));
        app.origin.switch_to([reply("500")]);
        assert_eq!(app.ask("/").await, STALE);
    }
}
