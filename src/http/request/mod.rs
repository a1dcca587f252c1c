//! The first step: whether a request is a read or a write, and what its key is.

pub(crate) mod body;
pub(super) mod ignored;
pub(super) mod key;
mod location;
pub(super) mod negotiation;
pub(crate) mod options;
pub(crate) mod queries;
pub(crate) mod read;
pub(super) mod write;
