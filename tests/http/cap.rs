//! The origin cap: a bounded queue, then a stale value, then a marked 503.

use std::sync::{Arc, OnceLock};

use axum::{Router, extract::Path, routing::get};
use tower_cache_aside::Overloaded;

use crate::harness::{Step::*, *};

const SHED: &str = "503 detail=overloaded";

fn capped(policy: Policy, script: impl Into<Vec<Reply>>) -> App {
    App::on(Cache::builder().max_origin_calls(1), policy, script)
}

/// Takes the one permit for 20 s.
async fn occupy(app: &App) {
    app.origin
        .switch_to([reply("200").after(secs(20)), reply("200")]);
    app.begin("/slow");
    sleep(ms(1)).await;
}

#[tokio::test(start_paused = true)]
async fn fills_over_the_cap_queue_and_their_waiters_take_no_permit() {
    let app = App::on(Cache::builder().max_origin_calls(3), MUTEX, [reply("200")]);
    let endings = app.together((0..200).map(|n| format!("/{}", n % 20))).await;
    assert!(endings.iter().all(|it| it.starts_with("200")));
    assert_eq!((app.origin.calls(), app.origin.peak()), (20, 3));
}

#[tokio::test(start_paused = true)]
async fn past_the_queue_wait_a_request_gets_a_marked_503_that_is_not_stored() {
    for queue_wait in [secs(0), secs(3)] {
        let settings = Cache::builder().max_origin_calls(1).queue_wait(queue_wait);
        let app = App::on(settings, MUTEX, [reply("200")]);
        occupy(&app).await;
        let (first, second) = app.both("/", "/").await;
        for answer in [first, second] {
            assert_eq!(answer, SHED);
            assert_eq!(answer.took, queue_wait);
            assert_eq!(answer.header("retry-after"), Some("1"));
            assert!(answer.head.extensions.get::<Overloaded>().is_some());
        }
        assert_eq!(app.cache.stats().shed, 2);
        sleep(secs(20)).await;
        assert_eq!(app.ask("/").await, "200 #2 fwd=uri-miss");
    }
}

#[tokio::test(start_paused = true)]
async fn the_origins_own_503_is_not_marked() {
    let app = capped(MUTEX, [reply("503")]);
    let (leader, waiter) = app.both("/", "/").await;
    for answer in [leader, waiter] {
        assert!(answer.head.extensions.get::<Overloaded>().is_none());
        assert_eq!(answer.header("retry-after"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_comes_before_shedding_if_the_policy_allows_one() {
    for (policy, expected) in [
        (MUTEX, SHED),
        (MUTEX.stale_if_error(TTL), "200 #1 hit; detail=stale"),
        (LOGICAL, "200 #1 hit; detail=stale"),
    ] {
        let app = capped(policy, [reply("200")]);
        app.ask("/").await;
        sleep(TTL).await;
        occupy(&app).await;
        assert_eq!(app.herd(3, "/").await, format!("3 × {expected}"));
        sleep(secs(5)).await;
        assert_eq!(app.origin.calls(), 2, "{policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hits_and_requests_that_pass_are_not_capped() {
    let app = capped(MUTEX, [reply("200"), reply("200 | set-cookie: a=b")]);
    app.ask("/").await;
    app.ask("/private").await;
    occupy(&app).await;
    assert_eq!(app.ask("/").await, "200 #1 hit");
    let passing = [
        "/private",
        "/a | cookie: a=b",
        "HEAD /a",
        "PUT /a",
        "OPTIONS /a",
    ];
    for ending in app.together(passing.repeat(2)).await {
        assert!(ending.starts_with("200"), "{ending}");
    }
    assert_eq!(app.origin.peak(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_nobody_waits_for_gives_way_at_a_full_cap() {
    let in_head = reply("200").after(secs(20));
    let in_body = reply("200 | content-length: 3").body([Number, Pause(secs(20))]);
    for hung in [in_head, in_body] {
        let script = [hung.clone(), hung.clone(), hung, reply("200")];
        let app = App::on(Cache::builder().max_origin_calls(3), MUTEX, script);
        let callers = ["/a", "/a", "/b", "/c"].map(|path| app.begin(path));
        sleep(secs(1)).await;
        assert_eq!(app.ask("/").await, SHED);
        // One still waits for `/a`.
        callers[0].abort();
        assert_eq!(app.ask("/").await, SHED);

        callers[2..].iter().for_each(|caller| caller.abort());
        sleep(ms(1)).await;
        let answer = app.ask("/").await;
        assert_eq!((answer.took, &answer.body[..]), (LATENCY, &b"#4"[..]));
        // Only one had to go.
        let _waiting = ["/b", "/c"].map(|path| app.begin(path));
        sleep(secs(1)).await;
        assert_eq!(app.origin.calls(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_gives_way_to_one_that_was_queueing_before_its_caller_left() {
    let app = capped(MUTEX, [reply("200").after(secs(20)), reply("200")]);
    let (hung, queued) = (app.begin("/hung"), app.begin("/"));
    sleep(ms(500)).await;
    hung.abort();
    assert_eq!(ending(queued).await, "200 #2 fwd=uri-miss");
}

#[tokio::test(start_paused = true)]
async fn a_permit_comes_back_however_its_fill_ends() {
    let endless = [Number, Pause(secs(3600))];
    for (row, first) in [
        reply("error"),
        reply("panic"),
        reply("500"),
        reply("200").body([Number, Tear]),
        reply("200").body(endless),
        reply("200 | content-type: text/event-stream").body(endless),
    ]
    .into_iter()
    .enumerate()
    {
        let app = capped(MUTEX, [first, reply("200")]);
        let _reading = app.begin("/first");
        sleep(secs(3)).await;
        let next = app.ask("/").await;
        assert_eq!(next, "200 #2 fwd=uri-miss", "row {row}");
        assert_eq!(next.took, LATENCY, "row {row}");
    }
}

/// `/3` asks its own app for `/2`, and so on down to `/0`.
fn recursive() -> Client {
    let own = Arc::new(OnceLock::<Client>::new());
    let handler = {
        let own = own.clone();
        async move |Path(depth): Path<u8>| {
            sleep(LATENCY).await;
            match depth.checked_sub(1) {
                Some(inner) => own.get().unwrap().ask(&format!("/{inner}")).await.body,
                None => b"leaf".to_vec(),
            }
        }
    };
    let cache = Cache::builder().max_origin_calls(1).build().unwrap();
    let router = Router::new().route("/{depth}", get(handler));
    let client = Client::new(router.layer(CacheLayer::new(&cache, MUTEX)));
    own.get_or_init(|| client).clone()
}

#[tokio::test(start_paused = true)]
async fn a_nested_fill_runs_on_its_parents_permit() {
    let client = recursive();
    let answer = client.ask("/3").await;
    assert_eq!(answer, "200 leaf fwd=uri-miss");
    assert_eq!(answer.took, 4 * LATENCY);
    assert_eq!(client.ask("/1").await, "200 leaf hit");
}

#[tokio::test(start_paused = true)]
async fn a_nested_fill_takes_over_a_flight_that_queues_for_its_parents_permit() {
    let client = recursive();
    let (parent, child) = client.both("/1", "/0").await;
    assert_eq!(parent, "200 leaf fwd=uri-miss");
    assert_eq!(child, "200 leaf fwd=miss; collapsed");
    assert_eq!(parent.took, 2 * LATENCY);
}
