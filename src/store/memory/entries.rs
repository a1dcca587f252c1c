//! Entries and leases in memory.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use quick_cache::{Weighter, unsync::Cache};
use tokio::time::Instant;

use crate::store::{Claim, KeyHash, Lease, Name, Patch, Read, Token};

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

impl Entries {
    pub fn new(capacity: usize) -> Self {
        let values = Cache::with_weighter(capacity / 1024, capacity as u64, Weight);
        Self {
            values,
            leases: HashMap::default(),
        }
    }

    pub(super) fn read(
        &mut self,
        key: KeyHash,
        rejected: Option<Name>,
        lease: Option<Lease>,
    ) -> Read {
        if let Some((bytes, left)) = self.value(key)
            && rejected != Some(Name::of(&bytes))
        {
            return Read::Entry {
                bytes,
                left: Some(left),
            };
        }
        match (lease, self.holder(key)) {
            (None, _) => Read::Missing,
            (Some(lease), Some((holder, left))) if holder != lease.token => {
                Read::Held { holder, left }
            }
            (Some(lease), _) => {
                self.grant(key, lease);
                Read::Granted
            }
        }
    }

    pub(super) fn renew(&mut self, key: KeyHash, lease: Lease) -> bool {
        let held = self.holds(key, lease.token);
        if held {
            self.grant(key, lease);
        }
        held
    }

    pub(super) fn write(
        &mut self,
        key: KeyHash,
        claim: Claim,
        entry: Bytes,
        life: Duration,
    ) -> bool {
        let stored = self.value(key).map(|(bytes, _)| Name::of(&bytes));
        let allowed = match claim {
            Claim::Lease(token) => self.release(key, token),
            Claim::Replaces(name) => stored.is_none_or(|stored| stored == name),
        };
        // A caller that repeats a write which succeeded must not be told that it failed.
        let repeated = stored == Some(Name::of(&entry));
        if allowed && !self.is_private() {
            self.values.insert(key, (entry, Instant::now() + life));
        }
        allowed || repeated
    }

    /// `None` if the expected value is not there.
    pub(super) fn patch(&mut self, key: KeyHash, patch: &Patch) -> Option<()> {
        let (bytes, _) = self.value(key)?;
        let middle = bytes.get(patch.start.len()..bytes.len().checked_sub(patch.end.len())?)?;
        let mut stored = self.values.get_mut(&key)?;
        (bytes.starts_with(&patch.expected))
            .then(|| stored.0 = [&patch.start, middle, &patch.end].concat().into())
    }

    pub(super) fn release(&mut self, key: KeyHash, token: Token) -> bool {
        let held = self.holds(key, token);
        if held || self.holder(key).is_none() {
            self.leases.remove(&key);
        }
        held
    }

    pub(super) fn grant(&mut self, key: KeyHash, lease: Lease) {
        self.leases
            .insert(key, (lease.token, Instant::now() + lease.ttl));
    }

    fn is_private(&self) -> bool {
        self.values.capacity() == 0
    }

    fn holds(&self, key: KeyHash, token: Token) -> bool {
        let held = self.leases.get(&key).filter(|(holder, _)| *holder == token);
        held.is_some_and(|&(_, until)| self.is_private() || left(until).is_some())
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
