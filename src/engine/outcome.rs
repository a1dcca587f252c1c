//! How a fill ends: as its protocol tells the engine, and as the engine tells its flight.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    entry::{Content, Entry, Kind, Payload},
    fetch::Lookup,
    life::Life,
    tags::Tags,
};
use crate::{directive::Class, observe::Reason};

/// A result that other callers may have.
pub(crate) struct Draft {
    pub(super) content: Content,
    pub(super) payload: Bytes,
    pub(super) kind: Kind,
    pub(super) life: Life,
    pub(super) tags: Tags,
    pub(super) vary: Option<Box<str>>,
}

impl Draft {
    /// `payload` is the encoding of `value`, and `vary` names what selects its variant.
    pub fn new<V: Payload>(
        value: V,
        payload: Bytes,
        kind: Kind,
        life: Life,
        tags: Tags,
        vary: Option<Box<str>>,
    ) -> Self {
        Self {
            content: Content::new(value, payload.len()),
            payload,
            kind,
            life,
            tags,
            vary,
        }
    }
}

/// How a fill ends.
pub(crate) enum Filled {
    /// A value or absence, which is stored, or an error, which only the waiters get.
    Shareable(Draft),
    /// For its own caller alone, as the key's next results will probably be.
    Private(Reason, Tags),
    /// An error that cannot be shared, a panic or a torn body.
    Failed,
    /// May be particular to the request, and says nothing about the key.
    Particular,
}

impl Filled {
    /// For a result that cannot be shared. Only a good one leaves a marker: a failure must not take
    /// a stale value's place, and no client may switch a key's protection off with a bad request.
    pub fn unshared(class: Class, reason: Reason, tags: Tags) -> Self {
        match class {
            Class::Failed => Self::Failed,
            Class::Particular => Self::Particular,
            // That says something about this process just now, and nothing about the key.
            _ if reason == Reason::BuffersFull => Self::Particular,
            Class::Value | Class::Absent | Class::Skipped => Self::Private(reason, tags),
        }
    }
}

/// How a fill ended, for its flight.
pub(super) enum Ending {
    Stored {
        entry: Arc<Entry>,
        bytes: Bytes,
        lookup: Arc<Lookup>,
    },
    Error(Arc<Entry>),
    Failed,
    Particular,
    Shed,
    /// Nobody who could lead is waiting any more.
    NoLeader,
}

pub(super) struct Report {
    pub ending: Ending,
    /// Dropped once the flight has acted on the ending.
    pub heard: Option<oneshot::Sender<()>>,
}

impl From<Ending> for Report {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            heard: None,
        }
    }
}
