//! Reads that travel by POST or QUERY.

use std::{convert::Infallible, io};

use axum::{Router, body::Body, routing::post};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::StreamBody;
use tower::{Layer, service_fn};
use tower_cache_aside::{Queries, RequestBody};

use crate::harness::*;

const INVALIDATED: &str = "fwd=miss; detail=invalidated";

fn layer(policy: Policy) -> CacheLayer<Queries> {
    let is_read = |_: &Parts, body: &[u8]| body.starts_with(b"find");
    CacheLayer::queries(&Cache::memory(), policy, is_read).max_request(10)
}

fn site(layer: CacheLayer<Queries>, script: impl Into<Vec<Reply>>) -> (Client, Origin) {
    let origin = Origin::new(script);
    (Client::new(layer.layer(origin.clone())), origin)
}

async fn send(client: &Client, text: &str, body: &'static str) -> Answer {
    client.send(request(text).map(|_| body.into())).await
}

#[tokio::test(start_paused = true)]
async fn a_herd_of_reads_makes_one_call_and_invalidates_nothing() {
    for text in ["POST /", "QUERY /"] {
        let (client, origin) = site(layer(MUTEX), [reply("200")]);
        client.ask("/").await;
        let herd = (0..20).map(|_| send(&client, text, "find tea"));
        let answers = futures_util::future::join_all(herd).await;
        assert!(answers.iter().all(|it| it.body == b"#2"), "{answers:?}");
        assert_eq!(send(&client, text, "find tea").await, "200 #2 hit");
        let passing = send(&client, &format!("{text} | cookie: a=b"), "find tea").await;
        assert_eq!(passing, "200 #3 fwd=bypass; detail=credentials");
        assert_eq!(client.ask("/").await, "200 #1 hit");
        assert_eq!(origin.calls(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_has_the_method_the_content_type_and_encoding_and_the_body() {
    for layer in [layer(MUTEX), layer(MUTEX).key(|_| Some("same".into()))] {
        let (client, _) = site(layer, [reply("200")]);
        let reads = [
            ("POST / | content-length: 4", "find"),
            ("POST / | transfer-encoding: chunked", "find "),
            ("QUERY /", "find"),
            ("POST / | content-type: a/b", "find"),
            ("POST / | content-encoding: a/b", "find"),
            ("/", ""),
        ];
        for status in ["fwd=uri-miss", "hit"] {
            for (call, (text, body)) in (1..).zip(reads) {
                assert_eq!(
                    send(&client, text, body).await,
                    format!("200 #{call} {status}")
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_content_type_is_the_same_in_any_spelling() {
    let (client, _) = site(layer(MUTEX), [reply("200")]);
    for (kind, body) in [
        ("application/json; charset=utf-8", b"#1"),
        ("Application/JSON;Charset=\"UTF-8\"", b"#1"),
        ("a/b; boundary=x", b"#2"),
        ("a/b; boundary=X", b"#3"),
    ] {
        let text = format!("POST / | content-type: {kind}");
        assert_eq!(send(&client, &text, "find").await.body, body, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn anything_else_is_a_write() {
    for (text, body) in [("POST /", "add tea"), ("PUT /", "find")] {
        let (client, _) = site(layer(MUTEX), [reply("200")]);
        send(&client, "POST /", "find").await;
        assert_eq!(send(&client, text, body).await, "200 #2 fwd=method");
        assert_eq!(
            send(&client, "POST /", "find").await.cache_status(),
            INVALIDATED
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_is_refused_or_slow_invalidates_nothing() {
    let (client, _) = site(layer(MUTEX), [reply("200")]);
    client.ask("/").await;
    assert_eq!(send(&client, "QUERY /", "add").await, "200 #2 fwd=method");
    let slow = stream::once(sleep(secs(5))).map(|()| Ok::<_, Infallible>("find"));
    let slow = request("QUERY /").map(|_| Body::from_stream(slow));
    assert_eq!(client.send(slow).await, "200 #3 fwd=method");
    assert_eq!(client.ask("/").await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn the_function_may_say_that_a_body_is_neither_a_read_nor_a_write() {
    let is_read = |_: &Parts, body: &[u8]| (body != b"typo").then(|| body == b"find");
    let layer = CacheLayer::queries_or_pass(&Cache::memory(), MUTEX, is_read);
    let (client, _) = site(layer, [reply("200")]);
    for (body, answer) in [
        ("find", "200 #1 fwd=uri-miss"),
        ("typo", "200 #2 fwd=method"),
        ("typo", "200 #3 fwd=method"),
        ("find", "200 #1 hit"),
        ("add", "200 #4 fwd=method"),
        ("find", "200 #5 fwd=miss; detail=invalidated"),
    ] {
        assert_eq!(send(&client, "POST /", body).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_too_big_slow_or_torn_reaches_the_service_intact() {
    let data = |text: &'static str| Ok(Frame::data(Bytes::from(text)));
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())]);
    let too_big = "fwd=bypass; detail=request-too-big";
    for (second, pause, seen, status, then) in [
        (data("tea and rum"), 0, "find tea and rum", too_big, "hit"),
        (data("tea"), 5, "find tea", "fwd=method", INVALIDATED),
        (
            Err(io::Error::other("torn")),
            0,
            "find [torn]",
            "fwd=method",
            INVALIDATED,
        ),
        (
            Ok(Frame::trailers(trailers)),
            0,
            "find [7]",
            "fwd=method",
            INVALIDATED,
        ),
    ] {
        let echo = service_fn(async |request: Request<RequestBody>| {
            let body = Response::new(Body::new(request.into_body()));
            let read = Answer::read(body, tokio::time::Instant::now()).await;
            let end = read.trailer("sum").or(read.torn.then_some("torn"));
            let end = end.map(|end| format!("[{end}]")).unwrap_or_default();
            Ok::<_, Infallible>(Response::new(String::from_utf8(read.body).unwrap() + &end))
        });
        let client = Client::new(layer(MUTEX).layer(echo));
        assert_eq!(
            send(&client, "POST /", "find").await,
            "200 find fwd=uri-miss"
        );

        let frames = stream::iter([data("find ")]).chain(stream::once(async move {
            sleep(secs(pause)).await;
            second
        }));
        let sent = request("POST /").map(|_| Body::new(StreamBody::new(frames)));
        assert_eq!(client.send(sent).await, format!("200 {seen} {status}"));
        assert_eq!(send(&client, "POST /", "find").await.cache_status(), then);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_in_a_router_replays_its_body() {
    let handler = post(async |body: String| format!("{body}!"));
    let client = Client::new(
        Router::new()
            .route("/", handler)
            .route_layer(layer(LOGICAL)),
    );
    for (wait, status) in [
        (TTL, "fwd=uri-miss"),
        (secs(1), "hit; detail=stale"),
        (TTL, "hit"),
    ] {
        assert_eq!(
            send(&client, "POST /", "find").await,
            format!("200 find! {status}")
        );
        sleep(wait).await;
    }
    let big = send(&client, "POST /", "find tea and rum").await;
    assert_eq!(
        big,
        "200 find tea and rum! fwd=bypass; detail=request-too-big"
    );
}

/// To a POST, a condition means "fail if it matches", and a range means nothing.
#[tokio::test(start_paused = true)]
async fn only_query_is_conditional() {
    let policy = MUTEX.revalidate_for(TTL);
    for (method, answer, revalidates) in [
        ("QUERY", "304 hit", true),
        ("POST", "200 #2 fwd=bypass; detail=precondition", false),
    ] {
        let (client, origin) = site(layer(policy), [reply("200 | etag: \"1\"")]);
        let text = format!("{method} /");
        send(&client, &text, "find").await;
        let conditional = format!("{text} | if-none-match: \"1\"");
        assert_eq!(send(&client, &conditional, "find").await, answer);
        sleep(TTL).await;
        send(&client, &text, "find").await;
        assert_eq!(
            origin.last_headers().contains_key("if-none-match"),
            revalidates
        );
    }
}
