//! An expired entry is renewed by a 304.

use tower::{Layer, ServiceExt, service_fn};

use crate::harness::{Step::*, *};

const KEPT: Policy = MUTEX.revalidate_for(secs(600));
const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const TAGGED: &str = "200 | etag: \"v1\"";
const RENEWED: &str = "200 #1 fwd=stale; fwd-status=304";

fn unchanged(fields: &str) -> Reply {
    reply(&format!("304 | {fields}")).body([])
}

/// An app whose `/` holds the first reply, which has just expired.
async fn expired(policy: Policy, script: impl Into<Vec<Reply>>) -> App {
    let app = App::new(policy, script);
    app.ask("/").await;
    sleep(TTL).await;
    app
}

#[tokio::test(start_paused = true)]
async fn one_conditional_request_renews_the_entry_for_a_herd() {
    for local_capacity in [1 << 20, 0] {
        let first = reply(&format!("{TAGGED} | last-modified: {MODIFIED}"));
        let settings = Cache::builder().local_capacity(local_capacity);
        let app = App::on(settings, KEPT, [first, unchanged("")]);
        app.ask("/").await;
        for calls in 2..5 {
            sleep(TTL).await;
            assert_eq!(
                app.herd(10, "/ | if-none-match: \"v0\"").await,
                format!("9 × 200 #1 fwd=miss; collapsed, 1 × {RENEWED}")
            );
            let asked = app.origin.last_headers();
            assert_eq!(asked["if-none-match"], "\"v1\"");
            assert_eq!(asked["if-modified-since"], MODIFIED);
            assert!(app.ask("/").await.cache_status().starts_with("hit"));
            assert_eq!(app.origin.calls(), calls);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_updates_the_headers_but_not_those_of_the_body() {
    let first = format!(
        "{TAGGED} | a: old | a: older | b: kept | content-encoding: br | date: {MODIFIED} | age: 9"
    );
    let second = "etag: W/\"v1\" | a: new | content-length: 0 | content-encoding: gzip \
        | cache-control: max-age=5 | connection: b | b: hop";
    let body = [Number, Trailers("sum: 7")];
    let app = expired(KEPT, [reply(&first).body(body), unchanged(second)]).await;
    for (answer, age) in [(app.ask("/").await, None), (app.ask("/").await, Some("0"))] {
        assert_eq!(
            (&answer.body[..], answer.trailer("sum")),
            (&b"#1"[..], Some("7"))
        );
        let lines = ["a", "b", "content-encoding"].map(|name| answer.lines(name));
        assert_eq!(lines, [["new"], ["kept"], ["br"]]);
        assert_eq!(
            (answer.header("content-length"), answer.header("age")),
            (None, age)
        );
        assert_ne!(answer.header("date").unwrap(), MODIFIED);
        assert_eq!(answer.lines("cache-status").len(), 1);
    }
    sleep(secs(5)).await;
    assert_eq!(app.ask("/").await, RENEWED);
}

#[tokio::test(start_paused = true)]
async fn a_changed_response_replaces_the_entry() {
    let app = expired(KEPT, [reply(TAGGED), reply("200 | etag: \"v2\"")]).await;
    assert_eq!(app.ask("/").await, "200 #2 fwd=stale");
    assert_eq!(app.ask("/").await, "200 #2 hit");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_has_the_body_gets_a_304_of_its_own() {
    let app = expired(KEPT, [reply(TAGGED), unchanged("")]).await;
    let answer = app.ask("/ | if-none-match: \"v1\"").await;
    assert_eq!(answer, "304 fwd=stale; fwd-status=304");
    assert_eq!(app.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_is_conditional_too() {
    let app = expired(LOGICAL.revalidate_for(TTL), [reply(TAGGED), unchanged("")]).await;
    assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
    sleep(secs(1)).await;
    assert_eq!(app.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_renewed_entry_keeps_its_tags_and_its_directives_lifetime() {
    let directive = Directive::new().tag("shops").ttl(secs(10));
    let script = [reply(TAGGED).directive(directive), unchanged("")];
    let app = App::new(KEPT.jitter(0.1), script);
    app.ask("/").await;
    for _ in 0..30 {
        sleep(secs(10)).await;
        assert_eq!(app.ask("/").await, RENEWED);
    }
    sleep(secs(8)).await;
    assert_eq!(app.ask("/").await, "200 #1 hit");

    app.cache.invalidate_tag("shops").await.unwrap();
    app.origin.switch_to([reply("200")]);
    assert_eq!(app.ask("/").await, "200 #32 fwd=miss; detail=invalidated");
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_during_a_revalidation_ends_the_renewed_entry() {
    let first = reply(TAGGED).directive(Directive::new().tag("shops"));
    let app = expired(KEPT, [first, unchanged("").after(secs(5)), reply("200")]).await;
    let early = app.begin("/");
    sleep(secs(1)).await;
    app.cache.invalidate_tag("shops").await.unwrap();
    assert_eq!(app.ask("/").await.body, b"#3");
    assert!(app.origin.last_headers().is_empty());
    assert_eq!(ending(early).await, RENEWED);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_vouched_for_is_fetched_whole() {
    let is_whole = async |app: App, text| {
        let whole = app.ask(text).await.body == b"#2";
        whole && !app.origin.last_headers().contains_key("if-none-match")
    };
    let invalidated = expired(KEPT, [reply(TAGGED)]).await;
    invalidated.cache.invalidate_path("/").await.unwrap();
    assert!(is_whole(invalidated, "/").await);

    let too_old = expired(KEPT, [reply(TAGGED)]).await;
    sleep(secs(600)).await;
    assert!(is_whole(too_old, "/").await);

    let not_asked_for = expired(MUTEX.stale_if_error(TTL), [reply(TAGGED)]).await;
    assert!(is_whole(not_asked_for, "/").await);

    let varied = expired(KEPT, [reply(&format!("{TAGGED} | vary: lang"))]).await;
    assert!(is_whole(varied, "/ | lang: de").await);

    let absent = expired(KEPT, [reply("404 | etag: \"v1\"")]).await;
    assert!(is_whole(absent, "/").await);
}

#[tokio::test(start_paused = true)]
async fn a_generated_etag_is_never_sent_to_the_origin() {
    let script = [
        reply(&format!("200 | last-modified: {MODIFIED}")),
        unchanged(""),
    ];
    let app = App::build(Cache::builder(), KEPT, CacheLayer::etag, script);
    let first = app.ask("/").await;
    for _ in 0..2 {
        sleep(TTL).await;
        let answer = app.ask("/").await;
        assert_eq!(answer, RENEWED);
        assert_eq!(answer.lines("etag"), [first.header("etag").unwrap()]);
        assert_eq!(
            Vec::from_iter(app.origin.last_headers().keys()),
            ["if-modified-since"]
        );
    }

    let app = App::build(Cache::builder(), KEPT, CacheLayer::etag, [reply("200")]);
    app.ask("/").await;
    sleep(TTL).await;
    assert_eq!(app.ask("/").await.body, b"#2");
    assert!(app.origin.last_headers().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_only_kept_is_never_served() {
    let app = expired(KEPT, [reply(TAGGED), reply("500"), unchanged("")]).await;
    assert_eq!(app.ask("/").await.head.status, 500);
    assert_eq!(app.ask("/").await, RENEWED);
}

#[tokio::test(start_paused = true)]
async fn a_304_that_is_private_or_about_another_body_renews_nothing() {
    for fields in ["set-cookie: a=b", "cache-control: private", "etag: \"v2\""] {
        let app = expired(KEPT, [reply(TAGGED), unchanged(fields), reply("200")]).await;
        let (leader, waiter) = app.both("/", "/").await;
        assert_eq!(
            (leader.head.status.as_u16(), &leader.body[..]),
            (200, &b"#1"[..])
        );
        assert_eq!(leader.header("etag"), Some("\"v1\""));
        assert_eq!(waiter.body, b"#3", "{fields}");
        assert!(app.origin.last_headers().is_empty(), "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewed_page_still_depends_on_what_it_was_built_from() {
    let fragments = App::new(MUTEX, [reply("200")]);
    let pages = Origin::new([reply(TAGGED), unchanged(""), reply("200")]);
    let inner = Client::clone(&fragments);
    let handler = service_fn(move |request: http::Request<_>| {
        let (inner, pages) = (inner.clone(), pages.clone());
        async move {
            if !request.headers().contains_key("if-none-match") {
                inner.ask("/fragment").await;
            }
            pages.oneshot(request).await
        }
    });
    let client = Client::new(CacheLayer::new(&fragments.cache, KEPT).layer(handler));
    client.ask("/").await;
    sleep(TTL).await;
    assert_eq!(client.ask("/").await, RENEWED);
    fragments.cache.invalidate_path("/fragment").await.unwrap();
    assert_eq!(client.ask("/").await, "200 #3 fwd=miss; detail=invalidated");
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_only_kept_for_revalidation_makes_way_for_a_marker() {
    let app = expired(KEPT, [reply(TAGGED), reply("303")]).await;
    app.herd(10, "/").await;
    let began = tokio::time::Instant::now();
    app.herd(10, "/").await;
    assert_eq!(began.elapsed(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_304_adds_to_vary_and_takes_nothing_away() {
    let first = reply(&format!("{TAGGED} | vary: origin, team"));
    let script = [
        first,
        unchanged("vary: Origin, lang"),
        unchanged("vary: lang"),
        reply("200"),
    ];
    let app = App::new(KEPT, script);
    app.ask("/ | team: red").await;
    for _ in 0..2 {
        sleep(TTL).await;
        let renewed = app.ask("/ | team: red").await;
        assert_eq!(renewed, RENEWED);
        assert_eq!(renewed.lines("vary"), ["origin, team", "lang"]);
    }
    assert_eq!(app.ask("/ | team: blue").await.body, b"#4");
}

#[tokio::test(start_paused = true)]
async fn a_304_renews_only_the_body_that_its_validators_name() {
    let (own, older) = (MODIFIED, "Sat, 05 Nov 1994 08:49:37 GMT");
    for (etags, modified, renews) in [
        (["a: b", "a: b"], older, false),
        (["a: b", "a: b"], &own.to_uppercase(), true),
        (["etag: W/\"a\"", "etag: W/\"a\""], older, false),
        (["etag: \"a\"", "a: b"], older, false),
        (["etag: \"a\"", "etag: \"a\""], older, true),
        (["a: b", "etag: \"a\""], own, true),
        (["a: b", "etag: \"a\""], "", false),
    ] {
        let first = reply(&format!("200 | last-modified: {own} | {}", etags[0]));
        let second = unchanged(&format!("last-modified: {modified} | {}", etags[1]));
        let app = expired(KEPT, [first, second, reply("200")]).await;
        let is_for_keeping = app.ask("/").await.header("cache-control").is_none();
        let is_kept = app.ask("/").await.body == b"#1";
        assert_eq!(
            [is_for_keeping, is_kept],
            [renews; 2],
            "{etags:?} {modified}"
        );
    }
}
