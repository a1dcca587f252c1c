//! The errors of the public API.

use std::{error::Error, fmt, sync::Arc};

/// A URL or setting that cannot work. The message names it, and never holds a password.
#[derive(Debug, Clone)]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, problem: impl fmt::Display) -> Self {
        Self {
            setting,
            problem: problem.to_string(),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {}: {}", self.setting, self.problem)
    }
}

impl Error for ConfigError {}

/// Redis did not confirm an invalidation or a change to a guard. The message names the cause.
#[derive(Debug, Clone)]
pub struct StoreError(Arc<str>);

impl StoreError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for StoreError {}

/// Why a keyed service or a loader gave no value.
#[cfg(feature = "serde")]
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError<E> {
    /// This caller's own call to the origin failed. Errors are never shared or stored.
    Origin(E),
    /// The call was shed, and no stale value was allowed: the origin cap was full, or the loads
    /// before it kept failing.
    Overloaded,
}

#[cfg(feature = "serde")]
impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Origin(error) => error.fmt(f),
            Self::Overloaded => f.write_str("the origin is overloaded or keeps failing"),
        }
    }
}

// Not `E: Error`, which `Box<dyn Error>` does not implement.
#[cfg(feature = "serde")]
impl<E: fmt::Debug + fmt::Display> Error for LoadError<E> {}

/// Why [`Guard::rebuild`](crate::Guard::rebuild) did not confirm a new filter.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum RebuildError<E> {
    /// The stream of ids failed.
    Source(E),
    /// Redis failed, or lost what the rebuild relied on.
    Store(StoreError),
}

impl<E> From<StoreError> for RebuildError<E> {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl<E: fmt::Display> fmt::Display for RebuildError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(error) => write!(f, "reading the ids failed: {error}"),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> Error for RebuildError<E> {}
