//! A write to the origin, with whatever its cache needs so that the next read sees it.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use http_body::Body;
use tower::Service;

use super::client::send;
use super::contender::NoBody;
use super::origin::Origin;
use super::request::{self, PLAIN};

#[derive(Clone)]
pub struct Writer(Arc<dyn Fn(u64) -> BoxFuture<'static, Bytes> + Send + Sync>);

impl Writer {
    /// Sends a PUT to `service`.
    pub fn through<S, R>(service: S) -> Self
    where
        S: Service<Request<NoBody>, Response = Response<R>, Error: Debug, Future: Send>,
        S: Clone + Send + Sync + 'static,
        R: Body<Data: Send, Error: Debug> + Send,
    {
        Self(Arc::new(move |id| {
            let (mut service, mut request) = (service.clone(), request::get(id, &PLAIN));
            *request.method_mut() = Method::PUT;
            Box::pin(async move { send(&mut service, request).await })
        }))
    }

    /// Sends a PUT to the origin and then deletes the entry, as a peer's user would.
    pub fn deleting<F>(origin: Origin, delete: impl Fn(u64) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let origin = Self::through(origin);
        Self(Arc::new(move |id| {
            let (write, delete) = (origin.write(id), delete(id));
            Box::pin(async move {
                let body = write.await;
                delete.await;
                body
            })
        }))
    }

    /// Gives the body that the origin answered the write with.
    pub fn write(&self, id: u64) -> BoxFuture<'static, Bytes> {
        self.0(id)
    }
}
