//! What the processes of a fleet share: entries with their leases, the log, and guards' bitmaps.
//!
//! Each of the three has a trait, and a [`Store`] is all of them. Every method is one atomic step,
//! is safe to repeat, and ends within a deadline that this process's own lag does not use up.

pub(crate) mod bitmap;
mod entries;
mod log;
pub(crate) mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::{convert::Infallible, sync::Arc};

use futures_util::future::BoxFuture;

pub(crate) use self::{
    bitmap::{BitmapStore, Fingerprint, GuardId, Header, Shape, Swap},
    entries::{Claim, EntryStore, Lease, Name, Patch, Read, Token},
    log::{
        ANNOUNCED, Announcement, Appended, Epoch, LogStore, PAGE, Page, Position, Record, Stamp,
        Tag, View,
    },
};
use crate::error::StoreError;
pub(crate) use crate::key_hash::KeyHash;

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A message to every process, by pub/sub on Redis. It may be late or lost, which costs time and
/// never correctness: whatever a ring says can also be learnt by asking the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ring {
    /// The lease on `key` has ended; `failed` if its holder's call to the origin failed.
    Released { key: KeyHash, failed: bool },
    /// The log has grown. The records are left out if they are many, if they concern a guard's
    /// bitmap, or if the first release appended them.
    Appended(Option<Announcement>),
    /// The slowest registered process has moved on. With a stamp, every process that trusts its
    /// mirror has applied the log up to there.
    Reached(Option<Stamp>),
    /// Rings may have been lost.
    Missed,
}

pub(crate) type Doorbell = Arc<Ringer>;
type Ringer = dyn Fn(Ring) + Send + Sync;

pub(crate) trait Store: EntryStore + LogStore + BitmapStore {
    /// Calls `doorbell` with each ring and keeps the store's connections alive, until dropped.
    fn run(&self, doorbell: Doorbell) -> BoxFuture<'_, Infallible>;

    /// Whether every server takes a write now.
    fn health(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// How many servers requests are skipping.
    fn open_breakers(&self) -> u64 {
        0
    }
}
