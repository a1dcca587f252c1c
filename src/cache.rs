//! The handle that layers share.

use std::{fmt, sync::Arc};

use crate::{
    builder::CacheBuilder,
    engine::Engine,
    error::{ConfigError, StoreError},
    guard::Guard,
    invalidation::Invalidation,
    observe::Stats,
};

/// A cache: a cheap handle that layers share. Build one per process and clone it.
///
/// Building it does no I/O. Its one background task starts on first use, which must be inside a
/// tokio runtime with timers, and ends with the last handle, layer and guard. That runtime must
/// keep running, or be dropped: the task then moves to the next one that uses the cache.
#[derive(Clone)]
pub struct Cache {
    pub(crate) engine: Arc<Engine>,
}

impl Cache {
    /// A cache in this process's memory, with the default settings.
    pub fn memory() -> Self {
        CacheBuilder::default().build_in_memory()
    }

    /// A cache shared through Redis, with the default settings. Redis need not be up yet.
    ///
    /// Applications that share one Redis must each have a [namespace](CacheBuilder::namespace).
    ///
    /// # Errors
    ///
    /// The URL is not of a form that [`CacheBuilder::redis`] lists.
    #[cfg(feature = "redis")]
    pub fn redis(url: impl Into<String>) -> Result<Self, ConfigError> {
        Self::builder().redis(url).build()
    }

    /// A builder, for a namespace or any other setting.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// Invalidates several things with one wait for the fleet. The cost does not depend on the
    /// number of entries.
    ///
    /// Once this returns `Ok`, no request that starts later, in any process, gets a response whose
    /// fill began before it was called. That takes a few round trips, or one
    /// [window](CacheBuilder::window) if a process is stuck. Call it after the write is committed.
    ///
    /// # Errors
    ///
    /// Redis did not confirm it. It holds in this process all the same, and is replayed when Redis
    /// is back, if this process still runs then.
    pub async fn invalidate(&self, what: Invalidation) -> Result<(), StoreError> {
        self.engine.invalidate(&what.tags, false).await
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

    /// [Invalidates](Self::invalidate) a key given to `get_or_load`, or by a layer's key function.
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

    /// [Invalidates](Self::invalidate) every entry of the namespace. Guards stay as they are.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate).
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.engine.invalidate(&[], true).await
    }

    /// The [`Guard`] of this name in the namespace. All handles to it share one copy in this process,
    /// which is dropped with the last of them.
    ///
    /// Its rebuilds size it to admit `error_rate` of the absent ids while it holds `capacity` ids:
    /// 1.2 bytes an id at 0.01, in Redis and in each process. Past its capacity it admits more.
    ///
    /// # Errors
    ///
    /// The capacity is zero, the rate is not between 1e-9 and 0.5, or it would exceed 256 MiB.
    pub fn guard(&self, name: &str, capacity: u64, error_rate: f64) -> Result<Guard, ConfigError> {
        Guard::new(&self.engine, name, capacity, error_rate)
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
        self.engine.invalidator.start();
        self.engine.store.health().await
    }

    /// Sends the invalidations that are still queued and leaves the fleet, so that no invalidation
    /// waits for this process's window to run out. A later request joins it again.
    ///
    /// Dropping the last handle does the same, but `main` may return before that is done.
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
