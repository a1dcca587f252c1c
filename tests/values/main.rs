//! `Cache::values`: loaders that borrow, batches, `set` and `peek`.
//!
//! Tests of one process run in memory on paused time.

#![cfg(all(feature = "redis", feature = "serde"))]

#[allow(dead_code, unused_imports)]
#[path = "../fleet/harness/mod.rs"]
mod fleet;
#[path = "../support/mod.rs"]
mod support;

mod batches;
mod get;
mod harness;
mod redis;
mod set;
mod tenants;
