//! One origin behind each kind of layer.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Directive, Guard};

use super::{MUTEX, ScriptedOrigin, ends};

#[derive(Debug, Clone, Copy)]
pub enum Protocol {
    Http,
    Keyed,
    #[cfg(feature = "tonic")]
    Grpc,
}

pub const PROTOCOLS: &[Protocol] = &[
    Protocol::Http,
    Protocol::Keyed,
    #[cfg(feature = "tonic")]
    Protocol::Grpc,
];

/// Answers each call with its number, tagged `shops`.
#[derive(Clone)]
pub struct Origin {
    protocol: Protocol,
    script: ScriptedOrigin,
    guard: Option<Guard>,
}

impl Origin {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            script: ScriptedOrigin::default(),
            guard: None,
        }
    }

    pub fn guarded(self, guard: &Guard) -> Self {
        let guard = Some(guard.clone());
        Self { guard, ..self }
    }

    pub fn calls(&self) -> u64 {
        self.script.calls() as u64
    }

    /// `None` is absence. Any failure fails the test.
    pub async fn get(&self, cache: &Cache, id: u64) -> Option<u64> {
        match self.protocol {
            Protocol::Http => ends(self.http(cache, id)).await,
            Protocol::Keyed => ends(self.keyed(cache, id)).await,
            #[cfg(feature = "tonic")]
            Protocol::Grpc => ends(self.grpc(cache, id)).await,
        }
    }

    /// Makes `size` requests at once, spread over `caches`, and gives the origin calls they caused.
    pub async fn herd(&self, caches: &[Cache], id: u64, size: usize) -> u64 {
        let before = self.calls();
        let requests = caches.iter().cycle().take(size);
        let answers = join_all(requests.map(|cache| self.get(cache, id))).await;
        assert!(answers.iter().all(Option::is_some), "{:?}", self.protocol);
        self.calls() - before
    }

    fn call(&self) -> u64 {
        self.script.begin(()).number
    }

    async fn http(&self, cache: &Cache, id: u64) -> Option<u64> {
        let mut layer = CacheLayer::new(cache, MUTEX);
        if let Some(guard) = &self.guard {
            let id = |head: &Parts| Some(head.uri.path().strip_prefix("/shops/")?.to_owned());
            layer = layer.guard(guard, id);
        }
        let origin = self.clone();
        let service = layer.layer(service_fn(move |_| {
            let body = Full::<Bytes>::from(origin.call().to_string());
            let response = Response::builder().header("cache-tag", "shops").body(body);
            async { response }
        }));
        let request = Request::get(format!("/shops/{id}")).body(Empty::<Bytes>::new());
        let response = service.oneshot(request.unwrap()).await.unwrap();
        if response.status() == StatusCode::NOT_FOUND {
            return None;
        }
        assert_eq!(response.status(), StatusCode::OK);
        let body = response.into_body().collect().await.unwrap().to_bytes();
        Some(str::from_utf8(&body).unwrap().parse().unwrap())
    }

    async fn keyed(&self, cache: &Cache, id: u64) -> Option<u64> {
        let mut layer = CacheLayer::keyed(cache, MUTEX, |id: &u64| format!("shop:{id}"))
            .classify(|_| Directive::new().tag("shops"));
        if let Some(guard) = &self.guard {
            layer = layer.guard(guard, |&id| Some(id));
        }
        let origin = self.clone();
        let service = layer.layer(service_fn(move |_| {
            std::future::ready(Ok::<_, Infallible>(Some(origin.call())))
        }));
        service.oneshot(id).await.unwrap()
    }

    #[cfg(feature = "tonic")]
    async fn grpc(&self, cache: &Cache, id: u64) -> Option<u64> {
        use tonic_prost::ProstCodec;

        const PATH: &str = "/shop.Shops/Get";
        let mut method = tower_cache_aside::GrpcMethod::new(PATH).tags(|_: &u64| ["shops"]);
        if let Some(guard) = &self.guard {
            method = method.guard(guard, |&id: &u64| Some(id));
        }
        let origin = self.clone();
        let handler = service_fn(move |_: tonic::Request<u64>| {
            std::future::ready(Ok(tonic::Response::new(origin.call())))
        });
        let server = service_fn(move |request: Request<tonic::body::Body>| {
            let handler = handler.clone();
            async move {
                let mut server = tonic::server::Grpc::new(ProstCodec::<u64, u64>::default());
                Ok::<_, Infallible>(server.unary(handler, request).await)
            }
        });
        let service = CacheLayer::grpc(cache, MUTEX).method(method).layer(server);
        let mut client = tonic::client::Grpc::new(service);
        client.ready().await.unwrap();
        let (request, codec) = (tonic::Request::new(id), ProstCodec::<u64, u64>::default());
        match client.unary(request, PATH.parse().unwrap(), codec).await {
            Err(status) if status.code() == tonic::Code::NotFound => None,
            answer => Some(answer.unwrap().into_inner()),
        }
    }
}
