//! Keys, tags and guards from the decoded message, and invalidation by them.

use std::{convert::Infallible, io::Write};

use bytes::Bytes;
use flate2::{Compression, write::ZlibEncoder};
use futures_util::stream;
use prost::Message;
use tonic::codec::CompressionEncoding::Gzip;
use tower_cache_aside::Invalidation;

use crate::harness::*;

fn by_id() -> GrpcMethod {
    GrpcMethod::new(GET).key(|shop: &Shop| format!("shop:{}", shop.id))
}

#[tokio::test]
async fn a_key_hook_joins_the_spellings_of_a_message() {
    // The id 7: as prost writes it, as a longer varint, after an id that it replaces, and before a
    // field that is unknown.
    let spellings: [&[u8]; 4] = [&[8, 7], &[8, 0x87, 0], &[8, 1, 8, 7], &[8, 7, 0x78, 1]];
    for (method, calls) in [(GrpcMethod::new(GET), 4), (by_id(), 1)] {
        let (client, origin) = start(layer(&new_cache()).method(method)).await;
        for spelling in spellings {
            let (_, wire) = client
                .send(&[], stream::iter([framed(false, spelling)]))
                .await;
            assert_eq!(Shop::decode(&wire.body[5..]).unwrap().id, 7);
        }
        assert_eq!(origin.calls(), calls);
    }
}

#[tokio::test]
async fn two_methods_with_one_key_share_its_invalidation_but_no_entry() {
    let cache = new_cache();
    let find = GrpcMethod::new("test.Shops/Find").key(|shop: &Shop| format!("shop:{}", shop.id));
    let (client, _) = start(layer(&cache).method(by_id()).method(find)).await;

    for (via, first) in [(MISS, 1), (INVALIDATED, 3)] {
        assert_eq!(
            client.call(GET, request(7, &[])).await.source(),
            (via, first)
        );
        assert_eq!(
            client.call(FIND, request(7, &[])).await.source(),
            (via, first + 1)
        );
        cache.invalidate_key("shop:7").await.unwrap();
    }
}

#[tokio::test]
async fn an_invalidation_in_another_process_ends_what_it_names_in_every_encoding() {
    let redis = RedisServer::start().await;
    let [cache, writer] = fleet(quiet(&redis).await);
    let method = by_id().tags(|shop: &Shop| [format!("row:{}", shop.id)]);
    let (client, origin) = start(layer(&cache).method(method)).await;
    origin.end_with(Ending::Edited(|ok| {
        let id = ok.get_ref().id;
        ok.extensions_mut()
            .insert(Directive::new().tag(format!("directive:{id}")));
        ok.metadata_mut()
            .insert("cache-tag", format!("header:{id}").parse().unwrap());
    }));
    let gzip = client.with(|grpc| grpc.send_compressed(Gzip).accept_compressed(Gzip));
    let ways = async || {
        [
            client.get(7).await.via,
            gzip.get(7).await.via,
            client.get(8).await.via,
        ]
    };
    ways().await;

    let none = Invalidation::new;
    for (what, seven, eight) in [
        (none().key("shop:7"), INVALIDATED, HIT),
        (none().tag("row:7"), INVALIDATED, HIT),
        (none().tag("directive:7"), INVALIDATED, HIT),
        (none().tag("header:7"), INVALIDATED, HIT),
        (none().path(GET), INVALIDATED, INVALIDATED),
        (none().path(FIND).tag("shop:7").key("row:7"), HIT, HIT),
    ] {
        ends(writer.invalidate(what)).await.unwrap();
        assert_eq!(ways().await, [seven, seven, eight]);
    }
}

#[tokio::test]
async fn an_invalidation_ends_absence_and_a_fill_that_is_running() {
    let cache = new_cache();
    let (client, origin) = start(layer(&cache).method(by_id())).await;
    origin.end_with(Ending::InHeaders(Code::NotFound));
    client.get(7).await;
    origin.end_with(Ending::Ok);
    cache.invalidate_key("shop:7").await.unwrap();

    origin.hold();
    let outdated = client.spawn_get(7);
    origin.until_called(2).await;
    cache.invalidate_key("shop:7").await.unwrap();
    origin.open();

    assert_eq!(outdated.await.unwrap().source(), (INVALIDATED, 2));
    assert_eq!(client.get(7).await.source().1, 3);
}

#[tokio::test]
async fn a_guard_answers_not_found_without_the_origin() {
    let cache = new_cache();
    let guard = cache.guard("shops", 1000, 1e-6).unwrap();
    let method =
        GrpcMethod::new(GET).guard(&guard, |shop: &Shop| (shop.id != 0).then_some(shop.id));
    let (client, _) = start(layer(&cache).method(method)).await;
    assert_eq!(
        client.get(9).await.source(),
        (MISS, 1),
        "it admits until it is built"
    );
    guard
        .rebuild(stream::iter([Ok::<_, Infallible>(7)]))
        .await
        .unwrap();

    for client in [&client, &client.with(|grpc| grpc.send_compressed(Gzip))] {
        let rejected = client.get(8).await;
        assert_eq!(
            (&*rejected.via, rejected.code()),
            ("hit; detail=guard", Code::NotFound)
        );
    }
    assert_eq!(client.get(7).await.source(), (MISS, 2));
    assert_eq!(
        client.get(0).await.source(),
        (MISS, 3),
        "it admits a call without an id"
    );
    guard.add(8).await.unwrap();
    assert_eq!(client.get(8).await.source(), (MISS, 4));
}

fn deflated(shop: &Shop) -> Bytes {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&shop.encode_to_vec()).unwrap();
    framed(true, &encoder.finish().unwrap())
}

#[tokio::test]
async fn a_call_that_a_hook_cannot_read_passes() {
    let cache = new_cache();
    let guard = cache.guard("shops", 1000, 0.01).unwrap();
    let methods = [
        by_id(),
        GrpcMethod::new(GET).tags(|_: &Shop| ["shops"]),
        GrpcMethod::new(GET).guard(&guard, |shop: &Shop| Some(shop.id)),
    ];
    for (hook, method) in ["key", "tags", "guard"].into_iter().zip(methods) {
        let (client, origin) = start(layer(&cache).method(method)).await;
        let cases = [
            (
                "identity",
                framed(false, &[255]),
                "fwd=bypass; detail=no-key",
            ),
            (
                "zstd",
                framed(true, b"unknown"),
                "fwd=bypass; detail=no-key",
            ),
            (
                "gzip",
                framed(true, b"damaged"),
                "fwd=bypass; detail=no-key",
            ),
            (
                "deflate",
                deflated(&shop(7, &" ".repeat(1 << 20))),
                "fwd=bypass; detail=request-too-big",
            ),
            // The hook reads this one, though the origin does not.
            (
                "deflate",
                deflated(&shop(7, "")),
                "fwd=uri-miss; detail=status",
            ),
        ];
        for ((encoding, message, expected), calls) in cases.into_iter().zip(1..) {
            let (via, _) = client
                .send(&[("grpc-encoding", encoding)], stream::iter([message]))
                .await;
            assert_eq!(
                (&*via, origin.calls()),
                (expected, calls),
                "{hook}, {encoding}"
            );
        }
    }
}
