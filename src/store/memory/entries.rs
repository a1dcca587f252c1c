//! Entries and leases in memory.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use quick_cache::{Weighter, unsync::Cache};
use tokio::time::Instant;

use super::{MemoryStore, reply};
use crate::store::{Claim, EntryStore, KeyHash, Lease, Name, Patch, Read, Reply, Ring, Token};

pub(crate) struct Entries {
    pub values: Cache<KeyHash, (Bytes, Instant), Weight>,
    /// Needs no eviction: each running fill has one lease, and releases it when it ends.
    pub leases: HashMap<KeyHash, (Token, Instant)>,
}

#[derive(Clone)]
pub(crate) struct Weight;

impl Weighter<KeyHash, (Bytes, Instant)> for Weight {
    fn weight(&self, _: &KeyHash, (bytes, _): &(Bytes, Instant)) -> u64 {
        bytes.len() as u64 + 192
    }
}

impl EntryStore for MemoryStore {
    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read> {
        let entries = &mut self.state.lock().entries;
        let value = (entries.value(key)).filter(|(bytes, _)| rejected != Some(Name::of(bytes)));
        reply(match (value, lease, entries.holder(key)) {
            (Some((bytes, left)), ..) => Read::Entry {
                bytes,
                left: Some(left),
            },
            (_, None, _) => Read::Missing,
            (_, Some(own), Some((holder, left))) if holder != own.token => {
                Read::Held { holder, left }
            }
            (_, Some(own), _) => {
                entries.grant(key, own);
                Read::Granted
            }
        })
    }

    fn seize(&self, key: KeyHash, lease: Lease) -> Reply<'_, ()> {
        self.state.lock().entries.grant(key, lease);
        reply(())
    }

    fn renew(&self, key: KeyHash, lease: Lease) -> Reply<'_, bool> {
        let entries = &mut self.state.lock().entries;
        let held = entries.holds(key, lease.token);
        if held {
            entries.grant(key, lease);
        }
        reply(held)
    }

    fn write(&self, key: KeyHash, claim: Claim, entry: Bytes, life: Duration) -> Reply<'_, bool> {
        let mut state = self.state.lock();
        let stored = state.entries.value(key).map(|(bytes, _)| Name::of(&bytes));
        let allowed = match claim {
            Claim::Lease(token) => state.entries.release(key, token),
            Claim::Replaces(name) => stored.is_none_or(|stored| stored == name),
        };
        // A caller that repeats a write which succeeded must not be told that it failed.
        let repeated = stored == Some(Name::of(&entry));
        if allowed {
            (state.entries.values).insert(key, (entry, Instant::now() + life));
        }
        drop(state);
        self.ring(Ring::Released { key, failed: false });
        reply(allowed || repeated)
    }

    fn patch(&self, key: KeyHash, patch: Patch) -> Reply<'_, bool> {
        reply(self.state.lock().entries.patch(key, &patch).is_some())
    }

    fn release(&self, key: KeyHash, token: Token, failed: bool) -> Reply<'_, ()> {
        let failed = self.state.lock().entries.release(key, token) && failed;
        self.ring(Ring::Released { key, failed });
        reply(())
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn is_private(&self) -> bool {
        self.is_private
    }
}

impl Entries {
    pub fn new(capacity: usize) -> Self {
        let values = Cache::with_weighter(capacity / 1024, capacity as u64, Weight);
        Self {
            values,
            leases: HashMap::default(),
        }
    }

    /// `None` if the expected value is not there.
    fn patch(&mut self, key: KeyHash, patch: &Patch) -> Option<()> {
        let (bytes, _) = self.value(key)?;
        let middle = bytes.get(patch.start.len()..bytes.len().checked_sub(patch.end.len())?)?;
        let mut stored = self.values.get_mut(&key)?;
        (bytes.starts_with(&patch.expected))
            .then(|| stored.0 = [&patch.start, middle, &patch.end].concat().into())
    }

    fn release(&mut self, key: KeyHash, token: Token) -> bool {
        let held = self.holds(key, token);
        if held || self.holder(key).is_none() {
            self.leases.remove(&key);
        }
        held
    }

    fn grant(&mut self, key: KeyHash, lease: Lease) {
        self.leases
            .insert(key, (lease.token, Instant::now() + lease.ttl));
    }

    fn holds(&self, key: KeyHash, token: Token) -> bool {
        self.holder(key).is_some_and(|(holder, _)| holder == token)
    }

    fn holder(&self, key: KeyHash) -> Option<(Token, Duration)> {
        let &(holder, until) = self.leases.get(&key)?;
        Some((holder, left(until)?))
    }

    fn value(&self, key: KeyHash) -> Option<(Bytes, Duration)> {
        let (bytes, until) = self.values.get(&key)?;
        Some((bytes.clone(), left(*until)?))
    }
}

fn left(until: Instant) -> Option<Duration> {
    Some(until.duration_since(Instant::now())).filter(|left| !left.is_zero())
}
