//! The keyed layer, `get_or_load` and `refresh`.
//!
//! Tests of one process run in memory on paused time, where a sleep lets every other task come
//! to rest.

#![cfg(all(feature = "redis", feature = "serde"))]

#[allow(dead_code, unused_imports)]
#[path = "../fleet/harness/mod.rs"]
mod fleet;
#[path = "../support/mod.rs"]
mod support;

mod failures;
mod harness;
mod inheritance;
mod invalidation;
mod lag;
mod lifetimes;
mod nesting;
mod pair;
mod policies;
mod sharing;
mod types;
mod values;
