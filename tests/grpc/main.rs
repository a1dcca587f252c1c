//! The gRPC layer, as a tonic client sees it over a socket.

#![cfg(all(feature = "redis", feature = "serde", feature = "tonic"))]

#[allow(dead_code, unused_imports)]
#[path = "../fleet/harness/mod.rs"]
mod fleet;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod audits;
mod client;
mod fills;
mod hooks;
mod keys;
mod origin;
mod responses;
mod server;
mod statuses;
mod streams;

mod harness {
    pub use tonic::{Code, Request, Status};
    pub use tower_cache_aside::{
        Cache, CacheBuilder, CacheLayer, Directive, Grpc, GrpcMethod, Policy,
    };

    pub use crate::{
        client::*,
        fleet::{HOUR, MUTEX, RedisServer, STALE, ends, eventually, fleet, ms, quiet},
        origin::*,
        server::*,
    };
}
