#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod backlog;
mod batch;
mod catch_up;
mod database;
mod error;
mod lease;
mod observe;
mod outbox;
mod relay;

pub use self::{backlog::Status, error::Error, outbox::Outbox};
