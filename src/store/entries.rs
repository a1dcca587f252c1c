//! The types that the engine and a store exchange about entries and leases.

use std::{fmt, time::Duration};

use bytes::Bytes;

/// The cryptographic hash of a key: all that a store ever sees of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct KeyHash(pub [u8; 24]);

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A random number that tells apart leases, or processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Token(pub u64);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Lease {
    pub token: Token,
    pub ttl: Duration,
}

impl Lease {
    /// The token's first 28 bits are the lease's length in ms, which is at most a day. A waiter
    /// that finds more time left than that knows that Redis's clock has stepped back.
    pub fn new(random: u64, ttl: Duration) -> Self {
        let token = Token((ttl.as_millis() as u64) << 36 | random >> 28);
        Self { token, ttl }
    }
}

/// The first bytes of a stored value, which identify it: in an entry they include its random id.
/// Even an unreadable value has a name, so a reader can tell the store which value to skip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name([u8; Self::LEN]);

impl Name {
    pub const LEN: usize = 12;
    /// The name used for a key without a value.
    pub const NONE: Self = Self([0; Self::LEN]);

    /// A shorter value is padded with zeros.
    pub fn of(value: &[u8]) -> Self {
        Self(std::array::from_fn(|at| {
            value.get(at).copied().unwrap_or(0)
        }))
    }

    #[cfg(feature = "redis")]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Read {
    /// `left` is `None` for a value without a TTL, which this crate never writes.
    Entry {
        bytes: Bytes,
        left: Option<Duration>,
    },
    Granted,
    Held {
        holder: Token,
        left: Duration,
    },
    /// No usable entry, and no lease was asked for.
    Missing,
}

/// The right to write an entry.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Claim {
    Lease(Token),
    /// Allows the write if the key is empty or still holds the named value.
    Replaces(Name),
}

/// A change to both ends of a stored value, which keeps its length and its TTL.
#[derive(Debug, Clone)]
pub(crate) struct Patch {
    /// Only a value that starts with this is changed.
    pub expected: Bytes,
    pub start: Bytes,
    pub end: Bytes,
}
