//! One fill for many calls, under each policy, deadline and cap.

use futures_util::{future::join_all, stream};
use tower::util::MapResponseLayer;
use tower_cache_aside::{Overloaded, ResponseBody};

use crate::harness::*;

#[tokio::test]
async fn a_thousand_calls_on_four_servers_make_one_origin_call() {
    let redis = RedisServer::start().await;
    let [a, b, c, d] = fleet(quiet(&redis).await);
    let origin = Origin::default();
    let clients = [
        serve(layer(&a), &origin).await,
        serve(layer(&b), &origin).await,
        serve_around_service(layer(&c), &origin).await,
        serve_around_service(layer(&d), &origin).await,
    ];

    origin.hold();
    let herd: Vec<_> = (0..1000).map(|n| clients[n % 4].spawn_get(7)).collect();
    for client in &clients {
        client.probe.until_read(250).await;
    }
    origin.open();

    for answer in join_all(herd).await {
        assert_eq!(
            answer.unwrap().result.unwrap(),
            Shop {
                call: 1,
                ..shop(7, "")
            }
        );
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_call_whose_message_is_late_is_cached_all_the_same() {
    let (client, _) = start(layer(&new_cache())).await;
    client.get(7).await;

    // As long as a lost packet or a busy server may take.
    let late = async {
        tokio::time::sleep(ms(600)).await;
        plain(&shop(7, ""))
    };
    assert_eq!(client.send(&[], stream::once(late)).await.0, HIT);
}

#[tokio::test]
async fn a_method_has_its_own_policy_or_else_the_layers() {
    let (client, origin) =
        start(layer(&new_cache()).method(GrpcMethod::new(FIND).policy(STALE))).await;
    let find = async || client.call(FIND, request(7, &[])).await;
    client.get(7).await;
    find().await;

    origin.hold();
    eventually("the method's lifetime is over", async || {
        find().await.via == STALE_HIT
    })
    .await;
    origin.until_called(3).await;
    assert_eq!(find().await.source(), (STALE_HIT, 2));
    origin.open();

    eventually("the refresh is served", async || {
        find().await.source().1 > 2
    })
    .await;
    assert_eq!(client.get(7).await.source(), (HIT, 1));
}

#[tokio::test]
async fn a_stale_value_stands_in_for_a_server_error_wherever_its_status_is() {
    for ending in [
        Ending::InHeaders(Code::Internal),
        Ending::InTrailers(Code::Internal),
    ] {
        let policy = Policy::mutex(ms(1)).stale_if_error(HOUR);
        let (client, origin) = start(CacheLayer::grpc(&new_cache(), policy).method(GET)).await;
        client.get(7).await;

        origin.end_with(ending);
        eventually("the value expires", async || client.get(7).await.via != HIT).await;
        assert_eq!(client.get(7).await.source(), (STALE_HIT, 1), "{ending:?}");
    }
}

/// tonic ends a call that is past its deadline with `CANCELLED`.
async fn time_out(client: &Client) {
    let mut request = request(7, &[]);
    request.set_timeout(ms(50));
    assert_eq!(client.call(GET, request).await.code(), Code::Cancelled);
}

#[tokio::test]
async fn a_waiter_keeps_its_own_deadline() {
    let (client, origin) = start(layer(&new_cache())).await;
    origin.hold();
    let leader = client.spawn_get(7);
    origin.until_called(1).await;
    let patient = client.spawn_get(7);
    client.probe.until_read(2).await;

    time_out(&client).await;
    origin.open();

    assert_eq!(leader.await.unwrap().source(), (MISS, 1));
    assert_eq!(patient.await.unwrap().source(), (WAITED, 1));
}

#[tokio::test]
async fn the_fill_outlives_its_leaders_deadline_and_never_sees_it() {
    let (client, origin) = start(layer(&new_cache())).await;
    origin.hold();
    eventually("a call leads before its deadline", async || {
        time_out(&client).await;
        origin.calls() > 0
    })
    .await;
    client.probe.until_idle().await;
    origin.open();

    assert_eq!(client.get(7).await.source().1, 1);
    assert!(!origin.last_metadata().contains_key("grpc-timeout"));
}

#[tokio::test]
async fn a_call_past_the_cache_keeps_its_deadline() {
    let (client, origin) = start(layer(&new_cache())).await;
    origin.end_with(Ending::Edited(|response| {
        _ = response.extensions_mut().insert(Directive::new().skip())
    }));
    client.get(7).await;

    for (path, via) in [(FIND, "fwd=method"), (GET, "fwd=bypass; detail=skipped")] {
        assert_eq!(
            client
                .call(path, request(7, &[("grpc-timeout", "1H")]))
                .await
                .via,
            via
        );
        assert_eq!(origin.last_metadata().get("grpc-timeout").unwrap(), "1H");
    }
}

#[tokio::test]
async fn a_call_over_the_cap_gets_a_marked_unavailable() {
    let cache = memory()
        .max_origin_calls(1)
        .queue_wait(ms(1))
        .build()
        .unwrap();
    let origin = Origin::default();
    let show_mark = MapResponseLayer::new(|mut response: http::Response<ResponseBody>| {
        if response.extensions().get::<Overloaded>().is_some() {
            response.headers_mut().insert("x-marked", 1.into());
        }
        response
    });
    let client = listen(|server, socket| {
        server
            .layer(show_mark)
            .layer(layer(&cache))
            .add_service(origin.clone())
            .serve_with_incoming(socket)
    })
    .await;
    client.get(1).await;
    origin.hold();
    let leader = client.spawn_get(2);
    origin.until_called(2).await;

    let shed = client.get(3).await;
    assert_eq!(
        (&*shed.via, shed.code()),
        ("detail=overloaded", Code::Unavailable)
    );
    assert!(shed.result.unwrap_err().metadata().contains_key("x-marked"));
    assert_eq!(client.get(1).await.source(), (HIT, 1));
    assert_eq!(client.stream(ECHO, stream::empty()).await.0, "fwd=method");

    origin.open();
    leader.await.unwrap();
    assert_eq!(client.get(3).await.source(), (MISS, 4));
}

#[tokio::test]
async fn a_cache_that_is_off_passes_every_call() {
    let cache = new_cache();
    let (client, _) = start(layer(&cache)).await;
    client.get(7).await;

    cache.set_enabled(false);
    assert_eq!(
        client.get(7).await.source(),
        ("fwd=bypass; detail=disabled", 2)
    );
    cache.set_enabled(true);
    assert_eq!(client.get(7).await.source(), (HIT, 1));
}

#[tokio::test]
async fn a_handlers_panic_fails_its_own_call_alone() {
    let (client, origin) = start(layer(&new_cache())).await;
    origin.end_with(Ending::Edited(|ok| {
        assert_ne!(ok.get_ref().call, 1, "the handler panics")
    }));
    origin.hold();
    let leader = client.spawn_get(7);
    origin.until_called(1).await;
    let waiters = [client.spawn_get(7), client.spawn_get(7)];
    client.probe.until_read(3).await;
    origin.open();

    assert_ne!(leader.await.unwrap().code(), Code::Ok);
    for waiter in join_all(waiters).await {
        assert_eq!(waiter.unwrap().source().1, 2);
    }
}

#[tokio::test]
async fn a_client_caches_its_own_calls() {
    let (server, origin) = start(CacheLayer::grpc(&new_cache(), MUTEX)).await;
    let cached = tower::Layer::layer(&layer(&new_cache()), server.channel);
    let mut client = tonic::client::Grpc::new(cached);
    for _ in 0..2 {
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<Shop, Shop>::default();
        let answer = client.unary(request(7, &[]), GET.parse().unwrap(), codec);
        assert_eq!(answer.await.unwrap().into_inner().id, 7);
    }
    assert_eq!(origin.calls(), 1);
}
