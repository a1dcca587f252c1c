//! What the processes of a fleet share: entries with their leases, the log, and guards' bitmaps.
//!
//! Each method of [`Store`] is one atomic step, is safe to repeat, and ends within a deadline
//! that this process's own lag does not use up.

pub(crate) mod bitmap;
mod entries;
mod log;
pub(crate) mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};

use self::bitmap::{Fingerprint, GuardId, Header, Swap};
pub(crate) use self::{
    entries::{Claim, KeyHash, Lease, Name, Patch, Read, Token},
    log::{
        ANNOUNCED, Appended, Epoch, Follow, Growth, PAGE, Page, Position, Record, Stamp, Tag, View,
    },
};
use crate::error::StoreError;

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A message to every process, by pub/sub on Redis. It may be late or lost, which costs time and
/// never correctness: whatever a ring says can also be learnt by asking the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ring {
    /// The lease on `key` has ended; `failed` if its holder's call to the origin failed.
    Released { key: KeyHash, failed: bool },
    /// The log has grown. The records are left out if they are many, if they concern a guard's
    /// bitmap, or if the first release appended them.
    Appended(Option<Growth>),
    /// The slowest registered process has moved on. With a stamp, every process that trusts its
    /// mirror has applied the log up to there.
    Reached(Option<Stamp>),
    /// Rings may have been lost.
    Missed,
}

pub(crate) type Doorbell = Arc<Ringer>;
type Ringer = dyn Fn(Ring) + Send + Sync;

pub(crate) trait Store: Send + Sync + 'static {
    /// Gives the entry. If there is none, or it is the `rejected` one, tries to take `lease`
    /// instead.
    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read>;

    /// Reads several entries together, and takes no lease.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    fn peek<'a>(&'a self, keys: &'a [KeyHash]) -> BoxFuture<'a, Vec<Result<Read, StoreError>>> {
        Box::pin(join_all(keys.iter().map(|&key| self.read(key, None, None))))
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

    /// Registers a process for one more window, and gives it the next page of the log.
    fn sync(&self, view: View, follow: Follow) -> Reply<'_, Page>;

    /// Records that a registered process has applied the log up to its view's `seen`. Unlike a
    /// sync, this gives it no new window.
    fn acknowledge(&self, view: View, process: Token) -> Reply<'_, ()>;

    /// Whether the store only backs this process's local tier. Such a store answers at once, keeps
    /// no entries, and lets a lease stand without renewal until somebody else takes it.
    fn is_private(&self) -> bool {
        false
    }

    /// Takes a process off the register.
    fn leave(&self, view: View, process: Token) -> Reply<'_, ()>;

    /// Adds records to the log, raises the horizon to its head if `clear`, and reports how far the
    /// fleet has got. With nothing to add, it only reports.
    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended>;

    /// For each tag, a position after which it was not invalidated.
    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)>;

    /// Sets the ids' bits in the live bitmap, if there is one, and records them in the log.
    /// They push no invalidation out of the log: older additions are dropped instead, and replaced
    /// by a [`Record::Rebuilt`].
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()>;

    /// The live bitmap's header, and up to `len` bytes of its bits from `offset`.
    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>>;

    /// Adds bytes to the draft that `header` names; says whether all before `offset` are there.
    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool>;

    /// Merges a page of the additions after `cursor` into the draft. The last page makes it live.
    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap>;

    /// Calls `doorbell` with each ring and keeps the store's connections alive, until dropped.
    fn run(&self, doorbell: Doorbell) -> BoxFuture<'_, std::convert::Infallible>;

    /// Whether reads are coming many at a time, and most of them find an entry.
    fn expects_entries(&self) -> bool {
        false
    }

    /// Whether rings are known to arrive at present.
    fn hears_rings(&self) -> bool {
        true
    }

    /// Whether every server takes a write now.
    fn health(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Whether other processes may read its entries.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    fn is_shared(&self) -> bool {
        true
    }

    fn open_breakers(&self) -> u64 {
        0
    }
}
