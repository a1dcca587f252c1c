//! The errors of the public API.

use std::{fmt, sync::Arc};

use thiserror::Error;

/// A URL or setting that cannot work. The message names it, and never holds a password.
#[derive(Debug, Clone, Error)]
#[error("invalid {setting}: {problem}")]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, problem: impl fmt::Display) -> Self {
        let problem = problem.to_string();
        Self { setting, problem }
    }
}

/// Redis did not confirm an invalidation, a change to a guard or its health. The message names the
/// cause.
#[derive(Debug, Clone, Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: Arc<str>,
}

/// The causes of a [`StoreError`] that call for different remedies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// No connection could be made, or it broke.
    Unreachable,
    /// Redis did not answer in time. It may still have done what it was asked.
    TimedOut,
    /// Redis is up but not serving for now: it is loading, read-only, failing over or at its limit
    /// of clients.
    Unavailable,
    /// The login was refused, the credentials provider failed, or an ACL right is missing.
    Denied,
    /// Redis is out of memory.
    Full,
    /// Anything else. A later release may give some of these a kind of their own.
    Other,
}

impl StoreError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self::of_kind(StoreErrorKind::Other, cause)
    }

    pub(crate) fn of_kind(kind: StoreErrorKind, cause: impl fmt::Display) -> Self {
        let message = cause.to_string().into();
        Self { kind, message }
    }

    /// The cause, for a program to act on. A call that was not sent, because the server's breaker
    /// is open, has the kind of the failure that opened it.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

#[cfg(any(feature = "admin", feature = "cli"))]
impl StoreErrorKind {
    /// As JSON spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::TimedOut => "timed_out",
            Self::Unavailable => "unavailable",
            Self::Denied => "denied",
            Self::Full => "full",
            Self::Other => "other",
        }
    }
}

/// Says that the cache [refused a call](crate::manual::policies#who-is-shed) to protect the origin.
///
/// A layer then answers 503 or `UNAVAILABLE` with this as an extension, so that an outer layer can
/// put a fallback in its place. `Values` converts it into your own error type.
#[derive(Debug, Clone, Copy, Error)]
#[error("the origin is overloaded or keeps failing")]
#[non_exhaustive]
pub struct Overloaded;

/// Why a keyed service, `get_or_load` or `refresh` gave no value.
///
/// Needs the feature `serde`.
#[cfg(feature = "serde")]
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError<E> {
    /// This caller's own call to the origin failed. Errors are never shared or stored.
    Origin(E),
    /// The call was [shed](crate::manual::policies#who-is-shed), and no stale value was allowed.
    Overloaded,
}

#[cfg(feature = "serde")]
impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Origin(error) => error.fmt(f),
            Self::Overloaded => Overloaded.fmt(f),
        }
    }
}

// Not `E: Error`, which `Box<dyn Error>` does not implement.
#[cfg(feature = "serde")]
impl<E: fmt::Debug + fmt::Display> std::error::Error for LoadError<E> {}

/// Why [`Guard::rebuild`](crate::Guard::rebuild) did not confirm a new filter.
#[derive(Debug, Clone, Error)]
#[non_exhaustive]
pub enum RebuildError<E> {
    /// The stream of ids failed.
    #[error("reading the ids failed: {0}")]
    Source(E),
    /// Redis failed, or lost what the rebuild relied on.
    #[error(transparent)]
    Store(#[from] StoreError),
}
