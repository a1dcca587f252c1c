//! Cookies, tracking parameters, generated ETags, dates and redirects.

use std::time::SystemTime;

use axum::{Router, extract::OriginalUri, routing::get};
use http::{HeaderMap, HeaderName, Uri, header::COOKIE};

use crate::harness::{Step::*, *};

fn sessions(layer: CacheLayer) -> CacheLayer {
    layer.session_cookies(["sid", "logged_in_*"])
}

#[tokio::test(start_paused = true)]
async fn other_cookies_neither_pass_the_cache_nor_reach_a_fill() {
    for head in ["200", "200 | vary: cookie"] {
        let app = App::build(Cache::builder(), LOGICAL, sessions, [reply(head)]);
        assert_eq!(app.ask("/ | cookie: _ga=1").await, "200 #1 fwd=uri-miss");
        assert!(app.origin.last_headers().is_empty());
        for text in [
            "/",
            "/ | cookie:",
            "/ | cookie: a=sid; sidebar=1 | cookie: xsid=2",
        ] {
            assert_eq!(app.ask(text).await, "200 #1 hit", "{head}: {text}");
        }
        let mut marked = request("/ | cookie: _ga=2");
        marked
            .headers_mut()
            .get_mut(COOKIE)
            .unwrap()
            .set_sensitive(true);
        assert_eq!(app.send(marked).await, "200 #1 hit");

        sleep(TTL).await;
        app.ask("/ | cookie: theme=dark").await;
        sleep(secs(1)).await;
        assert_eq!(app.origin.calls(), 2);
        assert!(app.origin.last_headers().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_cookie_in_any_spelling_passes_with_all_the_others() {
    for cookies in [
        "sid=7",
        "_ga=1;sid=7",
        "_ga=1 ;  SID = 7",
        "_ga=1 | cookie: sid=",
        "_ga=1, sid=7",
        "_ga=1 sid=7",
        "%73id=7",
        "sid[a]=7",
        "a=\"; logged_in_3f=7",
    ] {
        let app = App::with(sessions, [reply("200")]);
        app.ask("/").await;
        let text = format!("/ | cookie: {cookies}");
        let passed = "200 #2 fwd=bypass; detail=credentials";
        assert_eq!(app.ask(&text).await, passed, "{cookies}");
        assert_eq!(app.origin.last_headers(), *request(&text).headers());
    }
}

#[tokio::test(start_paused = true)]
async fn a_scoped_fill_keeps_its_session_cookie_and_a_write_keeps_all() {
    let app = App::with(|it| sessions(it).public(), [reply("200")]);
    app.ask("/ | cookie: a=1; sid=7 | cookie: b=2").await;
    assert_eq!(app.origin.last_headers()["cookie"], "sid=7");
    app.ask("PUT / | cookie: a=1").await;
    assert_eq!(app.origin.last_headers()["cookie"], "a=1");
}

#[tokio::test(start_paused = true)]
async fn a_value_that_replaces_a_pass_marker_saw_no_other_cookie() {
    let app = App::with(sessions, [reply("200 | set-cookie: a=b"), reply("200")]);
    app.ask("/").await;
    app.ask("/ | cookie: theme=dark").await;
    assert!(app.origin.last_headers().is_empty());
    assert_eq!(app.ask("/").await, "200 #2 hit");
}

#[tokio::test(start_paused = true)]
async fn ignored_parameters_reach_neither_the_key_nor_a_fill() {
    for (sent, seen) in [
        ("?gclid=1&q=tea", "?q=tea"),
        ("?b=2&utm_source=x&a=1&utm_medium", "?b=2&a=1"),
        ("?UTM_Source=x&%67clid=1&", ""),
        ("?gclids=1&q=utm_a&xutm_a=1", "?gclids=1&q=utm_a&xutm_a=1"),
    ] {
        let echo = async |OriginalUri(whole), own: Uri| format!("{whole} {own}");
        let layer = CacheLayer::new(&Cache::memory(), MUTEX).ignore_query(["utm_*", "gclid"]);
        let nested = Router::new().route("/a", get(echo)).route_layer(layer);
        let client = Client::new(Router::new().nest("/n", nested));
        let answer = |seen, status| format!("200 /n/a{seen} /a{seen} {status}");

        let (sent_to, seen_to) = (format!("/n/a{sent}"), format!("/n/a{seen}"));
        assert_eq!(client.ask(&sent_to).await, answer(seen, "fwd=uri-miss"));
        assert_eq!(client.ask(&seen_to).await, answer(seen, "hit"));
        let passing = client.ask(&format!("{sent_to} | cookie: a=b")).await;
        assert_eq!(passing, answer(sent, "fwd=bypass; detail=credentials"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_generated_etag_follows_the_body_alone() {
    let mut etags = Vec::new();
    for body in [&[Text("tea")][..], &[Text("t"), Text("ea")], &[Text("rum")]] {
        let app = App::with(CacheLayer::etag, [reply("200").body(body)]);
        let etag = app.ask("/").await.header("etag").unwrap().to_owned();
        assert!(etag.starts_with('"') && etag.ends_with('"'), "{etag}");
        assert_eq!(app.ask("/").await.header("etag"), Some(&*etag));

        let known = format!("/ | if-none-match: {etag}");
        assert_eq!(app.ask(&known).await, "304 hit");
        sleep(TTL).await;
        assert_eq!(app.ask(&known).await.head.status, 304, "as a fill's leader");
        etags.push(etag);
    }
    assert!(etags[0] == etags[1] && etags[1] != etags[2]);
}

#[tokio::test(start_paused = true)]
async fn only_a_body_of_unknown_length_streams_to_its_leader_without_an_etag() {
    for (head, waits) in [("200 | content-length: 3", true), ("200", false)] {
        let slow = reply(head).body([Number, Pause(secs(1)), Text("!")]);
        let app = App::with(CacheLayer::etag, [slow]);
        assert_eq!(app.ask("/").await.header("etag").is_some(), waits);
        assert!(app.ask("/").await.header("etag").is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn no_etag_is_generated_over_the_handlers_or_for_anything_but_a_success() {
    for (head, etag) in [
        ("200 | etag: W/\"own\"", Some("W/\"own\"")),
        ("404", None),
        ("301", None),
    ] {
        let app = App::with(CacheLayer::etag, [reply(head)]);
        for _ in 0..2 {
            assert_eq!(app.ask("/").await.header("etag"), etag, "{head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_response_keeps_one_date() {
    const OWN: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    let app = App::new(MUTEX, [reply("200"), reply(&format!("200 | date: {OWN}"))]);
    let first = app.ask("/a").await;
    let date = httpdate::parse_http_date(first.header("date").unwrap()).unwrap();
    assert!(date <= SystemTime::now());
    sleep(secs(5)).await;
    assert_eq!(app.ask("/a").await.lines("date"), first.lines("date"));

    app.ask("/b").await;
    assert_eq!(app.ask("/b").await.lines("date"), [OWN]);
}

#[tokio::test(start_paused = true)]
async fn if_modified_since_falls_back_to_the_date() {
    let app = App::new(MUTEX, [reply("200 | date: Sun, 06 Nov 1994 08:49:37 GMT")]);
    app.ask("/").await;
    for (since, answer) in [
        ("Sun, 06 Nov 1994 08:49:37 GMT", "304 hit"),
        ("sun, 6 nov 1994 08:49:38 UTC; length=2", "304 hit"),
        ("Sun, 06 Nov 1994 08:49:36 GMT", "200 #1 hit"),
    ] {
        let text = format!("/ | if-modified-since: {since}");
        assert_eq!(app.ask(&text).await, answer, "{since}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_temporary_redirect_is_stored_for_the_lifetime_that_it_states() {
    for status in [302, 303, 307] {
        for (fields, fresh) in [
            ("cache-control: max-age=5", 5),
            ("cache-control: S-MaxAge=7", 7),
            (
                "date: Sun, 06 Nov 1994 08:49:37 GMT | expires: Sun, 06 Nov 1994 08:49:40 GMT",
                3,
            ),
            ("cache-control: public", 0),
            ("cache-control: max-age=0", 0),
            ("cache-control: private, max-age=5", 0),
            ("cache-control: max-age=5 | set-cookie: a=b", 0),
        ] {
            let app = App::new(MUTEX, [reply(&format!("{status} | {fields}"))]);
            assert_eq!(app.lifetime().await, (fresh, 0), "{status}: {fields}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_targeted_header_takes_the_place_of_cache_control_and_expires() {
    let options = |layer: CacheLayer| {
        let name = HeaderName::from_static;
        layer
            .targeted_header(name("own"))
            .targeted_header(name("cdn"))
    };
    for (fields, lifetime) in [
        ("own: max-age=5 | cache-control: no-cache", (5, 0)),
        ("own: max-age=5 | cache-control: no-store", (5, 0)),
        ("own: Max-Age=5;a=b | own: stale-while-revalidate=2", (5, 2)),
        (
            "own: max-age=5, no-store=?0 | cache-control: s-maxage=9",
            (5, 0),
        ),
        ("own: public | expires: 0", (60, 0)),
        ("cdn: max-age=7 | own: max-age=5", (5, 0)),
        ("cdn: max-age=7 | own:", (7, 0)),
        ("own: &&& | cache-control: max-age=9", (9, 0)),
        ("own: max-age=5, &&& | cache-control: no-store", (0, 0)),
        ("own: max-age=5, &&& | cdn: max-age=7", (7, 0)),
        ("own: no-store, &&& | cache-control: max-age=9", (9, 0)),
        ("own: max-age=\"5\"; stale-while-revalidate=2", (5, 2)),
        ("own: max-age=5; private", (0, 0)),
        ("own: max-age = 5 | cache-control: no-store", (0, 0)),
        ("own: max-age=6 0 | cache-control: no-store", (0, 0)),
        ("own: max-age=5,, public | cache-control: no-store", (0, 0)),
        ("own: max-age=5; | cache-control: max-age=9", (9, 0)),
        ("own: private, &&&", (0, 0)),
        ("other: max-age=5 | cache-control: no-cache", (0, 0)),
        ("own: no-store | cache-control: max-age=9", (0, 0)),
        ("own: private", (0, 0)),
        ("own: max-age=5 | cache-control: private", (0, 0)),
        ("own: max-age=5 | set-cookie: a=b", (0, 0)),
    ] {
        let head = format!("200 | {fields}");
        let app = App::with(options, [reply(&head)]);
        assert_eq!(app.lifetime().await, lifetime, "{fields}");
    }
    let head = "200 | own: max-age=5 | cache-control: no-cache";
    let app = App::with(options, [reply(head)]);
    app.ask("/").await;
    let hit: HeaderMap = app.ask("/").await.head.headers;
    assert_eq!(hit["cache-control"], "no-cache");
    assert_eq!(App::new(MUTEX, [reply(head)]).lifetime().await, (0, 0));
}
