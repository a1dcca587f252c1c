//! The requests that want one key in this process, of which only one should call the origin.
//!
//! They share a *flight*, which has no task of its own. One of them, the *leader*, reads the store.
//! That gives it the entry, or the key's [`lease`], or word that another process is filling. With
//! the lease and a permit it fills. Whatever it learns goes into the flight's [`state`], where each
//! [`waiter`] judges it for itself.
//!
//! Nobody depends on the leader. If it leaves, or stops being polled, or its fill times out, the
//! next waiter leads. And nobody holds a lease while waiting for a permit, so a queue in this process
//! never holds up another.

mod judge;
mod lead;
mod lease;
mod patience;
mod state;
mod step;
mod waiter;

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use self::state::State;
pub(crate) use self::waiter::Mode;
pub(super) use self::{
    judge::Turn,
    lead::Lead,
    lease::{Lease, Leases},
    waiter::Waiter,
};
use super::{
    entry::Entry,
    hit::Source,
    random::{Map, hasher},
};
use crate::store::{Doorbell, KeyHash, Ring};

const SHARDS: usize = 16;

type Shard = Map<KeyHash, Weak<Flight>>;

/// A flight is in this table for as long as a request or a fill holds it.
pub(super) struct Flights([Mutex<Shard>; SHARDS]);

struct Flight {
    key: KeyHash,
    table: Arc<Flights>,
    state: Mutex<State>,
    /// Notified when the state has changed in a way that may end a wait.
    changed: Notify,
    /// Notified when the key's lease may have ended.
    rang: Notify,
}

impl Flights {
    pub fn new(seed: u64) -> Arc<Self> {
        let shard = |_| Mutex::new(Map::with_hasher(hasher(seed)));
        Arc::new(Self(std::array::from_fn(shard)))
    }

    fn shard(&self, key: KeyHash) -> MutexGuard<'_, Shard> {
        self.0[usize::from(key.0[0]) % SHARDS].lock()
    }

    fn get(&self, key: KeyHash) -> Option<Arc<Flight>> {
        self.shard(key).get(&key)?.upgrade()
    }

    fn join(self: &Arc<Self>, key: KeyHash) -> Arc<Flight> {
        let mut shard = self.shard(key);
        let slot = shard.entry(key).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let flight = Arc::new(Flight {
                key,
                table: self.clone(),
                state: Mutex::default(),
                changed: Notify::new(),
                rang: Notify::new(),
            });
            *slot = Arc::downgrade(&flight);
            flight
        })
    }

    /// Shows the waiters of its key an entry that was stored without their flight.
    pub fn offer(&self, entry: &Arc<Entry>) {
        if let Some(flight) = self.get(entry.key) {
            flight.state.lock().known = Some((entry.clone(), Source::Coalesced));
            flight.changed.notify_waiters();
        }
    }

    fn ring(&self, key: KeyHash, failed: bool) {
        if let Some(flight) = self.get(key) {
            flight.ring(Some(failed));
        }
    }

    /// Wakes the flights whose lease may have ended.
    pub fn doorbell(self: Arc<Self>) -> Doorbell {
        Arc::new(move |ring| match ring {
            Ring::Released { key, failed } => self.ring(key, failed),
            Ring::Missed => {
                for shard in &self.0 {
                    // Collected first, since dropping a flight takes its shard's lock.
                    let flights = Vec::from_iter(shard.lock().values().filter_map(Weak::upgrade));
                    flights.iter().for_each(|flight| flight.ring(None));
                }
            }
            Ring::Appended(_) | Ring::Reached(_) => {}
        })
    }
}

impl Flight {
    /// `failed` is `None` if it is not known whether the lease has ended.
    fn ring(&self, failed: Option<bool>) {
        let mut state = self.state.lock();
        state.rings.all += 1;
        if let Some(failed) = failed {
            state.rings.last_release = (state.rings.all, failed);
        }
        drop(state);
        self.rang.notify_waiters();
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut shard = self.table.shard(self.key);
        // A new flight may have taken its slot already.
        if shard
            .get(&self.key)
            .is_some_and(|it| it.strong_count() == 0)
        {
            shard.remove(&self.key);
        }
    }
}
