//! HTTP: which requests use the cache, under which key, and what is made of the responses.
//!
//! `serve` leads a request through the steps, and each has a folder: `request`, `response`, `stored`.

mod body;
mod cache_status;
mod date;
pub(crate) mod explain;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod serve;
pub(crate) mod stored;

use std::{fmt, sync::Arc};

use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use self::request::{ignored::Ignored, negotiation::Negotiation};
pub(crate) use self::{
    body::BoxError,
    request::{
        body::MAX_REQUEST,
        ignored::Pattern,
        options::{CommonOptions, FromParts, RequestHead, Scope},
    },
    response::protocol::Protocol,
    serve::{Answer, call},
};
pub use self::{
    body::ResponseBody,
    request::{body::RequestBody, queries::Queries},
};
use crate::{directive::Directive, guard::Check};

/// What a layer needs of the service behind it, which gets requests with the body `B`.
pub(crate) trait InnerService<B>:
    Service<
        Request<B>,
        Response = Response<<Self as InnerService<B>>::Body>,
        Future: Send + 'static,
        Error: Send + 'static,
    > + Clone
    + Send
    + 'static
{
    type Body: Body<Error: Into<BoxError>> + Send + 'static;
}

impl<S, B, ResBody> InnerService<B> for S
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Body = ResBody;
}

type Classifier = Arc<dyn Fn(&http::response::Parts, &[u8]) -> Directive + Send + Sync>;

/// The protocol of [`CacheLayer::new`](crate::CacheLayer::new): axum, hyper and other HTTP services.
#[derive(Clone, Default)]
pub struct Http {
    pub(crate) common: CommonOptions,
    pub(crate) ignored: Ignored,
    pub(crate) negotiation: Negotiation,
    pub(crate) key_fn: Option<FromParts>,
    pub(crate) query_params: Option<Vec<Pattern>>,
    pub(crate) ignores_host: bool,
    pub(crate) honors_no_cache: bool,
    pub(crate) ignores_writes: bool,
    pub(crate) classifier: Option<Classifier>,
    pub(crate) guard: Option<Check<http::request::Parts>>,
}

/// The protocols that have the HTTP layer's options. It cannot be named outside the crate.
pub trait HttpProtocol: Clone + Send + Sync + 'static {
    fn http(&self) -> &Http;

    fn http_mut(&mut self) -> &mut Http;
}

impl HttpProtocol for Http {
    #[inline]
    fn http(&self) -> &Http {
        self
    }

    fn http_mut(&mut self) -> &mut Http {
        self
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
