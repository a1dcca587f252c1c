//! The HTTP layer's promises within one process, through the public API.
//!
//! Time is paused, except in `sockets`, so every duration that a test compares is exact.

#[allow(dead_code)]
#[path = "../support/origin.rs"]
mod scripted;

mod access;
mod applied;
mod bodies;
mod browsers;
mod cache_control;
mod cap;
mod conditional;
mod degraded;
mod directives;
mod expiry;
mod fills;
mod guard;
mod harness;
mod headers;
mod invalidation;
mod keys;
mod large;
mod layers;
mod mixed;
mod negotiation;
mod purges;
mod queries;
mod ranges;
mod refresh;
mod revalidation;
mod rfc9111;
mod routers;
mod settings;
mod sockets;
mod spellings;
mod switch;
mod tenants;
mod vary;
mod writes;
