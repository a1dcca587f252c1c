//! One fill for a herd, and what its waiters get however it ends.

use tokio::time::Instant;

use crate::harness::{Step::*, *};

fn failures() -> [(Reply, &'static str); 4] {
    let pause = Pause(ms(10));
    [
        (reply("error"), "error"),
        (reply("panic"), "panic"),
        (
            reply("200").body([Number, pause, Tear]),
            "200 #1 [torn] fwd=uri-miss",
        ),
        (
            reply("200").body([Number, pause, Panic]),
            "200 #1 [torn] fwd=uri-miss",
        ),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_herd_makes_one_origin_call_and_waits_no_longer_than_it() {
    for (policy, local_capacity) in [(MUTEX, 1 << 20), (LOGICAL, 1 << 20), (MUTEX, 0)] {
        let settings = Cache::builder().local_capacity(local_capacity);
        let (app, began) = (App::on(settings, policy, [reply("200")]), Instant::now());
        assert_eq!(
            app.herd(1000, "/").await,
            "999 × 200 #1 fwd=miss; collapsed, 1 × 200 #1 fwd=uri-miss"
        );
        assert_eq!((app.origin.calls(), began.elapsed()), (1, LATENCY));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn herds_on_many_threads_make_one_origin_call_a_key() {
    let app = App::new(Policy::mutex(secs(3600)), [reply("200").after(ms(0))]);
    let paths = (0..2000).map(|n| format!("/{}", n / 40));
    let endings = app.together(paths).await;
    for herd in endings.chunks(40) {
        let bodies: Vec<_> = herd.iter().map(|it| it.split(' ').nth(1)).collect();
        assert_eq!(bodies, [bodies[0]; 40]);
    }
    assert_eq!(app.origin.calls(), 50);
}

#[tokio::test(start_paused = true)]
async fn values_and_absence_are_shared_and_stored() {
    for status in ["200", "203", "204", "301", "308", "404", "410"] {
        let app = App::new(MUTEX, [reply(status)]);
        assert_eq!(
            app.herd(10, "/").await,
            format!("9 × {status} #1 fwd=miss; collapsed, 1 × {status} #1 fwd=uri-miss")
        );
        assert_eq!(app.ask("/").await, format!("{status} #1 hit"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_waiters_for_what_cannot_be_shared_go_side_by_side() {
    for (head, reason) in [
        ("200 | set-cookie: session=1", "set-cookie"),
        ("404 | set-cookie: session=1", "set-cookie"),
        ("200 | cache-control: private", "private"),
        ("200 | cache-control: no-store", "no-store"),
        ("200 | cache-control: no-cache", "no-cache"),
        ("200 | cache-control: max-age=0", "no-lifetime"),
        ("200 | vary: *", "vary"),
        ("200 | content-type: text/event-stream", "streaming"),
    ] {
        let (app, began) = (App::new(MUTEX, [reply(head)]), Instant::now());
        let status = &head[..3];
        assert_eq!(
            app.together(["/"; 3]).await,
            [
                format!("{status} #1 fwd=uri-miss; detail={reason}"),
                format!("{status} #2 fwd=bypass; detail={reason}"),
                format!("{status} #3 fwd=bypass; detail={reason}"),
            ]
        );
        assert_eq!(began.elapsed(), 2 * LATENCY, "{head}");
        app.herd(10, "/").await;
        assert_eq!((app.origin.calls(), app.origin.peak()), (13, 10), "{head}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_marker_ends_with_its_ttl() {
    let settings = Cache::builder().pass_ttl(secs(5));
    let app = App::on(settings, MUTEX, [reply("200 | cache-control: private")]);
    app.ask("/").await;
    sleep(secs(4)).await;
    assert_eq!(app.ask("/").await, "200 #2 fwd=bypass; detail=private");
    sleep(secs(1)).await;
    app.origin.switch_to([reply("200")]);
    app.herd(10, "/").await;
    assert_eq!(app.origin.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_value_replaces_a_pass_marker() {
    for (local_capacity, hit) in [(1 << 20, "hit"), (0, "hit; detail=shared")] {
        let settings = Cache::builder().local_capacity(local_capacity);
        let script = [reply("200 | set-cookie: a=b"), reply("200")];
        let app = App::on(settings, MUTEX, script);
        app.ask("/").await;
        app.ask("/").await;
        assert_eq!(app.ask("/").await, format!("200 #2 {hit}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_error_is_shared_with_its_waiters_and_not_stored() {
    for status in ["500", "502", "503", "504"] {
        let app = App::new(MUTEX, [reply(status), reply("200")]);
        assert_eq!(
            app.herd(10, "/").await,
            format!(
                "9 × {status} #1 fwd=miss; collapsed, 1 × {status} #1 fwd=uri-miss; detail=status"
            )
        );
        assert_eq!(app.ask("/").await, "200 #2 fwd=uri-miss");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_may_be_particular_is_not_shared_and_one_leaves_no_marker() {
    let statuses = [
        "201", "202", "206", "302", "303", "304", "307", "400", "401", "403", "405", "429",
    ];
    let private = ["500 | set-cookie: a=b", "401 | cache-control: no-store"];
    for head in statuses.into_iter().chain(private) {
        let app = App::new(MUTEX, [reply(head), reply("200")]);
        let endings = app.together(["/"; 3]).await;
        assert!(endings[0].starts_with(&format!("{} #1", &head[..3])));
        assert_eq!(
            endings[1..],
            ["200 #2 fwd=uri-miss", "200 #2 fwd=miss; collapsed"],
            "{head}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_a_panic_or_a_torn_body_reaches_the_leader_alone() {
    for (failure, leader) in failures() {
        let app = App::new(MUTEX, [failure, reply("200")]);
        assert_eq!(
            app.together(["/"; 3]).await,
            [leader, "200 #2 fwd=uri-miss", "200 #2 fwd=miss; collapsed"]
        );
        assert_eq!(app.cache.stats().failed_fills, 1, "{leader}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_hangs_up_strands_nobody() {
    // Before the head, and in the middle of the body.
    for patience in [ms(50), ms(150)] {
        let slow = reply("200").body([Number, Pause(LATENCY), Text("!")]);
        let app = App::new(MUTEX, [slow]);
        let (leader, waiter) = (app.begin("/"), app.begin("/"));
        sleep(patience).await;
        leader.abort();
        assert_eq!(ending(waiter).await, "200 #1! fwd=miss; collapsed");
        assert_eq!(app.ask("/").await, "200 #1! hit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_is_stored_though_all_its_callers_hung_up() {
    let app = App::new(MUTEX, [reply("200")]);
    let callers = [app.begin("/"), app.begin("/")];
    sleep(LATENCY / 2).await;
    callers.iter().for_each(|caller| caller.abort());
    sleep(LATENCY).await;
    assert_eq!(app.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_fill_past_its_timeout_goes_on_for_its_own_caller_only() {
    let settings = Cache::builder().fill_timeout(secs(5));
    let app = App::on(settings, MUTEX, [reply("200").after(secs(9)), reply("200")]);
    let (leader, waiter) = (app.begin("/"), app.begin("/"));
    let waiter = waiter.await.unwrap().unwrap();
    assert_eq!(waiter, "200 #2 fwd=uri-miss");
    assert_eq!(waiter.took, secs(5) + LATENCY);
    assert_eq!(ending(leader).await, "200 #1 fwd=uri-miss");
    assert_eq!(app.ask("/").await, "200 #2 hit");
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_nobody_wants_is_dropped_at_its_timeout() {
    let settings = Cache::builder().fill_timeout(secs(5));
    let app = App::on(settings, MUTEX, [reply("200").after(secs(9))]);
    let leader = app.begin("/");
    sleep(secs(1)).await;
    leader.abort();
    sleep(secs(20)).await;
    assert_eq!((app.origin.calls(), app.origin.ended()), (1, 0));
    assert_eq!(app.cache.stats().failed_fills, 1);
}

#[tokio::test(start_paused = true)]
async fn a_fill_slower_than_its_lease_is_still_the_only_one() {
    let app = App::new(MUTEX, [reply("200").after(secs(20))]);
    let leader = app.begin("/");
    sleep(secs(10)).await;
    assert_eq!(app.ask("/").await, "200 #1 fwd=miss; collapsed");
    assert_eq!(ending(leader).await, "200 #1 fwd=uri-miss");
    assert_eq!(app.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_lone_fill_past_its_timeout_is_not_stored_and_holds_up_no_latecomer() {
    let slow = reply("200").after(secs(10));
    let script = [slow.clone(), slow, reply("200")];
    let app = App::new(MUTEX.fill_timeout(secs(2)), script);
    assert_eq!(app.ask("/").await, "200 #1 fwd=uri-miss");

    let second = app.begin("/");
    sleep(secs(5)).await;
    let came = Instant::now();
    assert_eq!(app.ask("/").await, "200 #3 fwd=uri-miss");
    assert_eq!(came.elapsed(), LATENCY);
    assert_eq!(ending(second).await, "200 #2 fwd=uri-miss");
    assert_eq!(app.ask("/").await, "200 #3 hit");
}
