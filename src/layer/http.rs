//! The options of the HTTP layer.

use std::{fmt::Display, sync::Arc};

use http::{HeaderName, request, response};

use super::{CacheLayer, common_options};
use crate::{
    cache::Cache,
    directive::Directive,
    guard::Guard,
    http::{CommonOptions, Http, HttpProtocol, Pattern},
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
        Self::bind(cache, policy, "http", Http::default())
    }
}

/// The options of [`new`](CacheLayer::new) and of [`queries`](CacheLayer::queries).
impl<P: HttpProtocol> CacheLayer<P> {
    common_options!();

    /// Only these cookies are credentials. A name may end in `*`, and its case does not matter.
    ///
    /// Every other cookie is taken off a request that uses the cache, so that it cannot shape what
    /// others get: list each that the service reads. A write keeps them all, and so does a
    /// request that passes because of its credentials.
    pub fn session_cookies(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_http(|http| {
            let sessions = http.ignored.session_cookies.get_or_insert_default();
            sessions.extend(names.into_iter().map(|name| Pattern::new(name.as_ref())));
        })
    }

    /// Takes these query parameters off a request that uses the cache, so that neither its key nor
    /// the service sees them. A name may end in `*`, as in `utm_*`, and its case does not matter.
    pub fn ignore_query(self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let patterns = patterns.into_iter().map(|it| Pattern::new(it.as_ref()));
        self.with_http(|http| http.ignored.params.extend(patterns))
    }

    /// Picks the offer that the client prefers by `header`, such as `Accept`, `Accept-Encoding` or
    /// `Accept-Language`, so that there is one entry for each offer however clients spell their wishes.
    ///
    /// The choice replaces the header in every request, is part of the key, and is named in the
    /// response's `Vary`. Ties go to the earlier offer. With no match it is `identity` for an
    /// encoding, and else the first offer. A language also matches a longer or a shorter tag.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE};
    /// # use tower_cache_aside::{Cache, CacheLayer, Policy};
    /// # let layer = CacheLayer::new(&Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    /// let layer = layer
    ///     .negotiate(ACCEPT_ENCODING, ["br", "gzip"])
    ///     .negotiate(ACCEPT_LANGUAGE, ["en", "de"]);
    /// ```
    pub fn negotiate(
        self,
        header: HeaderName,
        offers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.key_header(header.clone())
            .with_http(|http| http.negotiation.offer(header, offers))
    }

    /// Gives a stored 2xx without an `ETag` a strong one, which is a hash of its body and so the
    /// same in every process and after every refill.
    ///
    /// The request that fills waits for the whole body if its length is known. Otherwise it may
    /// get the response without an ETag.
    pub fn etag(self) -> Self {
        self.with_http(|http| http.common.rules.generates_etag = true)
    }

    /// Names a response header, such as `CDN-Cache-Control`, whose directives take the place of
    /// `Cache-Control` and `Expires` for this cache (RFC 9213). So a handler can tell browsers
    /// `no-cache`, and be cached here. A `private` in `Cache-Control` still holds.
    ///
    /// Of several, the one that was named first counts.
    pub fn targeted_header(self, name: HeaderName) -> Self {
        self.with_http(|http| http.common.rules.targeted.push(name))
    }

    /// Follows RFC 9111's rules for a shared cache, for a proxy or a client whose origin states its
    /// own. Any status with a stated lifetime is stored, `no-cache` is stored and
    /// [revalidated](Policy::revalidate_for) on each use, `must-understand` is heeded, `s-maxage`
    /// forbids stale answers, `Date` counts towards the age, and a misspelled lifetime is none.
    ///
    /// Credentials, `Set-Cookie` and `private` are treated as without it.
    pub fn rfc9111(self) -> Self {
        self.with_http(|http| http.common.rules.rfc9111 = true)
    }

    /// Keys by these query parameters only, in whatever order they come; with none, the query is
    /// ignored. The service still gets the whole query, and must not depend on the rest, not
    /// even in a redirect. [`ignore_query`](Self::ignore_query) takes parameters off instead.
    pub fn query_params(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(|it| Pattern::literal(&it.into()));
        self.with_http(|http| http.query_params = Some(names.collect()))
    }

    /// Leaves the host out of the key, for a service that answers the same under every name.
    pub fn ignore_host(self) -> Self {
        self.with_http(|http| http.ignores_host = true)
    }

    /// Keys by this text in place of host, path and query; `None` goes past the cache.
    /// [`per_user`](Self::per_user), [`key_header`](Self::key_header) and `Vary` still apply. Layers
    /// of one cache share their keys, so start each layer's with a word of its own.
    ///
    /// [`Cache::invalidate_key`] takes the same text, and a write invalidates its own key as well as
    /// its path. An entry's path is that of the request that filled it.
    pub fn key(
        self,
        key: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.with_http(|http| http.key_fn = Some(Arc::new(key)))
    }

    /// Looks at each whole response of a fill, for APIs that report absence or failure inside a 200.
    /// A lifetime or verdict from the handler's own [`Directive`] overrules the classifier's.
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
        self.with_http(|http| http.classifier = Some(Arc::new(classify)))
    }

    /// Answers an empty 404 to a cacheable request whose id `guard` rejects. A request for which
    /// `id` gives `None` is admitted.
    pub fn guard<I: Display>(
        self,
        guard: &Guard,
        id: impl Fn(&request::Parts) -> Option<I> + Send + Sync + 'static,
    ) -> Self {
        self.with_http(|http| http.guard = Some(guard.check(id)))
    }

    /// Whether a request with `no-cache`, `no-store` or `max-age=0` goes past the cache. Default:
    /// no, since any client could then reach the origin at will.
    pub fn honor_client_no_cache(self, honor: bool) -> Self {
        self.with_http(|http| http.honors_no_cache = honor)
    }

    /// Whether a request with an unsafe method invalidates its own path, and those in its response's
    /// `Location` and `Content-Location`, unless it ends in 4xx. Default: yes.
    ///
    /// Its response waits at most 100 ms for the fleet. If its caller hangs up, it runs on for up
    /// to the fill timeout, so that the path is invalidated after its commit as well.
    pub fn invalidate_on_write(self, invalidate: bool) -> Self {
        self.with_http(|http| http.ignores_writes = !invalidate)
    }

    fn with_http(self, change: impl FnOnce(&mut Http)) -> Self {
        self.with(|protocol| change(protocol.http_mut()))
    }

    fn with_common(self, change: impl FnOnce(&mut CommonOptions)) -> Self {
        self.with_http(|http| change(&mut http.common))
    }
}
