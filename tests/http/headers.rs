//! What the layer adds to a response, what it leaves out of an entry, and what it counts.

use axum::{Extension, Router, routing::get};
use http::HeaderValue;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_hit_has_the_origins_headers_and_only_date_age_and_cache_status_besides() {
    let head = "200 | link: <a> | x-name: Café | link: <b> | x-empty: | etag: \"1\"";
    let app = App::new(MUTEX, [reply(head)]);
    let (mut miss, mut hit) = (app.ask("/").await.head, app.ask("/").await.head);
    assert!(hit.headers.remove("age").is_some());
    for headers in [&mut miss.headers, &mut hit.headers] {
        assert!(
            headers
                .remove("cache-status")
                .and(headers.remove("date"))
                .is_some()
        );
        assert_eq!(headers, request(&head.replace("200", "/")).headers());
    }
}

#[tokio::test(start_paused = true)]
async fn age_is_the_time_in_the_cache_plus_the_age_it_came_with() {
    for local_capacity in [1 << 20, 0] {
        for (head, initial) in [("200", 0), ("200 | age: 9990", 9990)] {
            let settings = Cache::builder().local_capacity(local_capacity);
            let app = App::on(settings, LOGICAL, [reply(head)]);
            app.ask("/").await;
            for (pause, age) in [(0, 0), (999, 0), (1, 1), (9000, 10), (90_000, 100)] {
                sleep(ms(pause)).await;
                let expected = (initial + age).to_string();
                assert_eq!(app.ask("/").await.lines("age"), [expected]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cache_status_goes_after_what_an_inner_cache_said() {
    let app = App::new(LOGICAL, [reply("200 | cache-status: inner; hit")]);
    for (pause, text, own) in [
        (0, "/", "fwd=uri-miss"),
        (0, "/", "hit"),
        (60, "/", "hit; detail=stale"),
        (0, "/ | cookie: a=b", "fwd=bypass; detail=credentials"),
        (0, "PUT /", "fwd=method"),
    ] {
        sleep(secs(pause)).await;
        let own = format!("tower-cache-aside; {own}");
        let answer = app.ask(text).await;
        assert_eq!(answer.lines("cache-status"), ["inner; hit", &own]);
    }
}

#[tokio::test(start_paused = true)]
async fn hop_by_hop_headers_reach_the_leader_only() {
    for (name, header) in [
        ("connection", "connection: close"),
        ("keep-alive", "keep-alive: timeout=5"),
        ("proxy-connection", "proxy-connection: close"),
        ("proxy-authenticate", "proxy-authenticate: Basic"),
        ("transfer-encoding", "transfer-encoding: chunked"),
        ("upgrade", "upgrade: h2"),
        ("x-hop", "connection: close, X-Hop | x-hop: 1"),
        ("x-hop", "connection: close | x-hop: 1 | connection: x-hop"),
    ] {
        let app = App::new(MUTEX, [reply(&format!("200 | x-end: 1 | {header}"))]);
        let (leader, waiter) = app.both("/", "/").await;
        assert!(leader.header(name).is_some(), "{header}");
        for answer in [waiter, app.ask("/").await] {
            let headers = (answer.header(name), answer.header("x-end"));
            assert_eq!(headers, (None, Some("1")), "{header}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn extensions_are_not_stored_and_a_sensitive_header_stays_so() {
    let handler = async || {
        let mut value = HeaderValue::from_static("1");
        value.set_sensitive(true);
        (Extension(7u8), [("x-quiet", value)])
    };
    let layer = CacheLayer::new(&Cache::memory(), MUTEX);
    let client = Client::new(Router::new().route("/", get(handler)).layer(layer));
    for extension in [Some(&7u8), None] {
        let head = client.ask("/").await.head;
        assert_eq!(head.extensions.get(), extension);
        assert!(head.headers["x-quiet"].is_sensitive());
    }
}

#[tokio::test(start_paused = true)]
async fn each_request_counts_in_the_stats_once() {
    let app = App::new(LOGICAL, [reply("200"), reply("404"), reply("200")]);
    app.herd(5, "/").await;
    app.herd(3, "/").await;
    for text in ["/gone", "/gone", "/ | cookie: a=b", "HEAD /new", "PUT /new"] {
        app.ask(text).await;
    }
    sleep(TTL).await;
    app.herd(2, "/").await;
    sleep(secs(1)).await;

    let it = app.cache.stats();
    assert_eq!((it.misses, it.coalesced, it.shared_hits), (2, 4, 0));
    assert_eq!((it.local_hits, it.absent_hits, it.stale_hits), (4, 1, 2));
    let bypasses = [("credentials", 1), ("head", 1), ("method", 1)];
    assert_eq!(it.bypasses, bypasses.into());
    assert_eq!((it.fills, it.refreshes, it.invalidations), (3, 1, 1));
    assert_eq!(it.fill_time, 3 * LATENCY);
}
