//! Credentials, scopes and interceptors.

use std::sync::{Arc, Mutex};

use tonic::service::{InterceptorLayer, interceptor::InterceptedService};
use tower::Layer;

use crate::harness::*;

#[tokio::test]
async fn a_call_with_credentials_neither_reads_nor_fills() {
    let (client, origin) =
        start(layer(&new_cache()).credential_header("x-session".parse().unwrap())).await;
    let names = [
        "authorization",
        "proxy-authorization",
        "cookie",
        "x-api-key",
        "api-key",
        "x-auth-token",
        "x-access-token",
        "x-session",
    ];

    for (name, id) in names.into_iter().zip(1..) {
        let signed_in = async || client.call(GET, request(id, &[(name, "secret")])).await;
        let calls = origin.calls() as u64;
        assert_eq!(
            signed_in().await.source(),
            ("fwd=bypass; detail=credentials", calls + 1),
            "{name}"
        );
        assert_eq!(client.get(id).await.source(), (MISS, calls + 2), "{name}");
        assert_eq!(
            signed_in().await.source(),
            ("fwd=bypass; detail=credentials", calls + 3),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_public_layer_has_one_entry_for_everyone() {
    let (client, _) = start(layer(&new_cache()).public()).await;

    for (metadata, via) in [
        (("authorization", "ann"), MISS),
        (("authorization", "bob"), HIT),
        (("x-none", ""), HIT),
    ] {
        assert_eq!(
            client.call(GET, request(7, &[metadata])).await.source(),
            (via, 1)
        );
    }
}

#[derive(Clone)]
struct User(String);

fn authenticate(mut request: Request<()>) -> Result<Request<()>, Status> {
    match request
        .metadata()
        .get("authorization")
        .map(|token| token.to_str().unwrap().to_owned())
    {
        Some(token) if token == "expired" => return Err(Status::unauthenticated("")),
        Some(token) => _ = request.extensions_mut().insert(User(token)),
        None => {}
    }
    Ok(request)
}

#[tokio::test]
async fn each_user_that_an_outer_interceptor_names_has_entries_of_their_own() {
    let cache = new_cache();
    let layer = layer(&cache)
        .method(GrpcMethod::new(GET).key(|shop: &Shop| format!("shop:{}", shop.id)))
        .per_user(|request| Some(request.extensions.get::<User>()?.0.clone()));
    let client = listen(|server, socket| {
        let mut server = server
            .layer(InterceptorLayer::new(authenticate))
            .layer(layer);
        server
            .add_service(Origin::default())
            .serve_with_incoming(socket)
    })
    .await;
    let get_as = async |user| {
        client
            .call(GET, request(7, &[("authorization", user)]))
            .await
    };

    for via in [MISS, HIT] {
        assert_eq!(get_as("ann").await.source(), (via, 1));
        assert_eq!(get_as("bob").await.source(), (via, 2));
    }
    assert_eq!(get_as("expired").await.code(), Code::Unauthenticated);
    assert_eq!(
        get_as("").await.source(),
        ("fwd=bypass; detail=no-identity", 3)
    );
    assert_eq!(
        client.get(7).await.source(),
        ("fwd=bypass; detail=no-identity", 4)
    );

    cache.invalidate_key("shop:7").await.unwrap();
    assert_eq!(get_as("ann").await.source(), (INVALIDATED, 5));
    assert_eq!(get_as("bob").await.source(), (INVALIDATED, 6));
}

#[tokio::test]
async fn a_hit_skips_the_interceptors_inside_the_layer_and_no_others() {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let named = |name: &'static str| {
        let ran = ran.clone();
        move |request: Request<()>| {
            ran.lock().unwrap().push(name);
            Ok(request)
        }
    };
    // What a generated `with_interceptor` makes.
    let service = || InterceptedService::new(Origin::default(), named("inside"));
    let on_server = listen(|server, socket| {
        let mut server = server
            .layer(InterceptorLayer::new(named("outside")))
            .layer(layer(&new_cache()));
        server.add_service(service()).serve_with_incoming(socket)
    })
    .await;
    let around_service = listen(|mut server, socket| {
        let cached = layer(&new_cache()).layer(service());
        server
            .add_service(InterceptedService::new(cached, named("outside")))
            .serve_with_incoming(socket)
    })
    .await;

    for client in [on_server, around_service] {
        for (via, expected) in [(MISS, &["outside", "inside"][..]), (HIT, &["outside"])] {
            assert_eq!(client.get(7).await.via, via);
            assert_eq!(std::mem::take(&mut *ran.lock().unwrap()), expected);
        }
    }
}

#[tokio::test]
async fn each_tenant_has_calls_and_invalidations_of_its_own() {
    let cache = new_cache();
    let name = |it: &http::request::Parts| Some(it.headers.get("x-shop")?.to_str().ok()?.into());
    let (client, _) = start(layer(&cache).tenant(name)).await;
    let get = async |shop| client.call(GET, request(7, &[("x-shop", shop)])).await;
    for via in [MISS, HIT] {
        assert_eq!(get("a").await.source(), (via, 1));
        assert_eq!(get("b").await.source(), (via, 2));
    }
    cache.tenant("a").invalidate_path(GET).await.unwrap();
    assert_eq!(get("a").await.source().1, 3);
    assert_eq!(get("b").await.source(), (HIT, 2));
    let passed = client.get(7).await;
    assert_eq!(passed.source(), ("fwd=bypass; detail=no-tenant", 4));
}
