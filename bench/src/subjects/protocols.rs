//! gRPC, a keyed service and `get_or_load`, each with a floor of its own.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::hint::black_box;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, Version};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde::{Deserialize, Serialize};
use tower::util::MapResponse;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer};

use super::client::{Client, send};
use super::contender::Contender;
use super::origin::{Origin, Reply};
use super::ours::{NAME, policy};
use super::request::{self, GRPC};

const METHOD: &str = "/shop.Shops/Get";
/// One uncompressed frame that holds the message `{ id: 7 }`.
const MESSAGE: &[u8] = &[0, 0, 0, 0, 2, 0x08, 7];

pub fn grpc(cache: &Cache) -> [Contender; 2] {
    let headers = &[("content-type", "application/grpc")];
    let reply = Reply {
        headers,
        framed: true,
        ..Reply::PLAIN
    };
    let server = |origin: Origin| {
        MapResponse::new(origin, |response: Response<Full<Bytes>>| {
            let ok = (
                HeaderName::from_static("grpc-status"),
                HeaderValue::from_static("0"),
            );
            response.map(|body| body.with_trailers(ready(Some(Ok(HeaderMap::from_iter([ok]))))))
        })
    };
    let (floor, origin) = (reply.floor(), reply.origin());
    let cached = CacheLayer::grpc(cache, policy())
        .method(METHOD)
        .layer(server(origin));
    [
        Contender::new("floor", floor, Grpc(server(floor))),
        Contender::new(NAME, origin, Grpc(cached)),
    ]
}

pub fn keyed(cache: &Cache) -> [Contender; 2] {
    let origin = Reply::PLAIN.origin();
    let layer = CacheLayer::keyed(cache, policy(), |id: &u64| format!("shop:{id}"));
    let cached = layer.layer(service_fn(loader(origin)));
    [keyed_floor(), Contender::new(NAME, origin, Keyed(cached))]
}

pub fn get_or_load(cache: &Cache) -> [Contender; 2] {
    let origin = Reply::PLAIN.origin();
    [
        keyed_floor(),
        Contender::new(NAME, origin, GetOrLoad(cache.clone(), loader(origin))),
    ]
}

fn keyed_floor() -> Contender {
    let floor = Reply::PLAIN.floor();
    Contender::new("floor", floor, Keyed(service_fn(loader(floor))))
}

#[derive(Clone, Serialize, Deserialize)]
struct Shop {
    id: u64,
    description: String,
}

type Loaded = Ready<Result<Shop, Infallible>>;

/// Clones a ready description, which is what a hit must do at the least.
fn loader(origin: Origin) -> impl Fn(u64) -> Loaded + Copy + Send + Sync {
    let description = str::from_utf8(origin.body()).expect("an ASCII body");
    move |id| {
        origin.count();
        ready(Ok(Shop {
            id,
            description: description.to_owned(),
        }))
    }
}

#[derive(Clone)]
struct Grpc<S>(S);

impl<S, R> Client for Grpc<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<R>, Error: Debug, Future: Send>,
    S: Clone + Send + 'static,
    R: Body<Data: Send, Error: Debug> + Send,
{
    fn get(&mut self, _: u64) -> impl Future<Output = Bytes> + Send {
        let mut request = request::build(Uri::from_static(METHOD), &GRPC, Full::from(MESSAGE));
        *request.method_mut() = Method::POST;
        *request.version_mut() = Version::HTTP_2;
        send(&mut self.0, request)
    }
}

#[derive(Clone)]
struct Keyed<S>(S);

impl<S> Client for Keyed<S>
where
    S: Service<u64, Response = Shop, Error: Debug, Future: Send> + Clone + Send + 'static,
{
    async fn get(&mut self, _: u64) -> Bytes {
        let future = self
            .0
            .ready()
            .await
            .expect("a ready service")
            .call(black_box(7));
        black_box(future.await.expect("a shop")).description.into()
    }
}

#[derive(Clone)]
struct GetOrLoad<F>(Cache, F);

impl<F: Fn(u64) -> Loaded + Copy + Send + Sync + 'static> Client for GetOrLoad<F> {
    async fn get(&mut self, _: u64) -> Bytes {
        let load = self.1;
        let shop = self
            .0
            .get_or_load(black_box("loaded:7"), policy(), move || load(7))
            .await;
        black_box(shop.expect("a shop")).description.into()
    }
}
