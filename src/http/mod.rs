//! HTTP: which requests use the cache, under which key, and what is made of the responses.

mod access;
mod body;
mod cache_control;
mod cache_status;
mod candidate;
mod collected;
pub(crate) mod compare;
mod conditional;
mod date;
mod dialect;
mod exchange;
pub(crate) mod explain;
mod ignored;
mod location;
pub(crate) mod queries;
mod range;
mod read;
mod replay;
mod request;
mod revalidation;
mod rules;
mod serve;
mod storable;
mod stored;
mod tee;
mod write;

use std::{fmt, sync::Arc};

use self::ignored::Ignored;
#[cfg(feature = "tonic")]
pub(crate) use self::{
    access::add_field,
    cache_status::{REJECTED, SHED},
    dialect::{Certainty, Dialect},
    exchange::Exchange,
    read::made_up,
    replay::{BodyReader, WholeBody},
    serve::bypass,
    storable::class,
    stored::Stored,
};
pub(crate) use self::{
    access::{Access, FromParts, RequestHead, Scope},
    body::BoxError,
    ignored::Pattern,
    replay::MAX_REQUEST,
    rules::Rules,
    serve::call,
};
pub use self::{body::ResponseBody, queries::Queries, replay::RequestBody};
pub(crate) use crate::error::Overloaded;
use crate::{directive::Directive, fields, guard::Check};

type Classifier = Arc<dyn Fn(&http::response::Parts, &[u8]) -> Directive + Send + Sync>;

/// The protocol of [`CacheLayer::new`](crate::CacheLayer::new): axum, hyper and other HTTP services.
#[derive(Clone)]
pub struct Http {
    pub(crate) access: Access,
    pub(crate) ignored: Ignored,
    pub(crate) rules: Rules,
    pub(crate) key_fn: Option<FromParts>,
    pub(crate) query_params: Option<Vec<String>>,
    pub(crate) ignores_host: bool,
    pub(crate) honors_no_cache: bool,
    pub(crate) invalidates_on_write: bool,
    pub(crate) classifier: Option<Classifier>,
    pub(crate) guard: Option<Check<http::request::Parts>>,
}

impl Http {
    pub(crate) fn new() -> Self {
        Self {
            access: Access::default(),
            ignored: Ignored::default(),
            rules: Rules::DEFAULT,
            key_fn: None,
            query_params: None,
            ignores_host: false,
            honors_no_cache: false,
            invalidates_on_write: true,
            classifier: None,
            guard: None,
        }
    }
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
