//! The cache changes no response.

use futures_util::stream;
use tonic::codec::CompressionEncoding::Gzip;

use crate::harness::*;

#[tokio::test]
async fn a_response_is_the_origins_own_on_a_miss_for_a_waiter_and_on_a_hit_in_either_tier() {
    let redis = RedisServer::start().await;
    let [here, there] = fleet(quiet(&redis).await);
    let endings = [Code::Ok, Code::NotFound, Code::Internal]
        .into_iter()
        .flat_map(|code| [Ending::InHeaders(code), Ending::InTrailers(code)])
        .chain([Ending::Ok]);
    let cases = endings.flat_map(|ending| [(ending, "identity"), (ending, "gzip")]);

    for ((ending, encoding), id) in cases.zip(1..) {
        let send = async |client: &Client| {
            let message = plain(&shop(id, &"tea ".repeat(10_000)));
            client
                .send(
                    &[("grpc-accept-encoding", encoding)],
                    stream::iter([message]),
                )
                .await
        };
        let (bare, origin) = (Origin::default(), Origin::default());
        bare.end_with(ending);
        origin.end_with(ending);
        let uncached =
            listen(|mut server, socket| server.add_service(bare).serve_with_incoming(socket)).await;
        let (_, original) = send(&uncached).await;
        if matches!(ending, Ending::Ok) {
            assert_eq!(original.body[0] == 1, encoding == "gzip");
        }
        let (near, far) = (
            serve(layer(&here), &origin).await,
            serve_around_service(layer(&there), &origin).await,
        );

        origin.hold();
        let wait = async {
            origin.until_called(1).await;
            send(&near).await
        };
        let open = async {
            near.probe.until_read(2).await;
            origin.open();
        };
        let (miss, waiter, ()) = tokio::join!(send(&near), wait, open);
        let mut answers = vec![(MISS, miss), (WAITED, waiter)];
        if !matches!(
            ending,
            Ending::InHeaders(Code::Internal) | Ending::InTrailers(Code::Internal)
        ) {
            answers.extend([
                (HIT, send(&near).await),
                (SHARED_HIT, send(&far).await),
                (HIT, send(&far).await),
            ]);
        }

        for (way, (via, wire)) in answers {
            assert_eq!(
                via.trim_end_matches("; detail=status"),
                way,
                "{ending:?}, {encoding}"
            );
            assert_eq!(wire, original, "{ending:?}, {encoding}, {way}");
        }
    }
}

#[tokio::test]
async fn a_client_reads_a_stored_status_with_its_details_and_metadata() {
    for ending in [
        Ending::InHeaders(Code::NotFound),
        Ending::InTrailers(Code::NotFound),
    ] {
        let (client, origin) = start(layer(&new_cache())).await;
        let client = client.with(|grpc| grpc.send_compressed(Gzip).accept_compressed(Gzip));
        origin.end_with(ending);

        for way in [MISS, HIT] {
            let Answer { via, result } = client.get(7).await;
            let status = result.unwrap_err();
            let bytes = status
                .metadata()
                .get_bin("x-bytes-bin")
                .unwrap()
                .to_bytes()
                .unwrap();
            assert_eq!(
                (&*via, status.message(), status.details(), &*bytes),
                (way, "100% café", &[0, 1, 254][..], &[0, 255, 10][..])
            );
        }
    }
}

#[tokio::test]
async fn an_oversized_response_passes_intact() {
    let (client, _) = start(layer(&memory().max_body(1000).build().unwrap())).await;
    let big = shop(7, &"x".repeat(50_000));

    for (call, via) in [
        (1, "fwd=uri-miss; detail=too-big"),
        (2, "fwd=bypass; detail=too-big"),
    ] {
        let answer = client.call(GET, Request::new(big.clone())).await;
        assert_eq!(answer.via, via);
        assert_eq!(
            answer.result.unwrap(),
            Shop {
                call,
                ..big.clone()
            }
        );
    }
}
