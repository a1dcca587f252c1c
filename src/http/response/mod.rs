//! The second step, on a miss: the call to the origin, and whether its response may be stored.

pub(super) mod cache_control;
mod candidate;
pub(super) mod exchange;
pub(super) mod protocol;
mod revalidation;
pub(super) mod rules;
pub(crate) mod storable;
mod tee;
