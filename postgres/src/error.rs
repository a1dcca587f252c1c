//! The error of the public API.

use std::{error::Error as StdError, fmt, sync::Arc};

/// PostgreSQL or the cache failed. Nothing is lost: what is not final stays in the outbox.
///
/// The message names the cause, which is also the [`source`](StdError::source): as a rule a
/// [`sqlx::Error`] or a [`StoreError`](tower_cache_aside::StoreError).
#[derive(Debug, Clone)]
pub struct Error {
    side: &'static str,
    source: Arc<dyn StdError + Send + Sync>,
}

impl Error {
    pub(crate) fn database(source: sqlx::Error) -> Self {
        Self {
            side: "PostgreSQL",
            source: Arc::new(source),
        }
    }

    pub(crate) fn cache(source: impl StdError + Send + Sync + 'static) -> Self {
        Self {
            side: "the cache",
            source: Arc::new(source),
        }
    }

    /// Whether PostgreSQL has text that it cannot send as UTF-8, which no retry will change.
    pub(crate) fn is_bad_text(&self) -> bool {
        let code = (self.source.downcast_ref())
            .and_then(sqlx::Error::as_database_error)
            .and_then(|error| error.code());
        matches!(code.as_deref(), Some("22021" | "22P05"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.side, self.source)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.source)
    }
}
