//! The layer for reads that have a body.

use std::sync::Arc;

use http::request;

use super::CacheLayer;
use crate::{
    cache::Cache,
    http::{Http, MAX_REQUEST, Queries},
    policy::Policy,
};

impl CacheLayer<Queries> {
    /// The [HTTP layer](CacheLayer::new), with the same options, that also caches each POST or QUERY
    /// whose head and body `is_read` accepts.
    ///
    /// Such a read is keyed by its method, content type, encoding and body too, and invalidates
    /// nothing. Any other POST is a write, and so is one whose body breaks off or outlasts the
    /// [body timeout](crate::CacheBuilder::body_timeout). A QUERY is never a write. The service gets
    /// each body intact, as a [`RequestBody`](crate::RequestBody). A request whose body is past
    /// [`max_request`](Self::max_request) goes past the cache, and invalidates nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use axum::{Router, routing::post};
    /// # use tower_cache_aside::{Cache, CacheLayer, Policy};
    /// # let (cache, policy) = (Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    /// let cached = CacheLayer::queries(&cache, policy, |head, _body| head.uri.path() == "/search");
    /// let app: Router = Router::new()
    ///     .route("/search", post(async |terms: String| format!("results for {terms}")))
    ///     .route_layer(cached);
    /// ```
    pub fn queries(
        cache: &Cache,
        policy: Policy,
        is_read: impl Fn(&request::Parts, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::queries_or_pass(cache, policy, move |head, body| Some(is_read(head, body)))
    }

    /// As [`queries`](Self::queries), but `is_read` may also give `None`, as for a body that does not
    /// parse. That request goes past the cache, and invalidates nothing.
    pub fn queries_or_pass(
        cache: &Cache,
        policy: Policy,
        is_read: impl Fn(&request::Parts, &[u8]) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        let queries = Queries {
            http: Http::default(),
            is_read: Arc::new(is_read),
            max_request: MAX_REQUEST,
        };
        Self::bind(cache, policy, "http", queries)
    }
}

/// The protocols that read a request's body. It cannot be named outside the crate.
pub trait ReadsRequests: Clone {
    fn set_max_request(&mut self, bytes: usize);
}

impl ReadsRequests for Queries {
    fn set_max_request(&mut self, bytes: usize) {
        self.max_request = bytes;
    }
}

/// An option of `queries` and of `grpc`.
impl<P: ReadsRequests> CacheLayer<P> {
    /// The largest request body or message that is read; a larger one passes through intact.
    /// Default: 64 KiB.
    pub fn max_request(self, bytes: usize) -> Self {
        self.with(|protocol| protocol.set_max_request(bytes))
    }
}
