//! This process's flights, one per key, and the waiters on each.

use std::{
    collections::{VecDeque, hash_map},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::{
    Engine,
    ancestry::Ancestry,
    entry::Entry,
    fetch::Lookup,
    flight::Flight,
    hit::Source,
    log::Arrival,
    random::{Map, hasher},
    waiter::{Role, Signal, Waiter, Wake},
};
use crate::store::KeyHash;

const SHARDS: usize = 16;
/// A caller that is always polled too late to lead goes to the origin by itself.
const MAX_MISSED_OFFERS: usize = 3;

pub(super) struct Flights([Mutex<Map<KeyHash, Gate>>; SHARDS]);

/// What a flight shares with those who join it.
pub(super) struct Gate {
    pub waiters: VecDeque<Waiter>,
    /// The last entry that the flight saw. Without a local tier, this is how a newcomer gets the
    /// stale value during its refresh.
    pub known: Option<(Arc<Entry>, Source)>,
    pub bell: Arc<Bell>,
}

#[derive(Default)]
pub(super) struct Bell {
    /// The lease may have ended.
    pub released: Notify,
    /// Its holder said that the origin failed.
    pub failed: AtomicBool,
    /// A waiter has come that needs no permit.
    pub nested: Notify,
}

impl Flights {
    pub fn new(seed: u64) -> Self {
        Self(std::array::from_fn(|_| {
            Mutex::new(Map::with_hasher(hasher(seed)))
        }))
    }

    pub fn shard(&self, key: KeyHash) -> MutexGuard<'_, Map<KeyHash, Gate>> {
        self.0[usize::from(key.0[0]) % SHARDS].lock()
    }

    pub fn ring(&self, key: KeyHash, failed: bool) {
        if let Some(gate) = self.shard(key).get(&key) {
            gate.bell.failed.store(failed, Relaxed);
            gate.bell.released.notify_waiters();
        }
    }

    pub fn ring_all(&self) {
        for shard in &self.0 {
            shard
                .lock()
                .values()
                .for_each(|gate| gate.bell.released.notify_waiters());
        }
    }
}

impl Engine {
    /// Waits on the key's flight, which it starts if there is none. `seen` is the entry that the
    /// caller has already, if any.
    pub(super) async fn join(
        self: &Arc<Self>,
        lookup: &Arc<Lookup>,
        arrival: &Arrival,
        seen: Option<&Arc<Entry>>,
    ) -> Signal {
        let mut missed = 0;
        while missed < MAX_MISSED_OFFERS || lookup.role == Role::Rebuild {
            // No signal comes if the flight's runtime was shut down.
            let wake = self.enlist(lookup, arrival, seen).await;
            match wake.unwrap_or(Wake::Signal(Signal::GiveUp)) {
                Wake::Signal(signal) => return signal,
                Wake::Offer(offer) => match offer.lock().take() {
                    Some(lead) => return Signal::Lead(Box::new(lead)),
                    None => missed += 1,
                },
            }
        }
        Signal::GiveUp
    }

    fn enlist(
        self: &Arc<Self>,
        lookup: &Arc<Lookup>,
        arrival: &Arrival,
        seen: Option<&Arc<Entry>>,
    ) -> oneshot::Receiver<Wake> {
        let (reply, wake) = oneshot::channel();
        let key = lookup.hash;
        let waiter = Waiter {
            lookup: lookup.clone(),
            arrival: *arrival,
            nested: Ancestry::has_permit(self),
            failures: 0,
            reply,
        };
        let started = match self.flights.shard(key).entry(key) {
            hash_map::Entry::Occupied(mut gate) => {
                let Gate {
                    waiters,
                    known,
                    bell,
                } = gate.get_mut();
                if let Some(signal) = known
                    .as_ref()
                    .and_then(|(entry, source)| waiter.offer(self, entry, *source))
                {
                    let _ = waiter.reply.send(Wake::Signal(signal));
                    return wake;
                }
                if waiters.len() == waiters.capacity() {
                    // Before the queue grows, so that callers who hung up cannot make it.
                    waiters.retain(|waiter| !waiter.reply.is_closed());
                    waiters.reserve(waiters.len());
                }
                if waiter.nested {
                    bell.nested.notify_one();
                }
                waiters.push_back(waiter);
                None
            }
            hash_map::Entry::Vacant(vacant) => {
                let known = seen.map(|entry| (entry.clone(), Source::Shared));
                Some(
                    vacant
                        .insert(Gate {
                            waiters: [waiter].into(),
                            known,
                            bell: Arc::default(),
                        })
                        .bell
                        .clone(),
                )
            }
        };
        if let Some(bell) = started {
            tokio::spawn(Flight::new(self.clone(), key, bell).fly());
        }
        wake
    }
}
