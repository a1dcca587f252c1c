//! Which calls share an entry.

use futures_util::stream;
use prost::Message;
use tonic::codec::CompressionEncoding::Gzip;

use crate::harness::*;

#[tokio::test]
async fn the_method_the_message_and_chosen_metadata_tell_calls_apart() {
    let layer = layer(&new_cache())
        .method(FIND)
        .key_header("x-locale".parse().unwrap());
    let (client, _) = start(layer).await;
    let calls: [(_, _, &[_]); 8] = [
        (GET, 7, &[]),
        (FIND, 7, &[]),
        (GET, 8, &[]),
        // A message of no bytes.
        (GET, 0, &[]),
        (GET, 7, &[("x-locale", "")]),
        (GET, 7, &[("x-locale", "de")]),
        (GET, 7, &[("x-locale", "fr")]),
        (GET, 7, &[("x-locale", "de"), ("x-locale", "fr")]),
    ];

    for via in [MISS, HIT] {
        for ((path, id, metadata), call) in calls.into_iter().zip(1..) {
            assert_eq!(
                client.call(path, request(id, metadata)).await.source(),
                (via, call)
            );
        }
    }
}

#[tokio::test]
async fn each_pair_of_encodings_has_its_own_entry() {
    for method in [
        GrpcMethod::new(GET),
        GrpcMethod::new(GET).key(|shop: &Shop| shop.id.to_string()),
    ] {
        let (client, _) = start(layer(&new_cache()).method(method)).await;
        let clients = [
            client.with(|grpc| grpc.accept_compressed(Gzip)),
            client.with(|grpc| grpc.send_compressed(Gzip)),
            client.with(|grpc| grpc.send_compressed(Gzip).accept_compressed(Gzip)),
            client,
        ];

        for via in [MISS, HIT] {
            for (client, call) in clients.iter().zip(1..) {
                assert_eq!(client.get(7).await.source(), (via, call));
            }
        }
    }
}

#[tokio::test]
async fn a_deadline_a_trace_id_and_other_metadata_are_not_in_the_key() {
    let (client, origin) = start(layer(&new_cache())).await;
    client
        .call(GET, request(7, &[("x-request-id", "first")]))
        .await;
    assert_eq!(origin.last_metadata().get("x-request-id").unwrap(), "first");

    for metadata in [
        ("grpc-timeout", "1H"),
        (
            "traceparent",
            "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        ),
        ("x-request-id", "second"),
        ("cache-control", "no-cache"),
    ] {
        assert_eq!(
            client.call(GET, request(7, &[metadata])).await.source(),
            (HIT, 1),
            "{metadata:?}"
        );
    }
}

#[tokio::test]
async fn only_a_call_of_grpc_is_cached_and_each_codec_apart() {
    let (client, _) = start(layer(&new_cache())).await;

    for (content_type, first, second) in [
        ("application/grpc", MISS, HIT),
        ("application/grpc+json", MISS, HIT),
        ("application/grpc-web", "fwd=method", "fwd=method"),
        ("application/json", "fwd=method", "fwd=method"),
    ] {
        for expected in [first, second] {
            let (via, _) = client
                .send(
                    &[("content-type", content_type)],
                    stream::iter([plain(&shop(7, ""))]),
                )
                .await;
            assert_eq!(via, expected, "{content_type}");
        }
    }
}

#[tokio::test]
async fn a_message_is_the_same_however_its_frames_are_cut() {
    let (client, _) = start(layer(&new_cache())).await;
    let message = plain(&shop(7, "tea"));
    client.send(&[], stream::iter([message.clone()])).await;

    for cut in 0..=message.len() {
        let pieces = [message.slice(..cut), message.slice(cut..)];
        assert_eq!(
            client.send(&[], stream::iter(pieces)).await.0,
            HIT,
            "cut at {cut}"
        );
    }
}

#[tokio::test]
async fn a_request_over_the_limit_passes_intact() {
    const TOO_BIG: &str = "fwd=bypass; detail=request-too-big";
    let digits = |len| {
        (0..len)
            .map(|n: u32| char::from(b'0' + (n % 7) as u8))
            .collect::<String>()
    };
    let at_limit = shop(7, &digits(1000));
    let (client, _) = start(layer(&new_cache()).max_request(at_limit.encoded_len())).await;

    let calls = [
        (1000, MISS, 1),
        (1000, HIT, 1),
        (1001, TOO_BIG, 2),
        (1001, TOO_BIG, 3),
        (3 << 20, TOO_BIG, 4),
    ];
    for (len, via, call) in calls {
        let answer = client.call(GET, Request::new(shop(7, &digits(len)))).await;
        assert_eq!(answer.source(), (via, call));
        assert!(
            answer.result.unwrap().note == digits(len),
            "{len} bytes arrive"
        );
    }
}

#[tokio::test]
async fn a_malformed_request_gets_the_origins_own_answer_and_stores_nothing() {
    let bare = listen(|mut server, socket| {
        server
            .add_service(Origin::default())
            .serve_with_incoming(socket)
    })
    .await;
    let (client, _) = start(layer(&new_cache())).await;
    let whole = plain(&shop(7, "tea"));

    for bytes in [
        whole.slice(..0),
        whole.slice(..3),
        whole.slice(..7),
        framed(false, &[255]),
        framed(true, b"no"),
    ] {
        let (_, original) = bare.send(&[], stream::iter([bytes.clone()])).await;
        for _ in 0..2 {
            let (via, wire) = client.send(&[], stream::iter([bytes.clone()])).await;
            assert!(via.starts_with("fwd="), "{bytes:?}: {via}");
            assert_eq!(wire, original, "{bytes:?}");
        }
    }
}

#[tokio::test]
async fn a_method_may_be_named_as_protobuf_names_it() {
    for name in ["test.Shops.Get", ".test.Shops.Get", " test.Shops/Get "] {
        let cache = new_cache();
        let (client, _) = start(CacheLayer::grpc(&cache, MUTEX).method(name)).await;
        client.get(7).await;
        assert_eq!(client.get(7).await.source(), (HIT, 1), "{name}");
        cache.invalidate_path(name).await.unwrap();
        assert_eq!(client.get(7).await.source(), (INVALIDATED, 2), "{name}");
    }
}

#[tokio::test]
async fn a_prefix_reaches_the_methods_of_a_service() {
    let cache = new_cache();
    let (client, _) = start(layer(&cache)).await;
    client.get(7).await;
    for (prefix, source) in [("/test.Shop", (HIT, 1)), ("/test.Shops", (INVALIDATED, 2))] {
        let purge = tower_cache_aside::Invalidation::new().prefix(prefix);
        cache.invalidate(purge).await.unwrap();
        assert_eq!(client.get(7).await.source(), source, "{prefix}");
    }
}

#[tokio::test]
async fn servers_that_share_a_cache_are_told_apart_by_host_or_partition() {
    type Options = fn(CacheLayer<Grpc>, &str) -> CacheLayer<Grpc>;
    let cases: [(Options, _); 3] = [
        (|it, _| it, HIT),
        // Each listens on a port of its own.
        (|it, _| it.key_header(http::header::HOST), MISS),
        (|it, name| it.partition(name), MISS),
    ];
    for (options, via) in cases {
        let cache = new_cache();
        let (a, _) = start(options(layer(&cache), "a")).await;
        let (b, _) = start(options(layer(&cache), "b")).await;
        a.get(7).await;
        assert_eq!(b.get(7).await.via, via);
        assert_eq!(a.get(7).await.via, HIT);
    }
}
