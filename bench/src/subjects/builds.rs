//! This crate as it is in the working tree and as it was in each release, behind one type.

use anyhow::Result;
use axum::routing::MethodRouter;
use tower::Layer;

use super::TTL;
use super::client::Http;
use super::contender::{Contender, NoBody};
use super::origin::Origin;
use super::ours;
use super::request::Headers;
use super::writer::Writer;

#[derive(Clone, Copy)]
pub enum Build {
    Current,
    V0_1_1,
    V0_1_0,
}

pub const BUILDS: [Build; 3] = [Build::Current, Build::V0_1_1, Build::V0_1_0];

/// A cache of any build.
#[derive(Clone)]
pub enum AnyCache {
    Current(tower_cache_aside::Cache),
    V0_1_1(v0_1_1::Cache),
    V0_1_0(v0_1_0::Cache),
}

/// Compiles `$body` once for each build, with `$library` as the name of that build's crate.
macro_rules! either {
    ($any:expr, |$cache:ident $(, $library:ident)?| $body:expr) => {
        match $any {
            AnyCache::Current($cache) => {
                $(use tower_cache_aside as $library;)?
                $body
            }
            AnyCache::V0_1_1($cache) => {
                $(use v0_1_1 as $library;)?
                $body
            }
            AnyCache::V0_1_0($cache) => {
                $(use v0_1_0 as $library;)?
                $body
            }
        }
    };
}
pub(crate) use either;

impl Build {
    pub fn on_redis(self, url: &str, namespace: &str) -> Result<AnyCache> {
        self.cache(Some((url, namespace)), None)
    }

    pub fn without_local_tier(self, url: &str, namespace: &str) -> Result<AnyCache> {
        self.cache(Some((url, namespace)), Some(0))
    }

    /// With the default capacity unless one is given.
    pub fn in_memory(self, capacity: Option<usize>) -> Result<AnyCache> {
        self.cache(None, capacity)
    }

    fn cache(self, redis: Option<(&str, &str)>, capacity: Option<usize>) -> Result<AnyCache> {
        macro_rules! build {
            ($library:ident, $suffix:literal) => {{
                let mut builder = $library::Cache::builder();
                if let Some((url, namespace)) = redis {
                    // The builds can share a namespace, and would then fill each other's entries.
                    let namespace = format!("{namespace}{}", $suffix);
                    builder = builder.redis(url).namespace(&namespace);
                }
                if let Some(capacity) = capacity {
                    builder = builder.local_capacity(capacity);
                }
                builder.build()?
            }};
        }
        Ok(match self {
            Self::Current => AnyCache::Current(build!(tower_cache_aside, "-a")),
            Self::V0_1_1 => AnyCache::V0_1_1(build!(v0_1_1, "-b")),
            Self::V0_1_0 => AnyCache::V0_1_0(build!(v0_1_0, "-c")),
        })
    }
}

impl AnyCache {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Current(_) => ours::NAME,
            Self::V0_1_1(_) => "0.1.1",
            Self::V0_1_0(_) => "0.1.0",
        }
    }

    /// The name in a table that also has this build on Redis.
    pub fn name_in_memory(&self) -> &'static str {
        match self {
            Self::Current(_) => "tower-cache-aside (memory)",
            Self::V0_1_1(_) => "0.1.1 (memory)",
            Self::V0_1_0(_) => "0.1.0 (memory)",
        }
    }

    pub fn contender(&self, origin: Origin, headers: Headers) -> Contender {
        either!(self, |cache, library| {
            let layer = library::CacheLayer::new(cache, library::Policy::mutex(TTL));
            let client = Http::<_, NoBody>::new(layer.layer(origin), headers);
            Contender::new(self.name(), origin, client)
        })
    }

    /// Writes through the layer, which invalidates by itself.
    pub fn writer(&self, origin: Origin) -> Writer {
        either!(self, |cache, library| {
            Writer::through(
                library::CacheLayer::new(cache, library::Policy::mutex(TTL)).layer(origin),
            )
        })
    }

    pub fn route(&self, handler: MethodRouter) -> MethodRouter {
        either!(self, |cache, library| {
            handler.route_layer(library::CacheLayer::new(cache, library::Policy::mutex(TTL)))
        })
    }

    pub async fn invalidate_tag(&self, tag: &str) -> Result<()> {
        either!(self, |cache| Ok(cache.invalidate_tag(tag).await?))
    }

    pub async fn invalidate_path(&self, path: &str) -> Result<()> {
        either!(self, |cache| Ok(cache.invalidate_path(path).await?))
    }

    pub fn local_hits(&self) -> u64 {
        either!(self, |cache| cache.stats().local_hits)
    }

    pub fn local_entries(&self) -> u64 {
        either!(self, |cache| cache.stats().local_entries)
    }

    pub async fn shutdown(&self) {
        either!(self, |cache| cache.shutdown().await);
    }
}
