//! A write invalidates its own path.

use axum::body::Body;
use http::{Method, Request};
use tower::{Layer, Service, ServiceBuilder, service_fn};

use crate::harness::*;

const INVALIDATED: &str = "200 #3 fwd=miss; detail=invalidated";

/// An app whose `/a` holds `#1`, and whose next call gets `write`.
async fn warm(write: Reply) -> App {
    let app = App::new(MUTEX, [reply("200"), write, reply("200")]);
    app.ask("/a").await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_its_own_path_and_no_other() {
    for (text, next) in [
        ("POST /a", INVALIDATED),
        ("PUT /a", INVALIDATED),
        ("PATCH /a", INVALIDATED),
        ("DELETE /a", INVALIDATED),
        ("PUT /a?x=1 | host: other", INVALIDATED),
        ("PUT /a | authorization: ann", INVALIDATED),
        ("PUT /a | if-match: \"v1\"", INVALIDATED),
        ("PUT /%61", INVALIDATED),
        ("PUT /a/", INVALIDATED),
        ("MOVE /a", INVALIDATED),
        ("PROPPATCH /a", INVALIDATED),
        ("M-SEARCH /a", INVALIDATED),
        ("QUERY /a", "200 #1 hit"),
        ("REPORT /a", "200 #1 hit"),
        ("PUT /a/b", "200 #1 hit"),
        ("PUT /", "200 #1 hit"),
    ] {
        let app = warm(reply("200")).await;
        assert_eq!(app.ask(text).await, "200 #2 fwd=method", "{text}");
        assert_eq!(app.ask("/a").await, next, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_its_key_whichever_path_filled_it() {
    for (text, next) in [("PUT /a", INVALIDATED), ("PUT /b", "200 #1 hit")] {
        let app = App::with(
            |it| it.key(|request| Some(request.uri.path().to_lowercase())),
            [reply("200")],
        );
        app.ask("/A").await;
        app.ask(text).await;
        assert_eq!(app.ask("/a").await, next, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_unless_it_ends_in_4xx() {
    let invalidating = ["201", "204", "303", "500", "504", "error", "panic"];
    let harmless = ["400", "401", "404", "409", "429"];
    for (heads, next) in [(&invalidating[..], INVALIDATED), (&harmless, "200 #1 hit")] {
        for head in heads {
            let app = warm(reply(head)).await;
            assert!(ending(app.begin("PUT /a")).await.starts_with(head));
            assert_eq!(app.ask("/a").await, next, "{head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_panics_in_call_invalidates() {
    let origin = Origin::new([reply("200")]);
    let service = service_fn(move |request: Request<Body>| {
        let writes = request.method() == Method::PUT;
        let response = origin.clone().call(request);
        assert!(!writes, "a scripted panic");
        response
    });
    let client = Client::new(CacheLayer::new(&Cache::memory(), MUTEX).layer(service));
    client.ask("/a").await;
    assert_eq!(ending(client.begin("PUT /a")).await, "panic");
    assert_eq!(client.ask("/a").await, INVALIDATED);
}

#[tokio::test(start_paused = true)]
async fn writes_are_never_coalesced_and_wait_at_most_100_ms_for_the_fleet() {
    let app = App::new(MUTEX, [reply("200")]);
    let (first, second) = app.both("POST /a", "POST /a").await;
    assert_ne!(first.body, second.body);
    assert!(first.took.max(second.took) <= LATENCY + ms(100));
}

#[tokio::test(start_paused = true)]
async fn what_was_filled_during_a_write_is_invalidated_at_its_end() {
    let app = App::new(MUTEX, [reply("200").after(secs(5)), reply("200")]);
    let write = app.begin("PUT /a");
    sleep(secs(1)).await;
    assert!(app.shares("/a", "/a").await);
    ending(write).await;
    assert_eq!(app.ask("/a").await, INVALIDATED);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_caller_hangs_up_invalidates_at_once_and_again_at_its_end() {
    for head in ["200", "error", "panic"] {
        let app = warm(reply(head).after(secs(5))).await;
        let write = app.begin("PUT /a");
        sleep(secs(1)).await;
        write.abort();
        ending(write).await;
        assert_eq!(app.ask("/a").await, INVALIDATED, "{head}");
        assert_eq!(app.ask("/a").await, "200 #3 hit", "{head}");
        sleep(secs(5)).await;
        assert_eq!(app.origin.ended(), 3, "{head}");
        assert_eq!(app.ask("/a").await.body, b"#4", "{head}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_write_is_dropped_at_the_fill_timeout() {
    let app = warm(reply("200").after(secs(40))).await;
    let write = app.begin("PUT /a");
    sleep(secs(1)).await;
    write.abort();
    ending(write).await;
    app.ask("/a").await;
    sleep(secs(45)).await;
    assert_eq!((app.origin.calls(), app.origin.ended()), (3, 2));
    assert_eq!(app.ask("/a").await.body, b"#4");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_never_reached_the_service_invalidates_nothing() {
    let origin = Origin::new([reply("200").after(secs(5))]);
    let layers = ServiceBuilder::new()
        .layer(CacheLayer::new(&Cache::memory(), MUTEX))
        .concurrency_limit(1);
    let client = Client::new(layers.service(origin.clone()));
    client.ask("/a").await;
    let (_busy, queued) = (client.begin("PUT /b"), client.begin("PUT /a"));
    sleep(secs(1)).await;
    queued.abort();
    sleep(secs(20)).await;
    assert_eq!(client.ask("/a").await, "200 #1 hit");
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn turned_off_a_write_invalidates_nothing_and_ends_with_its_caller() {
    let app = App::with(|it| it.invalidate_on_write(false), [reply("200")]);
    app.ask("/a").await;
    assert_eq!(app.ask("PUT /a").await, "200 #2 fwd=method");
    let write = app.begin("PUT /a");
    sleep(LATENCY / 2).await;
    write.abort();
    sleep(secs(1)).await;
    assert_eq!((app.origin.calls(), app.origin.ended()), (3, 2));
    assert_eq!(app.ask("/a").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_for_every_layer_of_its_cache() {
    let app = warm(reply("200")).await;
    let admin = CacheLayer::new(&app.cache, LOGICAL).public().ignore_host();
    let admin = Client::new(admin.layer(app.origin.clone()));
    admin.ask("DELETE /a").await;
    assert_eq!(app.ask("/a").await, INVALIDATED);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_the_locations_that_it_names_on_its_own_host() {
    for (head, invalidated) in [
        ("201 | location: /a", true),
        ("200 | content-location: /a?x=1#top", true),
        ("303 | location: /b | content-location: /a/", true),
        ("201 | location: ../a", true),
        ("201 | location: ./../../%61", true),
        ("201 | location: HTTPS://One:443/a", true),
        ("201 | location: //one/a", true),
        ("201 | location: a", false),
        ("201 | location: https://two/a", false),
        ("201 | location: https://one@two/a", false),
        ("201 | location: //two/a", false),
        ("201 | location: /b?next=https://one/a", false),
        ("409 | location: /a", false),
    ] {
        for text in ["POST /new/row | host: one:8080", "POST http://one/new/row"] {
            let app = warm(reply(head)).await;
            app.ask(text).await;
            let next = if invalidated {
                INVALIDATED
            } else {
                "200 #1 hit"
            };
            assert_eq!(app.ask("/a").await, next, "{text}: {head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_caller_hung_up_still_invalidates_its_location() {
    let app = warm(reply("201 | location: /a").after(secs(5))).await;
    let write = app.begin("POST /new");
    sleep(secs(1)).await;
    write.abort();
    sleep(secs(5)).await;
    assert_eq!(app.ask("/a").await, INVALIDATED);
}
