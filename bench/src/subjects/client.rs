//! One way to ask anything that is measured for an id.

use std::fmt::Debug;
use std::hint::black_box;
use std::marker::PhantomData;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use tower::{Service, ServiceExt};

use super::request::{self, Headers};

pub trait Client: Clone + Send + 'static {
    /// Builds a request, sends it and collects the body. Panics on an error.
    fn get(&mut self, id: u64) -> impl Future<Output = Bytes> + Send;
}

/// A [`Client`] with its type erased.
pub trait AnyClient: Send {
    fn fork(&self) -> Box<dyn AnyClient>;

    fn get_one(&mut self, id: u64) -> BoxFuture<'_, Bytes>;

    /// Expects `len` bytes for each id. One box and one dynamic call serve the whole batch.
    fn get_all<'a>(&'a mut self, ids: &'a [u64], len: usize) -> BoxFuture<'a, ()>;
}

impl<C: Client> AnyClient for C {
    fn fork(&self) -> Box<dyn AnyClient> {
        Box::new(self.clone())
    }

    fn get_one(&mut self, id: u64) -> BoxFuture<'_, Bytes> {
        Box::pin(self.get(id))
    }

    fn get_all<'a>(&'a mut self, ids: &'a [u64], len: usize) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for &id in ids {
                assert_eq!(self.get(id).await.len(), len, "the length of a body");
            }
        })
    }
}

/// Sends GET requests, with an empty body of type `B`, to a tower service.
pub struct Http<S, B> {
    service: S,
    headers: Headers,
    body: PhantomData<fn() -> B>,
}

impl<S, B> Http<S, B> {
    pub fn new(service: S, headers: Headers) -> Self {
        Self {
            service,
            headers,
            body: PhantomData,
        }
    }
}

impl<S: Clone, B> Clone for Http<S, B> {
    fn clone(&self) -> Self {
        Self::new(self.service.clone(), self.headers)
    }
}

impl<S, B, R> Client for Http<S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Debug, Future: Send>,
    S: Clone + Send + 'static,
    B: Default + Send + 'static,
    R: Body<Data: Send, Error: Debug> + Send,
{
    fn get(&mut self, id: u64) -> impl Future<Output = Bytes> + Send {
        send(&mut self.service, request::get(id, self.headers))
    }
}

pub async fn send<S, B, R>(service: &mut S, request: Request<B>) -> Bytes
where
    S: Service<Request<B>, Response = Response<R>, Error: Debug>,
    R: Body<Error: Debug>,
{
    // Without `black_box` the optimizer may drop the floor's request and headers unbuilt.
    let future = service
        .ready()
        .await
        .expect("a ready service")
        .call(black_box(request));
    let body = black_box(future.await.expect("a response")).into_body();
    body.collect().await.expect("a whole body").to_bytes()
}
