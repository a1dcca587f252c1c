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

use super::TTL;
use super::builds::{AnyCache, either};
use super::client::{Client, send};
use super::contender::Contender;
use super::origin::{Origin, Reply};
use super::request::{self, GRPC};

const METHOD: &str = "/shop.Shops/Get";
/// One uncompressed frame that holds the message `{ id: 7 }`.
const MESSAGE: &[u8] = &[0, 0, 0, 0, 2, 0x08, 7];

/// A floor, and a contender for each cache.
pub fn grpc(caches: &[AnyCache]) -> Vec<Contender> {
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
    let floor = reply.floor();
    let mut contenders = vec![Contender::new("floor", floor, Grpc(server(floor)))];
    for any in caches {
        let origin = reply.origin();
        contenders.push(either!(any, |cache, library| {
            let layer =
                library::CacheLayer::grpc(cache, library::Policy::mutex(TTL)).method(METHOD);
            Contender::new(any.name(), origin, Grpc(layer.layer(server(origin))))
        }));
    }
    contenders
}

pub fn keyed(any: &AnyCache) -> Contender {
    let origin = Reply::PLAIN.origin();
    either!(any, |cache, library| {
        let key = |id: &u64| format!("shop:{id}");
        let layer = library::CacheLayer::keyed(cache, library::Policy::mutex(TTL), key);
        Contender::new(
            any.name(),
            origin,
            Keyed(layer.layer(service_fn(loader(origin)))),
        )
    })
}

pub fn get_or_load(any: &AnyCache) -> Contender {
    let origin = Reply::PLAIN.origin();
    Contender::new(any.name(), origin, GetOrLoad(any.clone(), loader(origin)))
}

pub fn keyed_floor() -> Contender {
    let floor = Reply::PLAIN.floor();
    Contender::new("floor", floor, Keyed(service_fn(loader(floor))))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Shop {
    pub id: u64,
    pub description: String,
}

pub type Loaded = Ready<Result<Shop, Infallible>>;

/// Clones a ready description, which is what a hit must do at the least.
pub fn loader(origin: Origin) -> impl Fn(u64) -> Loaded + Copy + Send + Sync {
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
struct GetOrLoad<F>(AnyCache, F);

impl<F: Fn(u64) -> Loaded + Copy + Send + Sync + 'static> Client for GetOrLoad<F> {
    async fn get(&mut self, _: u64) -> Bytes {
        let load = self.1;
        let shop = either!(&self.0, |cache, library| {
            let (key, policy) = (black_box("loaded:7"), library::Policy::mutex(TTL));
            cache
                .get_or_load(key, policy, move || load(7))
                .await
                .expect("a shop")
        });
        black_box(shop).description.into()
    }
}
