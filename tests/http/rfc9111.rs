//! RFC 9111's requirements for a shared cache. Each test's name starts with its section.

use std::time::{Duration, SystemTime};

use crate::harness::{Step::*, *};

const FRESH: &str = "cache-control: max-age=60";
const RENEWED: &str = "200 #1 fwd=stale; fwd-status=304";

fn with_policy(policy: Policy, script: impl Into<Vec<Reply>>) -> App {
    App::build(Cache::builder(), policy, CacheLayer::rfc9111, script)
}

/// Gives no lifetime of its own.
fn proxy(script: impl Into<Vec<Reply>>) -> App {
    with_policy(Policy::mutex(Duration::ZERO).jitter(0.0), script)
}

async fn is_stored(head: &str) -> bool {
    proxy([reply(head)]).shares("/", "/").await
}

async fn fresh_for(fields: &str) -> u64 {
    proxy([reply(&format!("200 | {fields}"))])
        .lifetime()
        .await
        .0
}

fn date(from_now: i64) -> String {
    let (now, span) = (SystemTime::now(), secs(from_now.unsigned_abs()));
    httpdate::fmt_http_date(if from_now < 0 { now - span } else { now + span })
}

#[tokio::test(start_paused = true)]
async fn s2_the_key_is_the_whole_target_uri() {
    for other in [
        "https://one/a?x",
        "http://two/a?x",
        "http://one/b?x",
        "http://one/a?y",
    ] {
        let app = proxy([reply(&format!("200 | {FRESH}"))]);
        assert!(!app.shares("http://one/a?x", other).await, "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn s3_any_final_status_with_a_lifetime_is_stored() {
    for status in [
        200, 201, 299, 300, 302, 400, 403, 404, 405, 451, 499, 500, 503, 599,
    ] {
        assert!(is_stored(&format!("{status} | {FRESH}")).await, "{status}");
        assert!(!is_stored(&status.to_string()).await, "{status}");
    }
    for status in [103, 206, 304, 412, 416, 428, 429, 431, 511] {
        assert!(!is_stored(&format!("{status} | {FRESH}")).await, "{status}");
    }
    let by_default = App::new(MUTEX, [reply(&format!("403 | {FRESH}"))]);
    assert!(!by_default.shares("/", "/").await);
}

#[tokio::test(start_paused = true)]
async fn s3_no_store_private_and_cookies_are_not_stored() {
    for status in [200, 403, 500] {
        for field in [
            "cache-control: No-Store",
            "cache-control: private",
            "cache-control: private=\"a\"",
            "cache-control: private, must-understand, no-cache",
            "set-cookie: a=b",
        ] {
            let head = format!("{status} | {FRESH} | etag: \"1\" | {field}");
            assert!(!is_stored(&head).await, "{head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn s3_1_every_field_is_stored_but_those_of_the_connection() {
    let hops = "connection: a | a: 1 | keep-alive: 5 | proxy-authenticate: x";
    let head = reply(&format!("200 | {FRESH} | unknown: 1 | {hops}"));
    let app = proxy([head.body([Number, Trailers("late: 1")])]);
    app.ask("/").await;
    let hit = app.ask("/").await;
    assert_eq!(
        (hit.header("unknown"), hit.trailer("late")),
        (Some("1"), Some("1"))
    );
    for name in [
        "connection",
        "a",
        "keep-alive",
        "proxy-authenticate",
        "late",
    ] {
        assert_eq!(hit.header(name), None, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn s3_3_an_incomplete_response_is_not_stored() {
    let short = reply(&format!("200 | {FRESH} | content-length: 9")).body([Number]);
    let torn = reply(&format!("200 | {FRESH}")).body([Number, Tear]);
    for reply in [short, torn] {
        assert!(!proxy([reply]).shares("/", "/").await);
    }
}

#[tokio::test(start_paused = true)]
async fn s3_5_a_request_with_authorization_shares_nothing() {
    let app = proxy([reply("200 | cache-control: public, s-maxage=60")]);
    assert!(!app.shares("/ | authorization: ann", "/").await);
    assert!(!app.shares("/", "/ | authorization: ann").await);
}

#[tokio::test(start_paused = true)]
async fn s4_a_hit_has_its_age_and_a_write_always_reaches_the_origin() {
    let app = proxy([reply(&format!(
        "200 | {FRESH} | age: 10 | date: {}",
        date(60)
    ))]);
    app.ask("/").await;
    sleep(secs(5)).await;
    assert_eq!(app.ask("/").await.lines("age"), ["15"]);
    assert_eq!(app.ask("POST /").await, "200 #2 fwd=method");
}

#[tokio::test(start_paused = true)]
async fn s4_1_vary_selects_and_a_star_never_matches() {
    let app = proxy([reply(&format!("200 | {FRESH} | vary: lang"))]);
    assert!(app.shares("/ | lang: a, b", "/ | lang: a | lang: b").await);
    assert!(!app.shares("/ | lang: a, b", "/").await);
    assert!(!is_stored(&format!("200 | {FRESH} | vary: *")).await);
}

#[tokio::test(start_paused = true)]
async fn s4_2_1_the_lifetime_is_s_maxage_then_max_age_then_expires() {
    // A date ahead of this clock adds no age, however slowly the test runs.
    let expires = "date: Fri, 01 Jan 2100 00:00:00 GMT | expires: Fri, 01 Jan 2100 00:00:09 GMT";
    for (fields, fresh) in [
        (
            format!("cache-control: max-age=5, s-maxage=7 | {expires}"),
            7,
        ),
        (format!("cache-control: max-age=5 | {expires}"), 5),
        (expires.into(), 9),
        (expires.to_uppercase(), 9),
        ("cache-control: max-age=\"5\"".into(), 5),
        ("cache-control: max-age='5'".into(), 0),
        ("cache-control: max-age=5.0".into(), 0),
        ("cache-control: max-age=5 years".into(), 0),
        ("cache-control: max-age =5".into(), 0),
        ("cache-control: max-age= 5".into(), 0),
        ("cache-control: max-age=soon".into(), 0),
        ("cache-control: max-age=-5".into(), 0),
        (
            "cache-control: max-age=99999999999999999999999".into(),
            1000,
        ),
        ("expires: 0".into(), 0),
        ("expires: Fri, 01 Jan 2100 00:00:09 AEST".into(), 0),
    ] {
        let fields = format!("{fields} | date: {}", date(3600));
        assert_eq!(fresh_for(&fields).await, fresh, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn s5_3_an_expires_in_none_of_the_three_formats_is_in_the_past() {
    for (expires, is_legal) in [
        ("sat, 01 JAN 2050 00:00:09 gmt", true),
        ("Saturday, 01-Jan-50 00:00:09 GMT", true),
        ("Sat Jan  1 00:00:09 2050", true),
        ("Sat, 01 Jan 2050 00:00:09 UTC", false),
        ("Sat, 01 Jan 50 00:00:09 GMT", false),
        ("Sat 01 Jan 2050 00:00:09 GMT", false),
        ("Sat, 01  Jan 2050 00:00:09 GMT", false),
        ("Sat, 01-Jan-2050 00:00:09 GMT", false),
        ("Sat, 01 Jan 2050 0:00:09 GMT", false),
        (
            "Sat Jan  1 00:00:09 2050 | expires: Sat Jan  1 00:00:09 2050",
            false,
        ),
    ] {
        let fields = format!("date: Sat, 01 Jan 2050 00:00:00 GMT | expires: {expires}");
        let fresh = if is_legal { 9 } else { 0 };
        assert_eq!(fresh_for(&fields).await, fresh, "{expires}");
        let by_default = App::new(MUTEX, [reply(&format!("200 | {fields}"))]);
        assert_eq!(by_default.lifetime().await.0, 9, "{expires}");
    }
}

/// RFC 9213, section 2.2.
#[tokio::test(start_paused = true)]
async fn a_targeted_header_is_a_structured_field_or_is_ignored() {
    for (cdn, fresh) in [
        ("Max-Age=5, other=(a b)", 5),
        ("max-age=5, &&&", 9),
        ("max-age = 5", 9),
        ("max-age=\"5\"", 9),
        ("max-age=5.0", 9),
    ] {
        let head = format!(
            "200 | cache-control: max-age=9 | cdn: {cdn} | date: {}",
            date(60)
        );
        let options = |layer: CacheLayer| layer.rfc9111().targeted_header("cdn".parse().unwrap());
        let app = App::with(options, [reply(&head)]);
        assert_eq!(app.lifetime().await.0, fresh, "{cdn}");
    }
}

#[tokio::test(start_paused = true)]
async fn s4_2_2_the_policys_ttl_is_a_heuristic_only_for_statuses_that_allow_one() {
    for (head, fresh) in [
        ("200", 60),
        ("404", 30),
        ("302", 0),
        ("403", 0),
        ("200 | expires: 0", 0),
    ] {
        let head = format!("{head} | date: {}", date(3600));
        assert_eq!(
            with_policy(MUTEX, [reply(&head)]).lifetime().await.0,
            fresh,
            "{head}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn s4_2_3_the_age_is_the_larger_of_what_date_and_age_say() {
    // The wall clock goes on while the test runs.
    let by_date = fresh_for(&format!("{FRESH} | age: 5 | date: {}", date(-40))).await;
    assert!((10..=20).contains(&by_date), "{by_date}");
    assert!(!is_stored(&format!("200 | {FRESH} | date: {}", date(-60))).await);
    for (age, fresh) in [("50", 10), ("50, 0", 10), ("50 | age: 0", 10), ("old", 60)] {
        let fields = format!("{FRESH} | date: {} | age: {age}", date(3600));
        assert_eq!(fresh_for(&fields).await, fresh, "{age}");
    }
    let head = format!("200 | {FRESH} | age: 10 | date: {}", date(3600));
    assert_eq!(proxy([reply(&head).after(secs(5))]).lifetime().await.0, 45);

    let by_default = App::new(
        MUTEX,
        [reply(&format!("200 | {FRESH} | date: {}", date(-40)))],
    );
    assert_eq!(by_default.lifetime().await.0, 60);
}

#[tokio::test(start_paused = true)]
async fn s4_2_4_nothing_is_served_stale_where_a_directive_forbids_it() {
    for (control, is_served) in [
        ("max-age=5", true),
        ("s-maxage=5", false),
        (
            "s-maxage=5, stale-while-revalidate=60, stale-if-error=60",
            false,
        ),
        ("max-age=5, must-revalidate", false),
        ("max-age=5, proxy-revalidate", false),
        ("max-age=5, no-cache", false),
    ] {
        let first = reply(&format!("200 | etag: \"1\" | cache-control: {control}"));
        let app = with_policy(LOGICAL.stale_if_error(TTL), [first, reply("500")]);
        app.ask("/").await;
        sleep(secs(6)).await;
        assert_eq!(app.ask("/").await.body == b"#1", is_served, "{control}");
    }
}

#[tokio::test(start_paused = true)]
async fn s4_3_an_expired_response_is_validated_and_freshened() {
    let unchanged = reply(&format!("304 | {FRESH} | round: 2")).body([]);
    let app = proxy([
        reply("200 | etag: \"1\" | cache-control: max-age=5"),
        unchanged,
    ]);
    app.ask("/").await;
    sleep(secs(5)).await;
    assert_eq!(app.ask("/").await, RENEWED);
    assert_eq!(app.origin.last_headers()["if-none-match"], "\"1\"");
    sleep(secs(50)).await;
    assert_eq!(app.ask("/").await.header("round"), Some("2"));
    assert_eq!(app.origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn s4_3_2_a_clients_condition_is_answered_unless_it_is_for_the_origin() {
    let app = proxy([reply(&format!("200 | {FRESH} | etag: \"1\""))]);
    app.ask("/").await;
    assert_eq!(app.ask("/ | if-none-match: \"1\"").await, "304 hit");
    assert_eq!(app.ask("/ | if-match: \"1\"").await.body, b"#2");
}

#[tokio::test(start_paused = true)]
async fn s4_3_3_a_server_error_with_a_lifetime_leaves_a_value_that_may_stand_in() {
    let first = reply("200 | cache-control: max-age=5, stale-if-error=60");
    let app = proxy([first, reply(&format!("503 | {FRESH}"))]);
    app.ask("/").await;
    sleep(secs(5)).await;
    for _ in 0..2 {
        assert_eq!(app.ask("/").await, "200 #1 hit; detail=stale");
    }
}

#[tokio::test(start_paused = true)]
async fn s4_4_an_unsafe_method_invalidates_its_target_and_its_locations() {
    let app = proxy([reply(&format!("200 | {FRESH} | content-location: /b"))]);
    app.together(["/a", "/b"]).await;
    app.ask("UNKNOWN /a").await;
    app.together(["/a", "/b"]).await;
    assert_eq!(app.origin.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn s5_2_2_3_must_understand_overrules_no_store_for_a_known_status_only() {
    let control = "cache-control: max-age=60, Must-Understand";
    assert!(is_stored(&format!("200 | {control}, no-store")).await);
    assert!(!is_stored(&format!("599 | {control}, no-store")).await);
    assert!(!is_stored(&format!("599 | {control}")).await);
    let by_default = App::new(MUTEX, [reply(&format!("200 | {control}, no-store"))]);
    assert!(!by_default.shares("/", "/").await);
}

#[tokio::test(start_paused = true)]
async fn s5_2_2_4_no_cache_is_stored_and_validated_on_each_use() {
    for control in ["no-cache", "max-age=60, No-Cache=\"a\"", "max-age=0"] {
        let first = reply(&format!("200 | etag: \"1\" | cache-control: {control}"));
        let script = [first, reply("304").body([])].map(|it| it.after(Duration::ZERO));
        let app = with_policy(LOGICAL, script);
        app.ask("/").await;
        for calls in 2..5 {
            assert_eq!(app.ask("/").await, RENEWED, "{control}");
            assert_eq!(app.origin.calls(), calls);
        }
    }
    assert!(!is_stored("200 | cache-control: no-cache, max-age=60").await);
}

#[tokio::test(start_paused = true)]
async fn s5_2_3_and_5_4_unknown_directives_and_pragma_are_ignored() {
    let head = "200 | cache-control: a=\"no-store, b\", max-age=60, c | pragma: no-cache";
    assert!(is_stored(head).await);
}
