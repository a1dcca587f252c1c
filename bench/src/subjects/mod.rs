//! What is measured: the origin, the caches in front of it, and the requests they get.

pub mod builds;
pub mod client;
pub mod contender;
pub mod handler;
pub mod origin;
pub mod ours;
pub mod page;
pub mod peers;
pub mod plain_redis;
pub mod pool;
pub mod protocols;
pub mod request;
pub mod rows;
pub mod writer;

use std::time::Duration;

/// Longer than any section, so that nothing expires while it is measured.
pub const TTL: Duration = Duration::from_secs(3600);
