//! Cache middleware for axum, tonic, hyper and any tower service, which protects the origin behind
//! a fleet of processes that share Redis.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, extract::Path, routing::get};
//! use tower_cache_aside::{Cache, CacheLayer, Policy};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cache = Cache::memory(); // or Cache::redis("redis://127.0.0.1")?
//!
//! let app: Router = Router::new()
//!     .route("/shops/{id}", get(async |Path(id): Path<u64>| format!("shop {id}")))
//!     .route_layer(CacheLayer::new(&cache, Policy::mutex(Duration::from_secs(60))));
//!
//! // After a write; no process serves the old response once this returns.
//! cache.invalidate_path("/shops/7").await?;
//! # Ok(()) }
//! ```
//!
//! | Against | Use |
//! | --- | --- |
//! | A herd at a key that expires | [`Policy::mutex`] or [`Policy::logical_expire`]: one fill for the fleet |
//! | Requests for rows that do not exist | [`Policy::null_ttl`], and a [`Guard`] |
//! | Many keys expiring together, or Redis failing | [`Policy::jitter`] and [`CacheBuilder::max_origin_calls`], both on by default |
//!
//! Start with [`Cache`] and [`CacheLayer`]. The manual is in the `docs` folder of the crate's source.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `redis` (default) | `Cache::redis`: standalone, Sentinel and Cluster |
//! | `axum` (default) | The full path inside `Router::nest` |
//! | `tls` | `rediss://` URLs |
//! | `tonic` | `CacheLayer::grpc` |
//! | `serde` | `Cache::values`, `Cache::get_or_load` and `CacheLayer::keyed` |
//! | `metrics` | Metrics through the `metrics` facade |
//! | `admin` | `Cache::admin`, a service for purges, stats and health |
//! | `cli` | The `cache-aside` command |

#![forbid(unsafe_code)]

#[cfg(feature = "admin")]
mod admin;
mod applied;
mod builder;
mod cache;
#[cfg(feature = "cli")]
mod command;
mod directive;
mod engine;
mod error;
mod fields;
mod future;
#[cfg(feature = "tonic")]
mod grpc;
mod guard;
mod http;
mod invalidation;
#[cfg(feature = "serde")]
mod keyed;
mod layer;
#[cfg(feature = "serde")]
mod loader;
#[cfg(all(
    doctest,
    feature = "admin",
    feature = "serde",
    feature = "tls",
    feature = "tonic"
))]
mod manual;
mod observe;
mod pipeline;
mod policy;
mod service;
mod settings;
mod spelling;
mod store;
#[cfg(test)]
mod tests;
#[cfg(feature = "serde")]
mod values;

#[cfg(feature = "admin")]
pub use self::admin::Admin;
// For the binary alone, and no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use self::command::run_command;
#[cfg(feature = "tonic")]
pub use self::grpc::{Grpc, GrpcMethod};
pub use self::{
    applied::InCurrentFill,
    builder::CacheBuilder,
    cache::Cache,
    directive::Directive,
    error::{ConfigError, Overloaded, RebuildError, StoreError, StoreErrorKind},
    future::ResponseFuture,
    guard::Guard,
    http::{Http, Queries, RequestBody, ResponseBody},
    invalidation::Invalidation,
    layer::CacheLayer,
    observe::{Decision, Explanation, Stats},
    policy::Policy,
    service::CacheService,
};
#[cfg(feature = "serde")]
pub use self::{
    error::LoadError,
    keyed::{CacheValue, Keyed},
    values::Values,
};
