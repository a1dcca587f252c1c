//! A store in this process's memory. It behaves as the Redis store does, and the same tests check
//! both, so that the simulation can run a whole fleet on it.

mod bitmaps;
mod entries;
mod log;
mod records;

use std::{
    convert::Infallible,
    future,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::{bitmaps::Bitmaps, entries::Entries, log::Log};
use super::{
    ANNOUNCED, Appended, BitmapStore, Claim, Doorbell, EntryStore, Epoch, Follow, KeyHash, Lease,
    LogStore, Name, Page, Patch, Position, Read, Record, Reply, Ring, Ringer, Store, Tag, Token,
    View,
    bitmap::{Fingerprint, GuardId, Header, Swap},
};
use crate::{policy::FOREVER, settings::Settings};

pub(crate) struct MemoryStore {
    pub(crate) state: Mutex<State>,
    doorbells: Mutex<Vec<Weak<Ringer>>>,
    is_private: bool,
    is_shared: bool,
}

pub(crate) struct State {
    pub entries: Entries,
    pub log: Log,
    pub bitmaps: Bitmaps,
}

impl MemoryStore {
    /// `capacity` bounds the entries in bytes. Behind a local tier it can be zero: the store is
    /// then [private](EntryStore::is_private), and only grants leases and keeps the log.
    pub fn new(settings: &Settings, capacity: usize) -> Self {
        let state = State {
            entries: Entries::new(capacity),
            log: Log::new(settings.window, settings.log_capacity),
            bitmaps: Bitmaps::default(),
        };
        Self {
            state: Mutex::new(state),
            doorbells: Mutex::default(),
            is_private: capacity == 0,
            is_shared: true,
        }
    }

    /// The store of one cache in memory. That cache can miss no record, so it stays on the register
    /// without a heartbeat.
    pub fn unshared(settings: &Settings) -> Self {
        // Behind a local tier, the store would only hold the same entries again.
        let capacity = match settings.local_capacity {
            0 => Settings::default().local_capacity,
            _ => 0,
        };
        let settings = Settings {
            window: FOREVER,
            ..settings.clone()
        };
        Self {
            is_shared: false,
            ..Self::new(&settings, capacity)
        }
    }

    /// Runs `step` under the lock, as Redis runs a script, and then publishes the message it
    /// returns.
    fn step<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut State) -> (T, Option<Ring>),
    ) -> Reply<'_, T> {
        let (reply, ring) = step(&mut self.state.lock());
        if let Some(ring) = ring {
            self.doorbells
                .lock()
                .retain(|bell| bell.upgrade().map(|bell| bell(ring.clone())).is_some());
        }
        Box::pin(future::ready(Ok(reply)))
    }
}

impl EntryStore for MemoryStore {
    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read> {
        self.step(|state| (state.entries.read(key, rejected, lease), None))
    }

    fn is_private(&self) -> bool {
        self.is_private
    }

    fn seize(&self, key: KeyHash, lease: Lease) -> Reply<'_, ()> {
        self.step(|state| (state.entries.grant(key, lease), None))
    }

    fn renew(&self, key: KeyHash, lease: Lease) -> Reply<'_, bool> {
        self.step(|state| (state.entries.renew(key, lease), None))
    }

    fn write(&self, key: KeyHash, claim: Claim, entry: Bytes, life: Duration) -> Reply<'_, bool> {
        self.step(|state| {
            let written = state.entries.write(key, claim, entry, life);
            (written, Some(Ring::Released { key, failed: false }))
        })
    }

    fn patch(&self, key: KeyHash, patch: Patch) -> Reply<'_, bool> {
        self.step(|state| (state.entries.patch(key, &patch).is_some(), None))
    }

    fn release(&self, key: KeyHash, token: Token, failed: bool) -> Reply<'_, ()> {
        self.step(|state| {
            let held = state.entries.release(key, token);
            (
                (),
                Some(Ring::Released {
                    key,
                    failed: failed && held,
                }),
            )
        })
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }
}

impl LogStore for MemoryStore {
    fn sync(&self, view: View, follow: Follow) -> Reply<'_, Page> {
        self.step(|state| {
            let log = state.log.open(view);
            let (page, moved) = log.sync(view.seen, follow);
            (page, moved.then(|| log.reached()))
        })
    }

    fn acknowledge(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.step(|state| {
            let log = state.log.open(view);
            let moved = log.acknowledge(view.seen, process);
            ((), moved.then(|| log.reached()))
        })
    }

    fn leave(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.step(|state| {
            let log = state.log.open(view);
            log.leave(process);
            ((), Some(log.reached()))
        })
    }

    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended> {
        self.step(|state| {
            let log = state.log.open(view);
            let growth = log.append(records.iter().copied());
            if clear {
                log.clear();
            }
            let growth = (!clear && records.len() <= ANNOUNCED).then_some(growth);
            let ring = (clear || !records.is_empty()).then_some(Ring::Appended(growth));
            (log.progress(), ring)
        })
    }

    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)> {
        self.step(|state| (state.log.open(view).ask(tags), None))
    }
}

impl BitmapStore for MemoryStore {
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()> {
        self.step(|state| {
            state.bitmaps.add(guard, ids);
            state.log.open(view).add_ids(guard, ids);
            ((), Some(Ring::Appended(None)))
        })
    }

    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>> {
        self.step(|state| (state.bitmaps.read(guard, offset, len), None))
    }

    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool> {
        self.step(|state| (state.bitmaps.write_draft(guard, header, offset, bits), None))
    }

    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap> {
        self.step(|state| {
            let swap = state
                .bitmaps
                .swap(guard, header, cursor, state.log.open(view));
            (swap, Some(Ring::Appended(None)))
        })
    }
}

impl Store for MemoryStore {
    fn run(&self, doorbell: Doorbell) -> BoxFuture<'_, Infallible> {
        Box::pin(async move {
            self.doorbells.lock().push(Arc::downgrade(&doorbell));
            doorbell(Ring::Missed);
            future::pending().await
        })
    }
}
