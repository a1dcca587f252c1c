//! Each layer and the admin service, around services whose types are erased.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body, extract::State, routing::get};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneService};
use tower_cache_aside::{CacheLayer, RequestBody};

use crate::app::*;

type Page = Response<BoxBody<Bytes, BoxError>>;

fn origin<B: Send + 'static>(app: &App) -> BoxCloneService<Request<B>, Page, BoxError> {
    let repo = app.repo.clone();
    BoxCloneService::new(service_fn(move |_| {
        let repo = repo.clone();
        async move {
            let name = repo.find_boxed(7).await?.unwrap_or_default();
            Ok(Response::new(Full::from(name).map_err(Into::into).boxed()))
        }
    }))
}

fn request(method: &str, path: &str) -> Request<Body> {
    let request = Request::builder().method(method).uri(path);
    request.body(Body::empty()).unwrap()
}

async fn text(body: Body) -> Option<String> {
    let bytes = axum::body::to_bytes(body, usize::MAX).await.ok()?;
    String::from_utf8(bytes.into()).ok()
}

is_send!(the_http_layer_wraps_a_boxed_service, |app| {
    let mut service = CacheLayer::new(&app.cache, policy()).layer(origin::<Body>(&app));
    let response = service.call(request("GET", "/")).await.unwrap();
    assert_eq!(text(Body::new(response.into_body())).await, shop(7));
});

is_send!(the_http_layer_wraps_a_handler_that_loads, |app| {
    let page = async |State(app): State<App>| {
        let row = app.shops.get(7, app.repo.find_boxed(7)).await;
        row.unwrap().unwrap()
    };
    let layer = CacheLayer::new(&app.cache, policy())
        .key(|parts| Some(parts.uri.path().to_owned()))
        .guard(&app.guard, |parts| parts.uri.query().map(str::to_owned));
    let router = Router::new().route("/", get(page)).layer(layer);
    let response = router.with_state(app).oneshot(request("GET", "/")).await;
    assert_eq!(text(response.unwrap().into_body()).await, shop(7));
});

is_send!(the_layer_for_queries_wraps_a_boxed_service, |app| {
    let layer = CacheLayer::queries(&app.cache, policy(), |_, body| body.is_empty());
    let mut service = layer.layer(origin::<RequestBody>(&app));
    let response = service.call(request("POST", "/")).await.unwrap();
    assert_eq!(text(Body::new(response.into_body())).await, shop(7));
});

is_send!(the_grpc_layer_wraps_a_boxed_service, |app| {
    let layer = CacheLayer::grpc(&app.cache, policy()).method("/shop.Shops/Get");
    let mut service = layer.layer(origin::<tonic::body::Body>(&app));
    let response = service.call(request("POST", "/shop.Shops/Get")).await;
    assert_eq!(
        text(Body::new(response.unwrap().into_body())).await,
        shop(7)
    );
});

is_send!(the_keyed_layer_wraps_a_boxed_service, |app| {
    let repo = app.repo.clone();
    let origin: BoxCloneService<u64, _, BoxError> = BoxCloneService::new(service_fn(move |id| {
        let repo = Arc::clone(&repo);
        async move { repo.find_boxed(id).await }
    }));
    let layer = CacheLayer::keyed(&app.cache, policy(), |id: &u64| format!("shop:{id}"));
    assert_eq!(layer.layer(origin).call(7).await.unwrap(), shop(7));
});

is_send!(the_keyed_layer_takes_requests_that_are_references, |app| {
    let origin = service_fn(|table: &'static str| load(table, 7));
    let layer = CacheLayer::keyed(&app.cache, policy(), |table: &&str| table.to_string());
    assert_eq!(layer.layer(origin).call("shop").await.unwrap(), shop(7));
});

is_send!(the_keyed_layer_is_called_through_service_ext, |app| {
    let origin = service_fn(async |id| Ok::<_, Infallible>(shop(id)));
    let layer = CacheLayer::keyed(&app.cache, policy(), |id: &u64| id.to_string());
    assert_eq!(layer.layer(origin).oneshot(7).await.unwrap(), shop(7));
});

is_send!(the_admin_service_is_called, |app| {
    let response = app.cache.admin().oneshot(request("GET", "/health")).await;
    assert_eq!(response.unwrap().status(), StatusCode::OK);
});
