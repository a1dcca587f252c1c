//! Bodies stream to the leader, and are stored only if they are whole, small and quick.

use axum::body::Body;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::harness::{Step::*, *};

const KIB: usize = 1024;

/// What a body of `count` fillers holds.
fn filler(count: u8, len: usize) -> Vec<u8> {
    (0..count).flat_map(|at| vec![at; len]).collect()
}

async fn open(app: &App, text: &str) -> Body {
    app.open(request(text)).await.unwrap().into_body()
}

#[tokio::test(start_paused = true)]
async fn the_leader_gets_each_frame_as_it_comes() {
    let steps = [
        Text("a"),
        Pause(ms(500)),
        Text("b"),
        Pause(ms(500)),
        Text("c"),
    ];
    for head in ["200", "200 | content-length: 3", "500"] {
        let (app, began) = (App::new(MUTEX, [reply(head).body(steps)]), Instant::now());
        let (mut body, mut frames) = (open(&app, "/").await, Vec::new());
        while let Some(frame) = body.frame().await {
            frames.push((frame.unwrap().into_data().unwrap(), began.elapsed()));
        }
        let expected = [("a", 100), ("b", 600), ("c", 1100)];
        assert_eq!(
            frames,
            expected.map(|(it, at)| (it.into(), ms(at))),
            "{head}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_leader_gets_its_last_byte_once_the_entry_is_stored() {
    let late_end = reply("200 | content-length: 2").body([Number, Pause(ms(500))]);
    let app = App::new(MUTEX, [late_end]);
    let frame = open(&app, "/").await.frame().await.unwrap().unwrap();
    assert_eq!(frame.into_data().unwrap(), "#1");
    assert_eq!(app.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_does_not_read_holds_up_no_waiter() {
    let steps = [Filler(100 * KIB), Pause(ms(100)), Filler(100 * KIB)];
    let app = App::new(MUTEX, [reply("200").body(steps)]);
    let unread = open(&app, "/").await;
    let waiter = app.ask("/").await;
    assert_eq!(waiter, "200 [204800 bytes] fwd=miss; collapsed");
    assert_eq!(waiter.took, ms(100));
    assert_eq!(unread.collect().await.unwrap().to_bytes(), waiter.body);
}

#[tokio::test(start_paused = true)]
async fn a_known_length_stays_known() {
    let app = App::new(MUTEX, [reply("200")]);
    for text in ["/", "/", "/ | cookie: a=b"] {
        assert_eq!(open(&app, text).await.size_hint().exact(), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_past_max_body_arrives_whole_and_is_not_stored() {
    for (max_body, head, second) in [
        (1000, "200", "hit"),
        (1000, "200 | content-length: 1000", "hit"),
        (999, "200", "fwd=bypass; detail=too-big"),
        (
            999,
            "200 | content-length: 1000",
            "fwd=bypass; detail=too-big",
        ),
        (250, "200", "fwd=bypass; detail=too-big"),
        (1, "200", "fwd=bypass; detail=too-big"),
    ] {
        let mut steps = vec![Filler(100); 10];
        steps.push(Trailers("x-sum: 45"));
        let settings = Cache::builder().max_body(max_body);
        let app = App::on(settings, MUTEX, [reply(head).body(steps)]);
        let answers = [app.ask("/").await, app.ask("/").await];
        assert_eq!(answers[1].cache_status(), second, "{max_body}, {head}");
        for answer in answers {
            assert!(answer.body == filler(10, 100), "{max_body}, {head}");
            assert_eq!(answer.trailer("x-sum"), Some("45"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_not_stored_is_read_at_the_clients_pace() {
    for (head, read_ahead) in [
        ("200", 11 * KIB),
        ("200 | content-length: 204800", 0),
        ("200 | cache-control: no-store", 0),
        ("200 | content-type: text/event-stream", 0),
        ("403", 0),
    ] {
        let settings = Cache::builder().max_body(10 * KIB);
        let app = App::on(settings, MUTEX, [reply(head).body([Filler(KIB); 200])]);
        let (mut body, mut taken) = (open(&app, "/").await, 0);
        sleep(secs(60)).await;
        assert_eq!(app.origin.produced(), read_ahead, "{head}");
        while taken < 50 * KIB {
            let frame = body.frame().await.unwrap().unwrap();
            taken += frame.into_data().unwrap().len();
        }
        sleep(secs(60)).await;
        drop(body);
        sleep(secs(60)).await;
        assert_eq!(app.origin.produced(), taken, "{head}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_frees_its_waiters_at_the_body_timeout() {
    let slow = reply("200").body([Number, Pause(secs(60)), Text("!")]);
    let app = App::new(MUTEX, [slow, reply("200 | cache-control: no-store")]);
    let (leader, waiter) = (app.begin("/"), app.begin("/"));
    let waiter = waiter.await.unwrap().unwrap();
    assert_eq!(waiter.took, LATENCY + secs(2) + LATENCY);
    assert_eq!(ending(leader).await, "200 #1! fwd=uri-miss");
    assert_ne!(app.ask("/").await.cache_status(), "hit");
}

#[tokio::test(start_paused = true)]
async fn an_endless_type_passes_at_its_head() {
    for kind in [
        "text/event-stream",
        "Text/Event-Stream ; charset=utf-8",
        "multipart/x-mixed-replace;boundary=frame",
    ] {
        let endless = reply(&format!("200 | content-type: {kind}")).body([Pause(secs(3600))]);
        let (app, began) = (App::new(MUTEX, [endless]), Instant::now());
        let _streams = tokio::join!(open(&app, "/"), open(&app, "/"), open(&app, "/"));
        assert_eq!((app.origin.calls(), began.elapsed()), (3, 2 * LATENCY));
    }
}

#[tokio::test(start_paused = true)]
async fn fills_share_one_budget_of_buffers() {
    let big = reply("200").body([Filler(10 * KIB); 10]);
    let slow = reply("200").body([Filler(100 * KIB), Pause(secs(1))]);
    let settings = Cache::builder().fill_buffers(100 * KIB);
    let app = App::on(settings, MUTEX, [slow, big.clone()]);
    let first = app.begin("/first");
    sleep(ms(1)).await;
    for _ in 0..3 {
        let answer = app.ask("/second").await;
        assert_eq!(answer.cache_status(), "fwd=uri-miss; detail=buffers-full");
        assert!(answer.body == filler(10, 10 * KIB));
    }

    app.origin
        .switch_to([reply("200").body([Filler(16 * KIB)]), big]);
    app.ask("/small").await;
    assert_eq!(app.ask("/small").await.cache_status(), "hit");

    ending(first).await;
    app.ask("/second").await;
    assert_eq!(app.ask("/second").await.cache_status(), "hit");
}

#[tokio::test(start_paused = true)]
async fn clients_that_stop_reading_take_bounded_memory_and_stop_no_other_fill() {
    let settings = Cache::builder().fill_buffers(800 * KIB).max_body(200 * KIB);
    let app = App::on(settings, MUTEX, [reply("200").body([Filler(4 * KIB); 100])]);
    let mut stalled = Vec::new();
    for number in 0..50 {
        stalled.push(open(&app, &format!("/download/{number}")).await);
    }
    sleep(secs(1)).await;
    // Half of `fill_buffers` between them, and two frames each.
    assert!(app.origin.produced() <= 400 * KIB + 50 * 8 * KIB);

    app.origin
        .switch_to([reply("200").body([Filler(4 * KIB); 40])]);
    assert_eq!(
        app.herd(100, "/page").await,
        "99 × 200 [163840 bytes] fwd=miss; collapsed, 1 × 200 [163840 bytes] fwd=uri-miss"
    );
    for body in stalled {
        assert!(body.collect().await.unwrap().to_bytes() == filler(100, 4 * KIB));
    }
}

#[tokio::test(start_paused = true)]
async fn large_bodies_may_take_most_of_the_local_tier() {
    for (count, len) in [(10, 4_000_000), (14, 4_000_000), (55, 1_000_000)] {
        let app = App::new(MUTEX, [reply("200").body([Filler(len)])]);
        for number in 0..3 * count {
            drop(open(&app, &format!("/{}", number % count)).await);
        }
        assert_eq!(app.origin.calls(), count);
        for number in count..2 * count {
            drop(open(&app, &format!("/{number}")).await);
            assert!(app.cache.stats().local_bytes <= 64 << 20);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_belies_its_length_is_not_stored() {
    for length in [0, 1, 3] {
        let head = format!("200 | content-length: {length}");
        let app = App::new(MUTEX, [reply(&head).body([Number]), reply("200")]);
        assert_eq!(app.ask("/").await, "200 #1 fwd=uri-miss; detail=torn");
        assert_eq!(app.ask("/").await, "200 #2 fwd=uri-miss");
    }
}

#[tokio::test(start_paused = true)]
async fn trailers_reach_the_leader_its_waiters_and_hits() {
    let sum = Trailers("x-sum: 1");
    for steps in [&[Number, sum][..], &[Number, Pause(ms(10)), sum], &[sum]] {
        let app = App::new(MUTEX, [reply("200").body(steps)]);
        let (leader, waiter) = app.both("/", "/").await;
        for answer in [leader, waiter, app.ask("/").await] {
            assert_eq!(answer.trailer("x-sum"), Some("1"), "{steps:?}: {answer}");
        }
        assert_eq!(app.ask("HEAD /").await.trailers, None);
        assert_eq!(app.origin.calls(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_trailer_keeps_a_response_out() {
    for trailer in ["set-cookie: a=b", "cache-control: no-store"] {
        let app = App::new(MUTEX, [reply("200").body([Number, Trailers(trailer)])]);
        app.herd(3, "/").await;
        assert_eq!(app.origin.calls(), 3, "{trailer}");
    }
}
