//! What a store does with entries and leases.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, TryFutureExt, join_all};

use super::{KeyHash, Reply};

/// Keeps entries, and the leases that let one process at a time fill them.
pub(crate) trait EntryStore: Send + Sync + 'static {
    /// Gives the entry. If there is none, or it is the `rejected` one, tries to take `lease`
    /// instead.
    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read>;

    /// Reads several entries together, and takes no lease. One that cannot be read is missing.
    fn peek<'a>(&'a self, keys: &'a [KeyHash]) -> BoxFuture<'a, Vec<Read>> {
        let read = |&key| self.read(key, None, None).unwrap_or_else(|_| Read::Missing);
        Box::pin(join_all(keys.iter().map(read)))
    }

    /// Takes a lease whoever holds it.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    fn seize(&self, key: KeyHash, lease: Lease) -> Reply<'_, ()>;

    /// Extends a lease, and says whether it still held.
    fn renew(&self, key: KeyHash, lease: Lease) -> Reply<'_, bool>;

    /// Stores an entry for `life` and ends the lease, if the claim still holds; says whether it
    /// did.
    fn write(&self, key: KeyHash, claim: Claim, entry: Bytes, life: Duration) -> Reply<'_, bool>;

    /// Changes an entry in place, and says whether it was the expected one.
    fn patch(&self, key: KeyHash, patch: Patch) -> Reply<'_, bool>;

    /// Ends a lease without an entry.
    fn release(&self, key: KeyHash, token: Token, failed: bool) -> Reply<'_, ()>;

    /// Whether other processes may read its entries.
    fn is_shared(&self) -> bool {
        true
    }

    /// Whether the store only backs this process's local tier. Such a store is asked for neither
    /// entries nor leases.
    fn is_private(&self) -> bool {
        false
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
pub(crate) struct Name(pub [u8; Self::LEN]);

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
