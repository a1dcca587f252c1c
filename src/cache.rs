//! The handle that layers share.

use std::{fmt, sync::Arc};

use crate::{
    builder::CacheBuilder,
    engine::Engine,
    error::{ConfigError, StoreError},
    guard::Guard,
    invalidation::Invalidation,
    observe::Stats,
    tenant::Tenant,
};

/// A handle to a cache, in memory or on Redis. Build one per process and clone it, which is cheap.
///
/// Give it to a [`CacheLayer`](crate::CacheLayer) to cache a service, and keep a clone for
/// [invalidations](crate::manual::invalidation).
///
/// Building it does no I/O. Its background task starts on first use, which must be inside a tokio
/// runtime with timers and, for Redis, I/O. It ends with the last handle, layer and guard. That
/// runtime must keep running, or be dropped: the task then moves to the next that uses the cache.
#[derive(Clone)]
pub struct Cache {
    pub(crate) engine: Arc<Engine>,
    pub(crate) tenant: Option<Tenant>,
}

impl Cache {
    pub(crate) fn of(engine: Arc<Engine>) -> Self {
        let tenant = None;
        Self { engine, tenant }
    }

    /// A cache in this process's memory, with the default settings.
    pub fn memory() -> Self {
        Self::builder().build().expect("the defaults are valid")
    }

    /// A cache shared through Redis, with the default settings. Redis need not be up yet.
    ///
    /// Applications that share one Redis must each have a [namespace](CacheBuilder::namespace).
    ///
    /// Needs the feature `redis`.
    ///
    /// # Errors
    ///
    /// The URL is not of [a known form](crate::manual::redis#urls).
    #[cfg(feature = "redis")]
    pub fn redis(url: impl Into<String>) -> Result<Self, ConfigError> {
        Self::builder().redis(url).build()
    }

    /// A builder, for a namespace or any other setting.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// A cheap view of this cache for one [tenant](crate::manual::tenants), whose name is any text.
    ///
    /// What is stored through the view is the tenant's own, and an invalidation through it reaches
    /// only that. One through the cache reaches every tenant. Stats, guards and shutdown are the
    /// whole cache's.
    #[must_use]
    pub fn tenant(&self, name: impl AsRef<str>) -> Self {
        Self {
            engine: self.engine.clone(),
            tenant: Some(Tenant::named(name.as_ref())),
        }
    }

    /// Invalidates several paths, keys and tags in every process. Call it after the write is
    /// committed.
    ///
    /// Once this returns `Ok`, no later request in any process gets a response that was built, or
    /// begun, before the call, with [two exceptions](crate::manual::invalidation#the-two-exceptions).
    /// That takes a few round trips however many entries there are, or one
    /// [window](CacheBuilder::window) if a process is stuck.
    ///
    /// # Errors
    ///
    /// Redis did not confirm it. It applies in this process all the same, and is sent again when
    /// Redis is back, if this process still runs then.
    pub async fn invalidate(&self, what: Invalidation) -> Result<(), StoreError> {
        self.engine.log.invalidate(&what.records(self.tenant)).await
    }

    /// [Invalidates](Self::invalidate) every host, query, variant and user of an HTTP path, or
    /// every request of a gRPC method.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate).
    pub async fn invalidate_path(&self, path: impl AsRef<str>) -> Result<(), StoreError> {
        self.invalidate(Invalidation::new().path(path)).await
    }

    /// [Invalidates](Self::invalidate) a key of `Values` or `get_or_load`, or one that a layer's key
    /// function gave.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate).
    pub async fn invalidate_key(&self, key: impl AsRef<str>) -> Result<(), StoreError> {
        self.invalidate(Invalidation::new().key(key)).await
    }

    /// [Invalidates](Self::invalidate) every entry with a [tag](crate::Directive::tag).
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate).
    pub async fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<(), StoreError> {
        self.invalidate(Invalidation::new().tag(tag)).await
    }

    /// [Invalidates](Self::invalidate) every entry of the namespace, or through a
    /// [view](Self::tenant) those of its tenant. Guards stay as they are.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate).
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.invalidate(Invalidation::new().all()).await
    }

    /// The [`Guard`] of this name in the namespace. All handles to it share one copy in this process,
    /// which is dropped with the last of them.
    ///
    /// With up to `capacity` ids in it, the guard lets through `error_rate` of the ids that do not
    /// exist, and with more it lets through more. At 0.01 it takes 1.2 bytes an id, in Redis and in
    /// each process. A new size takes effect at the next rebuild.
    ///
    /// # Errors
    ///
    /// The capacity is zero, the rate is not between 1e-9 and 0.5, or it would exceed 256 MiB.
    pub fn guard(&self, name: &str, capacity: u64, error_rate: f64) -> Result<Guard, ConfigError> {
        Guard::new(&self.engine, name, capacity, error_rate)
    }

    /// The [namespace](CacheBuilder::namespace) that this cache was built with.
    pub fn namespace(&self) -> &str {
        &self.engine.settings.namespace
    }

    /// Turns the cache off or on in this process. While it is off, every request goes straight to
    /// the origin, past the cap and the guards. Invalidations go on, so turning it on is safe.
    pub fn set_enabled(&self, enabled: bool) {
        self.engine.set_enabled(enabled);
    }

    /// What this cache has done in this process. It asks Redis nothing.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Asks Redis, and each shard of a cluster, whether it would take a write from this process now.
    /// That is one round trip, and it stores nothing. A cache in memory is always healthy.
    ///
    /// Requests are served while Redis is down, so this is for an alert, not for a probe that takes
    /// the process out of service.
    ///
    /// # Errors
    ///
    /// A server cannot be reached, is too slow or refuses.
    pub async fn health(&self) -> Result<(), StoreError> {
        // The background task follows a failover, and closes the breaker that failures here open.
        self.engine.log.task.start();
        self.engine.store.health().await
    }

    /// Waits until every invalidation that this process has made so far is final, including those of
    /// writes behind a layer. With none on its way, it returns at once. Call it
    /// [before the process exits or is frozen](crate::manual::invalidation#before-a-process-ends).
    ///
    /// # Errors
    ///
    /// Redis did not confirm them all. Each call tries again.
    pub async fn settle(&self) -> Result<(), StoreError> {
        self.engine.log.settle().await
    }

    /// Call this before the process exits. It lets the writes behind its layers end, for up to the
    /// [fill timeout](CacheBuilder::fill_timeout), and its fills, for up to a second. It then
    /// [settles](Self::settle), which may take a [window](CacheBuilder::window), and tells the other
    /// processes not to wait for this one or its fills. A later request joins them again.
    ///
    /// Dropping the last handle also sends what is queued, but `main` may return before that is done.
    pub async fn shutdown(&self) {
        self.engine.shutdown().await;
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("namespace", &self.engine.settings.namespace)
            .finish_non_exhaustive()
    }
}
