#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod cache;
mod directive;
mod engine;
mod error;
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
mod observe;
mod policy;
mod service;
mod settings;
mod store;

#[cfg(feature = "tonic")]
pub use self::grpc::{Grpc, GrpcMethod};
pub use self::{
    builder::CacheBuilder,
    cache::Cache,
    directive::Directive,
    error::{ConfigError, RebuildError, StoreError},
    future::ResponseFuture,
    guard::Guard,
    http::{Http, Overloaded, ResponseBody},
    invalidation::Invalidation,
    layer::CacheLayer,
    observe::Stats,
    policy::Policy,
    service::CacheService,
};
#[cfg(feature = "serde")]
pub use self::{
    error::LoadError,
    keyed::{CacheValue, Keyed},
};
