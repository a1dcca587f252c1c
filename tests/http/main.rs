//! The HTTP layer's promises within one process, through the public API.
//!
//! Time is paused, except in `sockets`, so every duration that a test compares is exact.

mod access;
mod bodies;
mod cache_control;
mod conditional;
mod directives;
mod expiry;
mod fills;
mod harness;
mod keys;
mod refresh;
mod vary;
