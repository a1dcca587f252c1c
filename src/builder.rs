//! The builder of a cache.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

#[cfg(feature = "redis")]
use crate::store::redis::{Credentials, DialOptions, RedisStore};
use crate::{
    cache::Cache, engine::Engine, error::ConfigError, observe::Meter, policy::FOREVER,
    settings::Settings, store::memory::MemoryStore,
};

/// The settings of a [`Cache`]. Without a Redis URL, it lives in this process's memory.
///
/// Most applications need only `redis` and [`namespace`](Self::namespace). The manual has
/// [the defaults](crate::manual::settings#cachebuilder) and a [glossary](crate::manual::glossary).
/// With the feature `serde`, a builder can come [from a file](crate::manual::settings#from-a-file).
///
/// ```
/// # use tower_cache_aside::Cache;
/// let cache = Cache::builder().namespace("shop").local_capacity(256 << 20).build()?;
/// # Ok::<(), tower_cache_aside::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct CacheBuilder {
    pub(crate) settings: Settings,
    #[cfg(feature = "redis")]
    url: Option<String>,
    #[cfg(feature = "redis")]
    dial: DialOptions,
}

impl CacheBuilder {
    /// Shares the cache through Redis, as in `redis://user:password@host:6379/0`. The manual has
    /// [the URLs](crate::manual::redis#urls) of a cluster, Sentinel and a socket.
    ///
    /// [TLS](crate::manual::redis#tls) makes ring the process's default rustls provider, unless one
    /// was installed before [`build`](Self::build) or the feature is `tls-no-provider`.
    ///
    /// Needs the feature `redis`.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// Asks `provider` for a user name and password, for
    /// [credentials that rotate](crate::manual::redis#credentials-that-rotate). They replace those in
    /// the URL; sentinels keep their own. An empty name is the default user. An error is logged, and
    /// the provider is asked again.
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

    /// Keeps this application's entries, invalidations and guards apart from others in the same
    /// Redis. At most 128 bytes.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// Keeps the entries of two deployments apart, while each still sees the other's invalidations.
    /// Change it when responses change shape.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.settings.version = version.into();
        self
    }

    /// Builds the cache, without any I/O.
    ///
    /// # Errors
    ///
    /// The URL or a setting cannot work; the error names it.
    pub fn build(mut self) -> Result<Cache, ConfigError> {
        self.settings.check()?;
        self.settings.outage_ttl = self.settings.outage_ttl.min(FOREVER);
        let meter = Meter::new(&self.settings.namespace);
        // The standard library keys its hashers from the operating system's randomness.
        let seed = RandomState::new().hash_one(std::process::id());
        #[cfg(feature = "redis")]
        if let Some(url) = self.url {
            let store = RedisStore::new(&url, self.dial, &self.settings, meter.clone())?;
            let engine = Engine::new(self.settings, Arc::new(store), meter, seed);
            return Ok(Cache::of(engine));
        }
        let store = Arc::new(MemoryStore::unshared(&self.settings));
        Ok(Cache::of(Engine::new(self.settings, store, meter, seed)))
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for CacheBuilder {
    fn deserialize<D: serde::Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let mut builder = Self::default();
        crate::file::read(table, |name, text| {
            match name {
                #[cfg(feature = "redis")]
                "redis" => builder.url = Some(text.into()),
                #[cfg(feature = "tls-no-provider")]
                "tls_ca" => builder.dial.pem.ca = Some(text.into()),
                #[cfg(feature = "tls-no-provider")]
                "tls_identity" => builder.dial.pem.identity = Some((text.into(), text.into())),
                _ => builder.settings.set(name, text)?,
            }
            Ok(())
        })?;
        Ok(builder)
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
