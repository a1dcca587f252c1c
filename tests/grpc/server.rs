//! Servers on loopback. Each ends with its test's runtime.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use tokio::sync::watch;
use tonic::{
    body::Body,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::{Layer, Service};

use crate::harness::*;

/// A cache in memory in which nothing runs out by itself.
pub fn memory() -> CacheBuilder {
    Cache::builder()
        .window(3 * HOUR)
        .heartbeat(HOUR)
        .lease(HOUR)
        .fill_timeout(HOUR)
        .body_timeout(HOUR)
        .pass_ttl(HOUR)
}

pub fn new_cache() -> Cache {
    memory().build().unwrap()
}

pub fn layer(cache: &Cache) -> CacheLayer<Grpc> {
    CacheLayer::grpc(cache, MUTEX.null_ttl(HOUR)).method(GET)
}

/// A new origin behind `layer`.
pub async fn start(layer: CacheLayer<Grpc>) -> (Client, Origin) {
    let origin = Origin::default();
    (serve(layer, &origin).await, origin)
}

pub async fn serve(layer: CacheLayer<Grpc>, origin: &Origin) -> Client {
    listen(|server, socket| {
        server
            .layer(layer)
            .add_service(origin.clone())
            .serve_with_incoming(socket)
    })
    .await
}

pub async fn serve_around_service(layer: CacheLayer<Grpc>, origin: &Origin) -> Client {
    listen(|mut server, socket| {
        server
            .add_service(layer.layer(origin.clone()))
            .serve_with_incoming(socket)
    })
    .await
}

type Probed = Server<tower::layer::util::Stack<Probe, tower::layer::util::Identity>>;

pub async fn listen<F>(serve: impl FnOnce(Probed, TcpIncoming) -> F) -> Client
where
    F: Future<Output: Send> + Send + 'static,
{
    let socket = TcpIncoming::bind(([127, 0, 0, 1], 0).into())
        .unwrap()
        .with_nodelay(Some(true));
    let url = format!("http://{}", socket.local_addr().unwrap());
    let probe = Probe::default();
    tokio::spawn(serve(Server::builder().layer(probe.clone()), socket));
    let channel = Channel::from_shared(url).unwrap().connect().await.unwrap();
    Client::new(channel, probe)
}

/// Tells from outside the cache how far a server's calls have come.
#[derive(Clone, Default)]
pub struct Probe {
    read: watch::Sender<usize>,
    left: watch::Sender<usize>,
}

impl Probe {
    /// The cache joins a flight in the poll that reads a request's end. So on a runtime of one
    /// thread, a call that has been read and not answered is waiting.
    pub async fn until_read(&self, calls: usize) {
        ends(self.read.subscribe().wait_for(|&read| read >= calls))
            .await
            .unwrap();
    }

    /// Waits until the server has answered or dropped every call that it has read.
    pub async fn until_idle(&self) {
        ends(
            self.left
                .subscribe()
                .wait_for(|&left| left >= *self.read.borrow()),
        )
        .await
        .unwrap();
    }
}

impl<S> Layer<S> for Probe {
    type Service = Probing<S>;

    fn layer(&self, inner: S) -> Probing<S> {
        Probing(self.clone(), inner)
    }
}

#[derive(Clone)]
pub struct Probing<S>(Probe, S);

impl<S: Service<http::Request<Body>, Future: Send + 'static>> Service<http::Request<Body>>
    for Probing<S>
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.1.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (read, left) = (
            CountsDrop(self.0.read.clone()),
            CountsDrop(self.0.left.clone()),
        );
        let holding_read = move |frame| {
            let _held = &read;
            frame
        };
        let response = self
            .1
            .call(request.map(|body| Body::new(body.map_frame(holding_read))));
        Box::pin(async move {
            let _held = left;
            response.await
        })
    }
}

struct CountsDrop(watch::Sender<usize>);

impl Drop for CountsDrop {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count += 1);
    }
}
