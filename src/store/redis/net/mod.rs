//! Connections to Redis, and the deadlines of the calls on them.
//!
//! redis-rs speaks the protocol, on the application's runtime. We hand it a socket that we have
//! opened ourselves, for three reasons: a fleet has to [hold back](gate) when it dials, a
//! certificate may name the URL's host and not the announced address, and a [`deadline`] has to see
//! bytes arrive.
//!
//! Nothing here logs or counts: the callers do.

mod connection;
mod credentials;
mod deadline;
mod dialer;
mod gate;
mod lane;
mod links;
mod pulse;
#[cfg(feature = "tls-no-provider")]
mod tls;

pub(crate) use self::{credentials::Credentials, dialer::DialOptions};
pub(super) use self::{deadline::within, dialer::Dialer, lane::Lane, links::Links};

#[cfg(test)]
mod tests;
