//! Connections to Redis, and the deadlines of the calls on them.
//!
//! A busy process is late for everything: it sends late, reads late, and its timers fire together
//! with the replies that they were to wait for. If that counted as a timeout, the cache would take
//! a healthy Redis for a dead one, and serve what it should not. So replies are read on a
//! [`thread`] that runs none of the application's tasks, and a [`deadline`] counts only time in
//! which that thread was awake. Callers wait for the outcome, with no timer of their own.
//!
//! Nothing here logs or counts: the callers do, within their own spans.

mod connection;
mod credentials;
mod deadline;
mod dialer;
mod lane;
mod links;
mod login;
mod resp;
mod stream;
mod subscription;
mod thread;
#[cfg(feature = "tls")]
mod tls;
mod traffic;

pub(crate) use self::{credentials::Credentials, dialer::DialOptions};
pub(super) use self::{
    dialer::Dialer,
    lane::Lane,
    links::Links,
    resp::{Request, number},
    subscription::Subscription,
};
