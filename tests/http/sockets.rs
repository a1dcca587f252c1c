//! The layer between hyper's server and client, over HTTP/1.1 and HTTP/2 on loopback.
//!
//! The clock is real here, so nothing waits for it.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use axum::{Router, body::Body, extract::Request, routing::get};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::{net::TcpListener, sync::Semaphore};
use tower::{Service, ServiceExt};

use crate::harness::{Step::*, *};

const HTTP2: [bool; 2] = [false, true];

/// Serves `router` behind a layer until the test's runtime ends.
async fn serve(settings: CacheBuilder, router: Router) -> SocketAddr {
    let hour = secs(3600);
    let cache = settings
        .body_timeout(hour)
        .fill_timeout(hour)
        .pass_ttl(hour);
    let layer = CacheLayer::new(&cache.build().unwrap(), Policy::mutex(hour));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router.layer(layer)).into_future());
    address
}

fn connect(address: SocketAddr, http2: bool) -> Client {
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    let client = builder.http2_only(http2).build_http::<Body>();
    Client::new(client.map_request(move |mut request: Request| {
        *request.uri_mut() = format!("http://{address}{}", request.uri())
            .parse()
            .unwrap();
        request
    }))
}

fn scripted(script: impl IntoIterator<Item = Reply>) -> Router {
    let origin = Origin::new(Vec::from_iter(script.into_iter().map(|it| it.after(ms(0)))));
    let handler = async move |request: Request| origin.clone().call(request).await.unwrap();
    Router::new().fallback(handler)
}

async fn start(http2: bool, script: impl IntoIterator<Item = Reply>) -> Client {
    connect(serve(Cache::builder(), scripted(script)).await, http2)
}

#[tokio::test]
async fn both_versions_share_one_entry() {
    let hops = reply("200 | connection: keep-alive | keep-alive: timeout=5");
    let address = serve(Cache::builder(), scripted([hops])).await;
    let [old, new] = HTTP2.map(|http2| connect(address, http2));
    let (first, second) = tokio::join!(old.together(["/"; 20]), new.together(["/"; 20]));
    for ending in first.iter().chain(&second) {
        assert!(ending.starts_with("200 #1 "), "{ending}");
    }
}

#[tokio::test]
async fn trailers_survive_a_miss_and_a_hit() {
    for http2 in HTTP2 {
        let summed = reply("200 | trailer: x-sum").body([Number, Trailers("x-sum: 1")]);
        let client = start(http2, [summed]).await;
        for expected in ["200 #1 fwd=uri-miss", "200 #1 hit"] {
            let answer = client.ask("/ | te: trailers").await;
            assert_eq!(answer, expected);
            assert_eq!(answer.trailer("x-sum"), Some("1"), "{answer}, {http2}");
        }
    }
}

#[tokio::test]
async fn answers_without_a_body_leave_the_connection_usable() {
    for http2 in HTTP2 {
        let chunked = reply("200 | etag: \"v1\" | transfer-encoding: chunked").body([Number]);
        let client = start(http2, [chunked, reply("204").body([])]).await;
        for (text, expected) in [
            ("/ | if-none-match: \"v1\"", "304 fwd=uri-miss"),
            ("/ | if-none-match: \"v1\"", "304 hit"),
            ("HEAD /", "200 hit"),
            ("/empty", "204 fwd=uri-miss"),
            ("/empty", "204 hit"),
            ("/", "200 #1 hit"),
        ] {
            assert_eq!(client.ask(text).await, expected, "{text}, {http2}");
        }
    }
}

#[tokio::test]
async fn head_states_no_length_but_the_bodys() {
    for http2 in HTTP2 {
        for steps in [&[Number][..], &[Number, Trailers("x-sum: 1")]] {
            let client = start(http2, [reply("200").body(steps)]).await;
            client.ask("/").await;
            let head = client.ask("HEAD /").await;
            assert_eq!(head, "200 hit");
            assert_eq!(
                head.header("content-length"),
                Some("2"),
                "{steps:?}, {http2}"
            );
        }
    }
}

#[tokio::test]
async fn a_big_body_arrives_whole_stored_or_not() {
    let expected: Vec<_> = (0..32).flat_map(|at| [at; 32 << 10]).collect();
    for http2 in HTTP2 {
        for (max_body, second) in [(1 << 20, "hit"), (100_000, "fwd=bypass; detail=too-big")] {
            let router = scripted([reply("200").body([Filler(32 << 10); 32])]);
            let client = connect(
                serve(Cache::builder().max_body(max_body), router).await,
                http2,
            );
            let answers = [client.ask("/").await, client.ask("/").await];
            assert_eq!(answers[1].cache_status(), second);
            assert!(answers.iter().all(|it| it.body == expected && !it.torn));
        }
    }
}

#[tokio::test]
async fn a_torn_body_never_looks_whole_to_the_client() {
    for http2 in HTTP2 {
        let client = start(http2, [reply("200").body([Number, Tear]), reply("200")]).await;
        let first = ending(client.begin("/")).await;
        assert!(first == "error" || first.contains("[torn]"), "{first}");
        assert_eq!(client.ask("/").await, "200 #2 fwd=uri-miss");
    }
}

#[tokio::test]
async fn the_leader_reads_a_frame_before_the_next_exists_and_may_then_hang_up() {
    for http2 in HTTP2 {
        let gate = Arc::new(Semaphore::new(0));
        let handler = {
            let gate = gate.clone();
            async move || {
                let rest = stream::once(async move {
                    gate.acquire().await.unwrap().forget();
                    "second"
                });
                let frames = stream::iter(["first "]).chain(rest);
                Body::from_stream(frames.map(Ok::<_, Infallible>))
            }
        };
        let address = serve(Cache::builder(), Router::new().route("/", get(handler))).await;
        let leader = connect(address, http2).open(request("/")).await.unwrap();
        let frame = leader.into_body().frame().await.unwrap().unwrap();
        assert_eq!(frame.into_data().unwrap(), Bytes::from("first "));
        gate.add_permits(2);
        let next = connect(address, http2).ask("/").await;
        assert_eq!(next.body, b"first second");
        assert_eq!(gate.available_permits(), 1);
    }
}
