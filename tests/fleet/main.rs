//! The promises across processes, on real Redis servers, through the public API.
//!
//! A process is a `Cache`, on a runtime of its own where it has to be paused or killed.

#![cfg(all(feature = "redis", feature = "serde"))]

#[path = "../support/mod.rs"]
mod support;

mod acl;
mod batches;
mod clock;
mod cluster;
mod credentials;
mod entries;
mod faults;
mod guard;
mod harness;
mod hosted;
mod idle;
mod invalidation;
mod large;
mod leases;
mod log;
mod outage;
mod overload;
mod pubsub;
mod reconnect;
mod register;
mod retention;
mod runtimes;
mod sentinel;
mod shutdown;
#[cfg(feature = "tls")]
mod tls;
mod unverified;
