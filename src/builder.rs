//! The builder of a cache.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

#[cfg(feature = "redis")]
use crate::store::redis::{Credentials, DialOptions, RedisStore};
use crate::{
    cache::Cache,
    engine::Engine,
    error::ConfigError,
    observe::Meter,
    policy::FOREVER,
    settings::Settings,
    store::{Store, memory::MemoryStore},
};

/// The settings of a [`Cache`]. Without a Redis URL, it lives in this process's memory.
///
/// Most applications need only `redis` and [`namespace`](Self::namespace). The
/// [glossary](crate::manual::glossary#words-in-this-manual) explains the words used here.
///
/// ```
/// # use tower_cache_aside::Cache;
/// let cache = Cache::builder().namespace("shop").local_capacity(256 << 20).build()?;
/// # Ok::<(), tower_cache_aside::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct CacheBuilder {
    settings: Settings,
    #[cfg(feature = "redis")]
    url: Option<String>,
    #[cfg(feature = "redis")]
    dial: DialOptions,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.settings.$name = $name.into();
            self
        }
    )*};
}

impl CacheBuilder {
    /// Shares the cache through Redis:
    ///
    /// - `redis://[[user]:password@]host[:port][/database]`
    /// - `redis+cluster://[[user]:password@]host:port,host:port`
    /// - `redis+sentinel://[[user]:password@]host:port,host:port/name[/database]`, with
    ///   `?sentinel_username=…&sentinel_password=…` if the sentinels need them
    /// - `unix:///path[?db=…&user=…&pass=…]`
    ///
    /// `valkey` may stand for `redis`. With the feature `tls`, each of the first three may start with
    /// `rediss` instead, and end in `#insecure` to accept any certificate. TLS makes ring the
    /// process's default rustls provider, unless one was installed before [`build`](Self::build).
    /// `tls-no-provider` [leaves that choice to you](crate::manual::redis#tls).
    ///
    /// Needs the feature `redis`.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// Asks `provider` for a user name and password, for credentials that expire or rotate. They
    /// replace those in the URL; sentinels keep their own. An empty name is the default user.
    ///
    /// It is asked for the first connection, once a minute, and whenever Redis refuses its last
    /// answer. It gets 10 s, and calls wait for it for eight times `redis_timeout`. An error is
    /// logged, and the provider is asked again.
    ///
    /// Needs the feature `redis`.
    ///
    /// ```
    /// # use tower_cache_aside::Cache;
    /// let cache = Cache::builder()
    ///     .redis("redis://cache.internal")
    ///     .redis_credentials(|| async {
    ///         let password = tokio::fs::read_to_string("/run/secrets/redis").await?;
    ///         Ok::<_, std::io::Error>(("shop".to_owned(), password.trim().to_owned()))
    ///     })
    ///     .build()?;
    /// # Ok::<(), tower_cache_aside::ConfigError>(())
    /// ```
    #[cfg(feature = "redis")]
    pub fn redis_credentials<F, E>(
        mut self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(String, String), E>> + Send + 'static,
        E: fmt::Display,
    {
        self.dial.credentials = Some(Credentials::new(provider));
        self
    }

    /// Trusts these PEM certificates for `rediss://`, in place of the system's. Each is an authority,
    /// or a server's own certificate, which is then accepted whatever names and dates it holds.
    ///
    /// Needs the feature `tls` or `tls-no-provider`.
    #[cfg(feature = "tls-no-provider")]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.dial.pem.ca = Some(pem.into());
        self
    }

    /// Shows Redis this PEM certificate chain, with its private key.
    ///
    /// Needs the feature `tls` or `tls-no-provider`.
    #[cfg(feature = "tls-no-provider")]
    pub fn tls_identity(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.dial.pem.identity = Some((chain.into(), key.into()));
        self
    }

