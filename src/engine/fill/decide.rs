//! What happens when a fill ends: what is stored, and what becomes of the requests that waited.
//!
//! This is the one place with those rules. `docs/policies.md` has them as a table.

use crate::{
    directive::{Class, Directive},
    engine::admit::Reply,
    observe::Reason,
};

/// How a fill ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// A value, or absence.
    Value,
    /// A good answer that is for its own caller alone, a stream, or too big.
    Private(Reason),
    /// A body of unknown length that has outlasted `body_timeout`. It may be a stream.
    Slow,
    /// An answer that is no failure, but is not stored either: a 303, a 400 or a 403.
    Ordinary,
    /// This process had no memory to spare for the body.
    NoRoom,
    /// A failure that any caller may be given, such as a plain 500.
    SharedFailure,
    /// A failure that cannot be handed on: an error, a panic, a torn body, a 429, a timeout.
    Failure,
    /// Its ticket was dropped, which says nothing about the origin.
    Abandoned,
}

/// What was known of the key before the fill.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::engine) struct Before {
    /// Whether the fill before this one was [inconclusive](Ending::is_inconclusive).
    pub inconclusive: bool,
    /// Whether a value is stored that may still be served, if only stale.
    pub has_value: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Keep {
    Result,
    /// A pass marker, which sends the key's requests to the origin without waiting for each other.
    Marker(Reason, MarkerLife),
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum MarkerLife {
    /// `pass_ttl`.
    Usual,
    /// For a marker that a client can cause with bad requests, and that therefore must not last.
    Short,
    /// `pass_ttl` or the rest of the fill timeout, whichever is longer, so that a slow body still
    /// has this marker to replace when it ends.
    WholeFill,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Waiters {
    /// They get the result if there is one to share, or after a failure a stale value if their policy
    /// allows one. Else the next of them fills.
    Stay,
    /// Each calls the origin itself, at once.
    GoSideBySide(Reason),
    /// Each calls the origin itself, under the origin cap.
    GoUnderCap,
}

pub(in crate::engine) fn decide(ending: Ending, before: Before) -> (Keep, Waiters) {
    let side_by_side = |reason, life, marks: bool| {
        let marker = Keep::Marker(reason, life);
        let keep = if marks { marker } else { Keep::Nothing };
        (keep, Waiters::GoSideBySide(reason))
    };
    match ending {
        Ending::Value => (Keep::Result, Waiters::Stay),
        // The origin now says that the result is not to be shared, so a stale value has to go too.
        Ending::Private(reason) => side_by_side(reason, MarkerLife::Usual, true),
        Ending::Slow => side_by_side(Reason::Streaming, MarkerLife::WholeFill, !before.has_value),
        Ending::Ordinary if before.inconclusive => {
            side_by_side(Reason::Status, MarkerLife::Short, !before.has_value)
        }
        Ending::NoRoom if before.inconclusive => (Keep::Nothing, Waiters::GoUnderCap),
        _ => (Keep::Nothing, Waiters::Stay),
    }
}

impl Ending {
    /// The ending for a result of `class` that is not shared because of `reason`.
    pub fn unshared(class: Class, reason: Reason) -> Self {
        match class {
            Class::Failed | Class::Refused => Self::Failure,
            Class::Particular => Self::Ordinary,
            _ if reason == Reason::BuffersFull => Self::NoRoom,
            Class::Value | Class::Absent | Class::Skipped => Self::Private(reason),
        }
    }

    /// The ending for a fill that gave an error. That is a failure, unless the origin applied
    /// `skip` to mark the error as its own caller's alone.
    pub fn of_error(applied: &Directive) -> Self {
        match applied.class {
            Some(Class::Skipped) => Self::Ordinary,
            _ => Self::Failure,
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::SharedFailure | Self::Failure)
    }

    /// What the ending says about how long the origin takes.
    pub(in crate::engine) fn reply(self) -> Reply {
        match self {
            Self::Value => Reply::Value,
            Self::Abandoned => Reply::None,
            _ => Reply::Other,
        }
    }

    /// Whether the ending may be due to one request or one moment, so another fill is worth a try.
    pub(in crate::engine) fn is_inconclusive(self) -> bool {
        matches!(self, Self::Ordinary | Self::NoRoom)
    }
}

#[cfg(test)]
mod tests;
