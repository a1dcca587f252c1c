//! A store in this process's memory. It behaves as the Redis store does, and the same tests check
//! both, so that the simulation can run a whole fleet on it.

mod bitmaps;
mod entries;
mod log;
mod sorted_set;

use std::{
    convert::Infallible,
    future,
    sync::{Arc, Weak},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::{bitmaps::Bitmaps, entries::Entries, log::MemoryLog};
use super::{Doorbell, Reply, Ring, Ringer, Store};
use crate::{policy::FOREVER, settings::Settings};

pub(crate) struct MemoryStore {
    /// Each call holds this for its whole step, as Redis runs one script at a time.
    pub(crate) state: Mutex<State>,
    doorbells: Mutex<Vec<Weak<Ringer>>>,
    is_private: bool,
    is_shared: bool,
}

pub(crate) struct State {
    pub entries: Entries,
    pub log: MemoryLog,
    pub bitmaps: Bitmaps,
}

impl MemoryStore {
    /// `capacity` bounds the entries in bytes. Behind a local tier it can be zero: the store is
    /// then [private](super::EntryStore::is_private), and keeps only the log and the guards.
    pub fn new(settings: &Settings, capacity: usize) -> Self {
        let state = State {
            entries: Entries::new(capacity),
            log: MemoryLog::new(settings.window, settings.log_capacity),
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

    /// Publishes a message. Never under the lock, as Redis publishes only once a script has ended.
    fn ring(&self, ring: Ring) {
        let rings = |bell: &Weak<Ringer>| bell.upgrade().map(|bell| bell(ring.clone())).is_some();
        self.doorbells.lock().retain(rings);
    }
}

fn reply<'a, T: Send + 'a>(reply: T) -> Reply<'a, T> {
    Box::pin(future::ready(Ok(reply)))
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
