//! Tests that need the crate's inside. Those of a single module's private items stand beside it.

mod contract;
#[cfg(feature = "redis")]
mod format_1;
#[cfg(all(feature = "serde", feature = "tonic"))]
mod model;
pub(crate) mod properties;
#[cfg(all(feature = "serde", feature = "tonic"))]
mod recovery;
#[cfg(feature = "redis")]
#[path = "../../tests/support/redis.rs"]
mod server;
mod simulation;
#[cfg(feature = "serde")]
mod threads;

pub(crate) fn hex(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).concat()
}
