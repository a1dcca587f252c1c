//! The options of the HTTP layer.

use std::{fmt::Display, sync::Arc};

use http::{request, response};

use super::{CacheLayer, access_options};
use crate::{
    cache::Cache,
    directive::Directive,
    guard::{Check, Guard},
    http::Http,
    policy::Policy,
};

impl CacheLayer<Http> {
    /// Caches GET requests by host, path, query and the headers that `Vary` names, and answers HEAD
    /// from the same entries. A write, such as a POST, invalidates its own path. Requests with
    /// credentials, and private responses, go past the cache.
    ///
    /// Inside `Router::nest`, the full path takes the feature `axum` and axum 0.8. Without them,
    /// nested routers share keys.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use axum::{Router, routing::get};
    /// # use tower_cache_aside::{Cache, CacheLayer, Policy};
    /// let cache = Cache::memory();
    /// let app: Router = Router::new()
    ///     .route("/shops/{id}", get(async || "a shop"))
    ///     .route_layer(CacheLayer::new(&cache, Policy::mutex(Duration::from_secs(60))));
    /// ```
    pub fn new(cache: &Cache, policy: Policy) -> Self {
        Self::bind(cache, policy, "http", Http::new())
    }

    access_options!();

    /// Keys by these query parameters only, in whatever order they come; with none, the query is
    /// ignored. The service still gets the whole query, and must not depend on the rest.
    pub fn query_params(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|http| http.query_params = Some(names.into_iter().map(Into::into).collect()))
    }

    /// Leaves the host out of the key, for a service that answers the same under every name.
    pub fn ignore_host(self) -> Self {
        self.with(|http| http.ignores_host = true)
    }

    /// Keys by this text in place of host, path and query; `None` goes past the cache. The scope,
    /// [`key_header`](Self::key_header) and `Vary` still apply. Layers of one cache share their
    /// keys, so start each layer's with a word of its own.
    ///
    /// [`Cache::invalidate_key`] takes the same text, and a write invalidates its own key as well as
    /// its path. An entry's path is that of the request that filled it.
    pub fn key(
        self,
        key: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.with(|http| http.key_fn = Some(Arc::new(key)))
    }

    /// Looks at each whole response of a fill, for APIs that report absence or failure inside a 200.
    /// What a handler's own [`Directive`] sets comes first.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_cache_aside::{Cache, CacheLayer, Directive, Policy};
    /// # let layer = CacheLayer::new(&Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    /// let layer = layer.classify(|_head, body| match body {
    ///     br#"{"data":null}"# => Directive::new().absent(),
    ///     _ => Directive::new(),
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(&response::Parts, &[u8]) -> Directive + Send + Sync + 'static,
    ) -> Self {
        self.with(|http| http.classifier = Some(Arc::new(classify)))
    }

    /// Answers an empty 404 to a cacheable request whose id `guard` rejects. A request for which
    /// `id` gives `None` is admitted.
    pub fn guard<I: Display>(
        self,
        guard: &Guard,
        id: impl Fn(&request::Parts) -> Option<I> + Send + Sync + 'static,
    ) -> Self {
        self.with(|http| http.guard = Some(Check::new(guard, id)))
    }

    /// Whether a request with `no-cache`, `no-store` or `max-age=0` goes past the cache. Default:
    /// no, since any client could then reach the origin at will.
    pub fn honor_client_no_cache(self, honor: bool) -> Self {
        self.with(|http| http.honors_no_cache = honor)
    }

    /// Whether a request with an unsafe method invalidates its own path, and those in its response's
    /// `Location` and `Content-Location`, unless it ends in 4xx. Default: yes.
    ///
    /// Its response waits at most 100 ms for the fleet. If its caller hangs up, it runs on for up
    /// to the fill timeout, so that the path is invalidated after its commit as well.
    pub fn invalidate_on_write(self, invalidate: bool) -> Self {
        self.with(|http| http.invalidates_on_write = invalidate)
    }
}
