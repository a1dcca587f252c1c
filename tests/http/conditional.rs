//! HEAD and conditional requests, answered from a GET's entry.

use crate::harness::{Step::*, *};

const VALIDATED: &str = "200 | etag: \"v1\" | last-modified: Sun, 06 Nov 1994 08:49:37 GMT \
    | content-type: text/plain | content-length: 2 | cache-control: max-age=60 | vary: lang";
const CURRENT: &str = "/ | if-none-match: \"v1\"";

#[tokio::test(start_paused = true)]
async fn head_gets_the_entrys_headers_and_length_without_its_body() {
    let streamed = reply("200 | x-shop: 7").body([Filler(300), Filler(200)]);
    let app = App::new(MUTEX, [streamed]);
    app.ask("/").await;
    let head = app.ask("HEAD /").await;
    assert_eq!(head, "200 hit");
    assert_eq!(head.header("content-length"), Some("500"));
    assert_eq!(head.header("x-shop"), Some("7"));
    assert_eq!(app.ask("/").await, "200 [500 bytes] hit");
}

#[tokio::test(start_paused = true)]
async fn head_of_a_204_has_no_length() {
    let app = App::new(MUTEX, [reply("204").body([])]);
    app.ask("/").await;
    let head = app.ask("HEAD /").await;
    assert_eq!(head, "204 hit");
    assert_eq!(head.header("content-length"), None);
}

#[tokio::test(start_paused = true)]
async fn head_never_fills_or_refreshes() {
    let app = App::new(LOGICAL, [reply("200").body([]), reply("200")]);
    assert_eq!(app.ask("HEAD /").await, "200 fwd=bypass; detail=head");
    assert_eq!(app.ask("/").await, "200 #2 fwd=uri-miss");
    sleep(TTL).await;
    assert_eq!(app.ask("HEAD /").await, "200 hit; detail=stale");
    sleep(secs(1)).await;
    assert_eq!(app.origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn head_never_replaces_a_pass_marker() {
    let script = [reply("200 | set-cookie: a=b"), reply("200").body([])];
    let app = App::new(MUTEX, script);
    app.ask("/").await;
    app.ask("HEAD /").await;
    app.origin.switch_to([reply("200")]);
    assert_eq!(app.ask("/").await.body, b"#3");
}

#[tokio::test(start_paused = true)]
async fn head_waits_for_a_running_fill_but_never_takes_it_over() {
    for (first, head) in [
        ("200", "200 fwd=miss; collapsed"),
        ("error", "200 fwd=bypass; detail=head"),
    ] {
        let app = App::new(MUTEX, [reply(first), reply("200").body([])]);
        assert_eq!(app.together(["/", "HEAD /"]).await[1], head);
        assert_ne!(app.ask("/").await, "200 hit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_condition_gets_the_same_answer_as_leader_as_waiter_and_as_a_hit() {
    let since = |time| format!("if-modified-since: Sun, 06 Nov 1994 {time} GMT");
    for (condition, status) in [
        ("if-none-match: \"v1\"", "304"),
        ("if-none-match: W/\"v1\"", "304"),
        ("if-none-match: \"v0\",\"v1\"", "304"),
        ("if-none-match: \"v0\" | if-none-match: \"v1\"", "304"),
        ("if-none-match: v1", "304"),
        ("if-none-match: *", "304"),
        ("if-none-match: \"V1\"", "200 #1"),
        ("if-none-match: \"v0,v1,v2\"", "200 #1"),
        ("if-none-match: \"*\"", "200 #1"),
        ("if-none-match:", "200 #1"),
        (&since("08:49:37"), "304"),
        (&since("08:49:38"), "304"),
        (&since("08:49:36"), "200 #1"),
        ("if-modified-since: yesterday", "200 #1"),
        (&(since("08:49:38") + " | if-none-match: \"v0\""), "200 #1"),
        (&(since("08:49:36") + " | if-none-match: \"v1\""), "304"),
    ] {
        let app = App::new(MUTEX, [reply(VALIDATED)]);
        let text = format!("/ | {condition}");
        assert_eq!(
            app.together([&text, &text, "/"]).await,
            [
                format!("{status} fwd=uri-miss"),
                format!("{status} fwd=miss; collapsed"),
                "200 #1 fwd=miss; collapsed".into()
            ],
            "{condition}"
        );
        assert!(app.origin.last_headers().is_empty(), "{condition}");
        assert_eq!(app.ask(&text).await, format!("{status} hit"), "{condition}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_keeps_what_updates_a_clients_copy_and_describes_no_body() {
    let app = App::new(MUTEX, [reply(VALIDATED)]);
    for text in [CURRENT, CURRENT, &format!("HEAD {CURRENT}")] {
        let answer = app.ask(text).await;
        assert_eq!((answer.head.status.as_u16(), answer.body.len()), (304, 0));
        let has = |name| answer.header(name).is_some();
        assert_eq!(["etag", "cache-control", "vary"].map(has), [true; 3]);
        assert_eq!(["content-length", "content-type"].map(has), [false; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_success_with_a_validator_becomes_a_304() {
    for head in ["200", "404 | etag: \"v1\"", "301 | etag: \"v1\""] {
        let app = App::new(MUTEX, [reply(head)]);
        app.ask(CURRENT).await;
        assert_eq!(app.ask(CURRENT).await, format!("{} #1 hit", &head[..3]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_gets_a_304_still_stores_the_whole_body() {
    let slow = reply("200 | etag: \"v1\"").body([Number, Pause(ms(500)), Text("!")]);
    let app = App::new(MUTEX, [slow]);
    assert_eq!(app.ask(CURRENT).await, "304 fwd=uri-miss");
    sleep(secs(1)).await;
    assert_eq!(app.ask("/").await, "200 #1! hit");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_goes_to_the_origin_without_its_requests_conditions() {
    let app = App::new(LOGICAL, [reply(VALIDATED)]);
    app.ask("/").await;
    sleep(TTL).await;
    assert_eq!(app.ask(CURRENT).await, "304 hit; detail=stale");
    sleep(secs(1)).await;
    assert!(app.origin.last_headers().is_empty());
    assert_eq!(app.ask("/").await, "200 #2 hit");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_passes_keeps_its_conditions() {
    let private = reply("200 | cache-control: private");
    let app = App::new(MUTEX, [private, reply("304").body([])]);
    app.ask("/").await;
    for text in [CURRENT, &format!("{CURRENT} | cookie: a=b")] {
        assert_eq!(app.ask(text).await.head.status, 304);
        assert_eq!(app.origin.last_headers(), *request(text).headers());
    }
}
