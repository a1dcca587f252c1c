//! A scripted origin, real Redis servers on loopback, and the means to break them.
//!
//! Nothing here uses the library, so a bug in it cannot hide in the rig. Every process and task
//! ends when its handle is dropped.

// Each test binary compiles this module anew and uses a part of it.
#![allow(dead_code, unused_imports)]

mod cluster;
mod eventually;
mod logs;
mod origin;
mod redis;
mod relay;
mod replication;
mod sentinel;
mod tls;

pub use self::{
    cluster::Cluster,
    eventually::{eventually, eventually_within},
    logs::Logs,
    origin::ScriptedOrigin,
    redis::{Port, RedisServer},
    relay::Relay,
    sentinel::Sentinel,
    tls::{Authority, Identity, TlsServer},
};
