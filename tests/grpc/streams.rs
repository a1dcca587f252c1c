//! Methods that are not listed, and streams that are listed by mistake.

use futures_util::stream;
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::harness::*;

const STREAMING: &str = "fwd=bypass; detail=streaming";

/// Nothing times out in the first, so a stream that it read from would hang.
async fn unlisted_and_listed() -> [(Client, Origin); 2] {
    let impatient = memory().body_timeout(ms(50)).build().unwrap();
    [
        start(layer(&new_cache())).await,
        start(listing_streams(&impatient)).await,
    ]
}

fn listing_streams(cache: &Cache) -> CacheLayer<Grpc> {
    layer(cache).method(WATCH).method(JOIN).method(ECHO)
}

async fn next(replies: &mut Streaming<Shop>) -> Option<Shop> {
    ends(replies.message()).await.unwrap()
}

#[tokio::test]
async fn a_unary_method_that_is_not_listed_is_not_cached() {
    let (client, _) = start(layer(&new_cache())).await;
    for call in 1..=2 {
        assert_eq!(
            client.call(FIND, request(7, &[])).await.source(),
            ("fwd=method", call)
        );
    }
    assert_eq!(
        client.call("/test.Other/Get", request(7, &[])).await.code(),
        Code::Unimplemented
    );
}

#[tokio::test]
async fn a_dialogue_goes_on_turn_by_turn_whoever_speaks_first() {
    for ((client, _), expected) in unlisted_and_listed()
        .await
        .into_iter()
        .zip(["fwd=method", STREAMING])
    {
        for early in 0..3 {
            let (say, mut said) = mpsc::unbounded_channel();
            (0..early).for_each(|id| say.send(shop(id, "")).unwrap());
            let (via, mut replies) = client
                .stream(ECHO, stream::poll_fn(move |cx| said.poll_recv(cx)))
                .await;
            assert_eq!(via, expected);

            for id in 0..5 {
                if id >= early {
                    say.send(shop(id, "")).unwrap();
                }
                assert_eq!(next(&mut replies).await.unwrap().id, id);
            }
            drop(say);
            assert_eq!(next(&mut replies).await, None);
        }
    }
}

#[tokio::test]
async fn a_clients_stream_arrives_whole_each_time() {
    for ((client, origin), expected) in unlisted_and_listed()
        .await
        .into_iter()
        .zip(["fwd=method", STREAMING])
    {
        for len in [0, 0, 2, 2, 5000] {
            let notes: Vec<_> = (0..len)
                .map(|n| format!("note {n} of a long stream;"))
                .collect();
            let messages = stream::iter(notes.clone().into_iter().map(|note| shop(1, &note)));
            let (via, mut replies) = client.stream(JOIN, messages).await;
            assert_eq!(via, expected);
            assert!(
                next(&mut replies).await.unwrap().note == notes.concat(),
                "{len} notes arrive"
            );
        }
        assert_eq!(origin.calls(), 5);
    }
}

#[tokio::test]
async fn each_caller_of_a_servers_open_stream_gets_its_own_as_it_comes() {
    for (client, origin) in unlisted_and_listed().await {
        origin.hold();
        let watch = || client.stream(WATCH, stream::iter([shop(1, "")]));
        let (a, b, c) = tokio::join!(watch(), watch(), watch());
        let mut streams = [a.1, b.1, c.1];

        let mut calls = Vec::new();
        for replies in &mut streams {
            calls.push(next(replies).await.unwrap().call);
        }
        calls.sort_unstable();
        assert_eq!(calls, [1, 2, 3]);
        origin.open();
        for replies in &mut streams {
            assert_eq!(next(replies).await, None);
        }
    }
}

#[tokio::test]
async fn a_servers_short_stream_is_stored_only_if_it_looks_unary() {
    for (len, code, stored) in [
        (0, Code::Ok, false),
        (1, Code::Ok, true),
        (2, Code::Ok, false),
        (0, Code::NotFound, true),
        (2, Code::NotFound, false),
        (2, Code::Internal, false),
    ] {
        let (client, origin) = start(listing_streams(&new_cache())).await;
        origin.end_with(Ending::InTrailers(code));

        for _ in 0..2 {
            let (_, mut replies) = client.stream(WATCH, stream::iter([shop(len, "")])).await;
            for id in 0..len {
                assert_eq!(next(&mut replies).await.unwrap().id, id);
            }
            assert_eq!(
                ends(replies.message())
                    .await
                    .map_or_else(|status| status.code(), |_| Code::Ok),
                code
            );
        }
        assert_eq!(
            origin.calls(),
            if stored { 1 } else { 2 },
            "{len} messages, then {code:?}"
        );
    }
}
