//! What the cache tells about itself: stats, metrics and spans.

#![cfg(all(feature = "redis", feature = "serde"))]

#[allow(dead_code, unused_imports)]
#[path = "../fleet/harness/mod.rs"]
mod fleet;
#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "metrics")]
mod metrics;
mod round_trips;
mod site;
mod spans;
mod stats;
