//! The service that a layer makes.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use crate::{
    future::ResponseFuture,
    http::{BoxError, Http, Queries, RequestBody, ResponseBody},
    pipeline::Inner,
};

/// A service behind a [`CacheLayer`](crate::CacheLayer). Cloning it is one `Arc` clone.
///
/// Its `poll_ready` is always ready, so that hits never queue behind the origin. A request that goes
/// to the inner service waits, in its own future, for a clone of that to be ready. So a `LoadShed`
/// around this service never sheds: [put it inside](crate::manual::layer_order#backpressure).
pub struct CacheService<S, P = Http> {
    pub(crate) inner: Arc<Inner<S, P>>,
}

impl<S, B, ResBody> Service<Request<B>> for CacheService<S, Http>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    B: Body + Send + 'static,
    ResBody: Body + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = ResponseFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        crate::http::call(&self.inner, request)
    }
}

impl<S, B, ResBody> Service<Request<B>> for CacheService<S, Queries>
where
    S: Service<Request<RequestBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
    ResBody: Body + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = ResponseFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        crate::http::request::queries::call(&self.inner, request.map(RequestBody::unread))
    }
}

#[cfg(feature = "tonic")]
impl<S, B, ResBody> Service<Request<B>> for CacheService<S, crate::Grpc>
where
    S: Service<Request<tonic::body::Body>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    B: Body<Data = bytes::Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
    ResBody: Body + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = ResponseFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        crate::grpc::call(&self.inner, request.map(tonic::body::Body::new))
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for CacheService<S, crate::Grpc> {
    const NAME: &'static str = S::NAME;
}

#[cfg(feature = "serde")]
impl<S, Req, Res> Service<Req> for CacheService<S, crate::Keyed<Req, Res>>
where
    S: Service<Req, Response = Res> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    Req: Send + 'static,
    Res: crate::CacheValue,
{
    type Response = Res;
    type Error = crate::LoadError<S::Error>;
    type Future = ResponseFuture<Res, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        crate::keyed::call(&self.inner, request)
    }
}

impl<S, P> Clone for CacheService<S, P> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
        }
    }
}

impl<S, P: fmt::Debug> fmt::Debug for CacheService<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheService")
            .field(&self.inner.config)
            .finish()
    }
}
