//! The result of a fill: the `Outcome` that a ticket is given, and the `Report` that it sends on.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    context::FillContext,
    decide::{Ending, Waiters},
};
use crate::{
    directive::Class,
    engine::entry::{Content, Entry, Kind, Payload, lifetime::Lifetime, tags::Tags},
    observe::Reason,
};

/// The origin's answer, by whether other callers may have it.
pub(crate) enum Outcome {
    Shareable(Draft),
    Unshared(Ending),
}

/// A result that other callers may have.
pub(crate) struct Draft {
    pub(super) content: Content,
    pub(super) payload: Bytes,
    pub(super) terms: (Kind, Lifetime),
    pub(super) vary: Option<Box<str>>,
}

impl Draft {
    /// `payload` is the encoding of `value`, and `vary` names what selects its variant.
    pub fn new<V: Payload>(
        value: V,
        payload: Bytes,
        terms: (Kind, Lifetime),
        vary: Option<Box<str>>,
    ) -> Self {
        Self {
            content: Content::new(value, payload.len()),
            payload,
            terms,
            vary,
        }
    }
}

impl Outcome {
    /// Of a result of `class`, from its draft or the reason why it has none.
    pub fn of(draft: Result<Draft, Reason>, class: Class) -> Self {
        let unshared = |reason| Self::Unshared(Ending::unshared(class, reason));
        draft.map_or_else(unshared, Self::Shareable)
    }

    pub fn ending(&self) -> Ending {
        match self {
            Self::Shareable(draft) if draft.terms.0 == Kind::Error => Ending::SharedFailure,
            Self::Shareable(_) => Ending::Value,
            Self::Unshared(ending) => *ending,
        }
    }
}

/// What the ticket of an audit or a dry run hands over, in place of storing it.
pub(super) struct Observed {
    pub outcome: Outcome,
    pub tags: Tags,
    /// Has the tags that the fill inherited.
    pub context: Arc<FillContext>,
}

/// What a ticket tells its flight.
pub(in crate::engine) struct Report {
    pub ending: Ending,
    pub waiters: Waiters,
    /// The result or the marker, if there is either.
    pub entry: Option<Arc<Entry>>,
    /// The entry's payload, if it is to be stored.
    pub payload: Option<Bytes>,
}

impl Report {
    /// For a fill that brought nothing.
    pub fn empty(ending: Ending) -> Self {
        Self {
            ending,
            waiters: Waiters::Stay,
            entry: None,
            payload: None,
        }
    }
}
