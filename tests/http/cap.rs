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
async fn a_fill_that_nobody_waits_for_keeps_its_place_and_is_stored() {
    let app = capped(MUTEX, [reply("200").after(secs(20)), reply("200")]);
    let (slow, queued) = (app.begin("/slow"), app.begin("/"));
    sleep(ms(500)).await;
    slow.abort();
    assert_eq!(ending(queued).await, SHED);
    sleep(secs(20)).await;
    assert_eq!(app.ask("/slow").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_is_stopped_in_its_body_leaves_the_rest_to_its_caller() {
    let slow = reply("200 | content-length: 3").body([Number, Pause(secs(20)), Text("!")]);
    let app = App::on(Cache::builder().max_origin_calls(2), MUTEX, [slow]);
    let callers = [0, 1].map(|id| app.begin(&format!("/reports/{id}")));
    sleep(secs(2)).await;
    app.origin.switch_to([reply("200")]);
    assert_eq!(app.ask("/shops/1").await, "200 #3 fwd=uri-miss");
    for (caller, number) in callers.into_iter().zip(1..) {
        assert_eq!(ending(caller).await, format!("200 #{number}! fwd=uri-miss"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_route_gives_up_half_the_cap_and_first_the_fills_that_nobody_waits_for() {
    let in_head = reply("200").after(secs(20));
    let in_body = reply("200 | content-length: 3").body([Number, Pause(secs(20))]);
    for hung in [in_head, in_body] {
        let app = App::on(Cache::builder().max_origin_calls(4), MUTEX, [hung]);
        let callers = [0, 1, 2, 3].map(|id| app.begin(&format!("/reports/{id}")));
        sleep(secs(1)).await;
        callers[..2].iter().for_each(|caller| caller.abort());
        sleep(ms(1)).await;
        assert_eq!(app.ask("/reports/4").await, SHED);

        app.origin.switch_to([reply("200").after(ms(600))]);
        let shops = app.together((0..4).map(|id| format!("/shops/{id}"))).await;
        assert!(shops.iter().all(|it| it.starts_with("200")), "{shops:?}");
        assert!(!callers[2..].iter().any(|caller| caller.is_finished()));
        // It does not take the places back.
        assert_eq!(app.ask("/reports/5").await, SHED);
        let stats = app.cache.stats();
        assert_eq!(
            (stats.routes["/reports"].running, stats.shed_reasons["cap"]),
            (2, 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_caller_of_a_fill_that_has_to_give_up_its_place_is_shed() {
    let app = App::on(
        Cache::builder().max_origin_calls(2),
        MUTEX,
        [reply("200").after(secs(20))],
    );
    let older = app.begin("/reports/1");
    sleep(ms(1)).await;
    let newer = app.begin("/reports/2");
    sleep(secs(1)).await;
    app.origin.switch_to([reply("200")]);
    assert_eq!(app.ask("/shops/1").await.took, LATENCY);
    assert_eq!(ending(newer).await, SHED);
    assert_eq!(ending(older).await, "200 #1 fwd=uri-miss");
    assert_eq!(app.cache.stats().shed_reasons, [("stuck", 1)].into());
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

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_invalidated_while_its_request_queues_is_fetched_whole() {
    let tagged = reply("200 | etag: W/\"page\"");
    let app = capped(MUTEX.revalidate_for(secs(600)), [tagged.clone()]);
    app.ask("/").await;
    sleep(TTL).await;
    app.origin.switch_to([reply("200").after(ms(600)), tagged]);
    let (_slow, queued) = (app.begin("/slow"), app.begin("/"));
    sleep(ms(100)).await;
    app.cache.invalidate_path("/").await.unwrap();
    assert_eq!(ending(queued).await, "200 #3 fwd=miss; detail=invalidated");
    assert!(!app.origin.last_headers().contains_key("if-none-match"));
}