    setters! {
        /// Keeps this application's entries, invalidations and guards apart from others in the same
        /// Redis. At most 128 bytes. Default: `default`.
        namespace: impl Into<String>;
        /// Keeps the entries of two deployments apart, while each still sees the other's
        /// invalidations. Change it when responses change shape. Default: none.
        version: impl Into<String>;
        /// The bytes of entries held in this process; zero turns the local tier off. Keep it well
        /// above `max_body`: an entry that would fill it is not held. Default: 64 MiB.
        local_capacity: usize;
        /// The largest body or encoded value that is stored; a larger one streams through.
        /// Default: 4 MiB.
        max_body: usize;
        /// How long waiters wait for a body of unknown length, which might be a stream, and how long
        /// a layer for gRPC or queries waits for a request's body. Default: 2 s.
        body_timeout: Duration;
        /// The bytes that all running fills may buffer together, beyond 16 KiB each. Half as much
        /// again may be read ahead of slow clients. Default: 64 MiB.
        fill_buffers: usize;
        /// After a response that cannot be shared, how long the requests for its key go to the origin
        /// without waiting for each other. Default: 10 s.
        pass_ttl: Duration;
        /// How long a key stays locked if the process that fills it dies. A live one renews the lock
        /// every third of that. Default: 3 s.
        lease: Duration;
        /// How long others wait for a fill. Past it, the request goes on for its own caller only.
        /// Default: 30 s.
        fill_timeout: Duration;
        /// The background refreshes that this process runs at once, not counting those that have
        /// taken over a second. Default: 10.
        refresh_pool: usize;
        /// The origin cap: the fills that this process runs at once. Default: 512.
        max_origin_calls: usize;
        /// How long callers wait before they are shed: at the origin cap, or at least for their turn
        /// once two fills of their key have failed. Default: 1 s.
        queue_wait: Duration;
        /// Whether a route's fills wait in the cache when more of them would only wait at the origin.
        /// That [pace](crate::manual::policies#pacing) needs no tuning, and sheds nobody. Default: on.
        pacing: bool;
        /// How long Redis may leave a call unanswered. Time in which this process was too busy to look
        /// does not count, nor does time in which data was moving. Default: 250 ms.
        redis_timeout: Duration;
        /// How long a process serves without asking Redis for invalidations, and so the longest that
        /// a stuck one can delay an invalidation. Use the same in a whole namespace. Default: 1 s.
        window: Duration;
        /// How often to ask Redis for invalidations while pub/sub is silent; at most a third of the
        /// window. Default: 250 ms.
        heartbeat: Duration;
        /// How long a process that is cut off from Redis goes on serving an entry, and so may miss
        /// its invalidation. Default: 10 s, less up to a fifth.
        outage_ttl: Duration;
        /// How many distinct invalidations Redis remembers. An entry that nobody has read since the
        /// oldest of them counts as invalid. A process that only invalidates uses the capacity and
        /// the window of those that read. Default: 250,000.
        log_capacity: usize;
        /// How long after a commit the origin may still read the old data, as from a read replica.
        /// An entry that this process fills within that time of its invalidation is kept only until
        /// the time is over. Set it in every process that reads. Default: zero.
        replica_lag: Duration;
        /// How long a process goes without a request before it stops sending Redis anything, for hosts
        /// that bill each command. The next request then waits for one more round trip. If Redis is
        /// down by then, the outage counts from when the process went quiet. Default: never.
        quiet_after: Duration;
    }

    /// Builds the cache, without any I/O.
    ///
    /// # Errors
    ///
    /// The URL or a setting cannot work; the error names it.
    pub fn build(mut self) -> Result<Cache, ConfigError> {
        self.settings.check()?;
        self.settings.outage_ttl = self.settings.outage_ttl.min(FOREVER);
        #[cfg(feature = "redis")]
        if let Some(url) = self.url {
            let meter = Meter::new(&self.settings.namespace);
            let store = RedisStore::new(&url, self.dial, &self.settings, meter.clone())?;
            return Ok(assemble(self.settings, store, meter));
        }
        Ok(self.build_in_memory())
    }

    pub(crate) fn build_in_memory(self) -> Cache {
        let store = MemoryStore::unshared(&self.settings);
        let meter = Meter::new(&self.settings.namespace);
        assemble(self.settings, store, meter)
    }
}

fn assemble(settings: Settings, store: impl Store, meter: Arc<Meter>) -> Cache {
    // The standard library keys its hashers from the operating system's randomness.
    let seed = RandomState::new().hash_one(std::process::id());
    Cache::of(Engine::new(settings, Arc::new(store), meter, seed))
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
