//! Which statuses are stored or shared.

use futures_util::{future::join_all, stream};
use http_body_util::Full;
use tower::util::MapResponseLayer;

use crate::harness::*;

const SERVER_ERRORS: [Code; 4] = [
    Code::Unknown,
    Code::Internal,
    Code::Unavailable,
    Code::DataLoss,
];

fn every_ending() -> impl Iterator<Item = (Code, Ending)> {
    (0..=16).map(Code::from).flat_map(|code| {
        [
            (code, Ending::InHeaders(code)),
            (code, Ending::InTrailers(code)),
        ]
    })
}

#[tokio::test]
async fn only_ok_and_not_found_are_stored() {
    for (code, ending) in every_ending() {
        let cache = new_cache();
        let (client, origin) = start(layer(&cache)).await;
        origin.end_with(ending);

        let (first, second) = (client.get(7).await, client.get(7).await);

        let stored = matches!(code, Code::Ok | Code::NotFound);
        assert_eq!((first.code(), second.code()), (code, code));
        assert_eq!(origin.calls(), if stored { 1 } else { 2 }, "{ending:?}");
        assert!(
            second.via.starts_with(if stored { HIT } else { MISS }),
            "{ending:?}: {second:?}"
        );
        assert_eq!(
            cache.stats().absent_hits,
            u64::from(code == Code::NotFound),
            "{ending:?}"
        );
    }
}

#[tokio::test]
async fn waiters_share_a_server_error_but_no_status_that_is_particular_to_its_call() {
    for (code, ending) in every_ending() {
        let (client, origin) = start(layer(&new_cache())).await;
        origin.end_with(ending);
        origin.hold();
        let leader = client.spawn_get(7);
        origin.until_called(1).await;
        origin.end_with(Ending::Ok);
        let waiters = [client.spawn_get(7), client.spawn_get(7)];
        client.probe.until_read(3).await;
        origin.open();

        let shared = matches!(code, Code::Ok | Code::NotFound) || SERVER_ERRORS.contains(&code);
        assert_eq!(leader.await.unwrap().code(), code);
        for waiter in join_all(waiters).await {
            assert_eq!(
                waiter.unwrap().code(),
                if shared { code } else { Code::Ok },
                "{ending:?}"
            );
        }
        assert_eq!(origin.calls(), if shared { 1 } else { 2 }, "{ending:?}");
    }
}

#[tokio::test]
async fn a_handler_overrules_ok() {
    type Edit = fn(&mut tonic::Response<Shop>);
    let cases: [(Edit, &str, u64); 5] = [
        (
            |ok| _ = ok.extensions_mut().insert(Directive::new().absent()),
            HIT,
            1,
        ),
        (
            |ok| _ = ok.extensions_mut().insert(Directive::new().failed()),
            MISS,
            0,
        ),
        (
            |ok| _ = ok.extensions_mut().insert(Directive::new().skip()),
            "fwd=bypass; detail=skipped",
            0,
        ),
        (
            |ok| _ = ok.metadata_mut().insert("set-cookie", 1.into()),
            "fwd=bypass; detail=set-cookie",
            0,
        ),
        (
            |ok| {
                _ = ok
                    .metadata_mut()
                    .insert("cache-control", "private".parse().unwrap())
            },
            "fwd=bypass; detail=private",
            0,
        ),
    ];
    for (edit, via, absent_hits) in cases {
        let cache = new_cache();
        let (client, origin) = start(layer(&cache)).await;
        origin.end_with(Ending::Edited(edit));
        client.get(7).await;

        let second = client.get(7).await;
        assert_eq!(second.via.trim_end_matches("; detail=status"), via);
        assert_eq!(
            (second.code(), cache.stats().absent_hits),
            (Code::Ok, absent_hits)
        );
    }
}

#[tokio::test]
async fn a_response_without_a_status_is_not_stored() {
    for http_status in [200, 404, 429, 503] {
        let proxy = MapResponseLayer::new(move |_| {
            let body = Full::new(plain(&shop(7, "")));
            http::Response::builder()
                .status(http_status)
                .body(body)
                .unwrap()
        });
        let origin = Origin::default();
        let client = listen(|server, socket| {
            let mut server = server.layer(layer(&new_cache())).layer(proxy);
            server
                .add_service(origin.clone())
                .serve_with_incoming(socket)
        })
        .await;

        for calls in 1..=2 {
            let (via, _) = client.send(&[], stream::iter([plain(&shop(7, ""))])).await;
            assert_eq!(
                (&*via, origin.calls()),
                ("fwd=uri-miss; detail=status", calls),
                "{http_status}"
            );
        }
    }
}
