//! The layer, and its options for each protocol.

#[cfg(feature = "tonic")]
mod grpc;
mod http;
#[cfg(feature = "serde")]
mod keyed;
mod queries;

use std::{fmt, sync::Arc};

use tower_layer::Layer;

use crate::{
    cache::Cache,
    http::Http,
    pipeline::{Inner, LayerConfig},
    policy::Policy,
    service::CacheService,
};

/// Puts a [`Cache`] in front of a service. `P` is the protocol, which the constructor picks.
///
/// | Constructor | Caches | Feature |
/// | --- | --- | --- |
/// | [`new`](CacheLayer::new) | [HTTP](crate::manual::http) GET and HEAD | |
/// | [`queries`](CacheLayer::queries) | Those, and [reads by POST and QUERY](crate::manual::queries) | |
/// | `grpc` | [Unary gRPC methods](crate::manual::grpc) | `tonic` |
/// | `keyed` | [Any service](crate::manual::values#functions-and-services), by a key of yours | `serde` |
///
/// The inner service must be `Clone + Send + 'static`; tower's `Buffer` makes one `Clone`. It runs
/// in a task of its own on a miss, in the caller's `tracing` span but without its task-locals. A
/// hit skips it and every layer inside this one, so
/// [authorization belongs outside](crate::manual::layer_order).
#[must_use]
pub struct CacheLayer<P = Http> {
    config: Arc<LayerConfig<P>>,
}

impl<P: Clone> CacheLayer<P> {
    /// Names the layer in metrics and spans. Default: `http`, `grpc` or `keyed`.
    pub fn name(mut self, name: &str) -> Self {
        let config = Arc::make_mut(&mut self.config);
        config.meter = config.meter.named(name);
        self
    }

    /// Shares entries only with the layers of this cache that have the same partition. Without
    /// one, two layers that see the same key share its entry, even in front of different services.
    ///
    /// An invalidation reaches every partition.
    pub fn partition(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.config).partition = Some(name.into());
        self
    }

    /// Serves nothing from the cache, and counts what it would have served. Each request goes to the
    /// origin once, with no waiting, shedding or guard, and its caller gets that answer.
    ///
    /// [`Stats::audits`](crate::Stats::audits) counts those that would have been hits, and
    /// [`Stats::mismatches`](crate::Stats::mismatches) those of them that would have been wrong. For
    /// that the layer keeps entries of its own, which no other layer serves. Writes invalidate as usual.
    pub fn dry_run(mut self) -> Self {
        Arc::make_mut(&mut self.config).dry_run = true;
        self
    }

    fn bind(cache: &Cache, policy: Policy, name: &str, protocol: P) -> Self {
        let engine = cache.engine.clone();
        Self {
            config: Arc::new(LayerConfig {
                meter: engine.meter.named(name),
                engine,
                policy,
                tenant: cache.tenant,
                partition: None,
                dry_run: false,
                protocol,
            }),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut P)) -> Self {
        change(&mut Arc::make_mut(&mut self.config).protocol);
        self
    }
}

// The bound is repeated from `Service`, so that the compiler names it at the `layer` call.
impl<S: Clone, P> Layer<S> for CacheLayer<P> {
    type Service = CacheService<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        self.config.meter.announce();
        CacheService {
            inner: Inner::new(self.config.clone(), inner),
        }
    }
}

impl<P> Clone for CacheLayer<P> {
    fn clone(&self) -> Self {
        Self {
            config: self.config.clone(),
        }
    }
}

impl<P: fmt::Debug> fmt::Debug for CacheLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheLayer").field(&self.config).finish()
    }
}

/// The options that HTTP and gRPC share, for a type with a method `with_common`.
macro_rules! common_options {
    () => {
        /// Declares that responses are the same for everyone, so that requests with credentials use
        /// the cache too. Whatever checks those credentials must be outside this layer.
        pub fn public(self) -> Self {
            self.with_common(|common| common.scope = crate::http::Scope::Public)
        }

        /// Gives each user entries of their own, which may be `private`. A request for which
        /// `identity` gives nothing, or an empty text, goes past the cache.
        ///
        /// The identity must be a verified one, such as an extension that an outer layer has set.
        pub fn per_user(
            self,
            identity: impl Fn(&::http::request::Parts) -> Option<String> + Send + Sync + 'static,
        ) -> Self {
            self.with_common(|common| {
                common.scope = crate::http::Scope::PerUser(std::sync::Arc::new(identity))
            })
        }

        /// Gives each [tenant](crate::manual::tenants) entries of its own, which are those that
        /// [`Cache::tenant`] reaches under the same name. A write invalidates only its tenant's.
        ///
        /// A request for which `name` gives nothing goes past the cache, and if it is a write, it
        /// invalidates for every tenant. Take the name from where the service takes it.
        pub fn tenant(
            self,
            name: impl Fn(&::http::request::Parts) -> Option<String> + Send + Sync + 'static,
        ) -> Self {
            self.with_common(|common| common.tenant = Some(std::sync::Arc::new(name)))
        }

        /// Adds a header to those whose presence sends a request past the cache: `Authorization`,
        /// `Proxy-Authorization`, `Cookie`, `X-Api-Key`, `Api-Key`, `X-Auth-Token`,
        /// `X-Access-Token`, and any that is marked sensitive.
        pub fn credential_header(self, name: ::http::HeaderName) -> Self {
            self.with_common(|common| common.credential_headers.push(name))
        }

        /// Adds a request header, or gRPC metadata, to the key.
        pub fn key_header(self, name: ::http::HeaderName) -> Self {
            self.with_common(|common| common.key_headers.push(name))
        }

        /// Gives each response an [`Explanation`](crate::Explanation) as an extension, which
        /// allocates. For a request that `may_see` accepts, `Cache-Status` also shows the client
        /// the entry's `ttl` and `key`. For the extension alone, pass `|_| false`.
        pub fn explain(
            self,
            may_see: impl Fn(&::http::request::Parts) -> bool + Send + Sync + 'static,
        ) -> Self {
            self.with_common(|common| common.explains = Some(std::sync::Arc::new(may_see)))
        }

        /// Leaves a response header out when an [audit](crate::Policy::audit) or a
        /// [dry run](Self::dry_run) compares responses. `Date`, request ids and
        /// [the like](crate::manual::audits#what-is-compared) are left out already.
        pub fn audit_ignore_header(self, name: ::http::HeaderName) -> Self {
            self.with_common(|common| {
                common.unaudited = common.unaudited.iter().cloned().chain([name]).collect()
            })
        }
    };
}
use common_options;
