//! Cache middleware for axum, tonic, hyper and any tower service.
//!
//! When a popular page expires, every request for it runs to the database at once. With this layer
//! one request does, however many processes share a Redis, and the others get its response. Hits
//! come from each process's own memory, and an invalidation reaches them all before it returns.
//!
//! This page is the start of the [`manual`]. It also has a [glossary](manual::glossary) with the
//! usual names for things, and a list of [Cargo features and settings](manual::settings).
//!
#![cfg_attr(
    all(doc, any(not(doctest), all(feature = "redis", feature = "serde"))),
    doc = include_str!("manual/links.md"),
    doc = include_str!("../docs/getting-started.md")
)]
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
#[cfg(feature = "serde")]
mod file;
mod future;
#[cfg(feature = "tonic")]
mod grpc;
mod guard;
mod http;
mod invalidation;
mod key_hash;
#[cfg(feature = "serde")]
mod keyed;
mod layer;
#[cfg(feature = "serde")]
mod loader;
// The manual's snippets use these features, so only with them do they run as doctests.
#[cfg(all(
    doc,
    any(
        not(doctest),
        all(
            feature = "admin",
            feature = "serde",
            feature = "tls",
            feature = "tonic"
        )
    )
))]
pub mod manual;
mod observe;
mod pipeline;
mod policy;
mod service;
mod settings;
mod spelling;
mod store;
mod tenant;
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
    observe::{Decision, Explanation, RouteStats, Stats},
    policy::Policy,
    service::CacheService,
};
#[cfg(feature = "serde")]
pub use self::{
    error::LoadError,
    keyed::{CacheValue, Keyed},
    values::Values,
};
