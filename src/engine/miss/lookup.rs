//! What a request is looking for, and which entries will do.

use std::{sync::Arc, time::Duration};

use crate::{
    engine::{
        entry::{
            Codec, Entry,
            key::{Key, Selector},
        },
        invalidation::log::Arrival,
        tiers::Tiers,
    },
    observe::Meter,
    policy::Policy,
    store::KeyHash,
};

#[derive(Clone)]
pub(crate) struct Lookup {
    pub(super) key: Key,
    pub(super) hash: KeyHash,
    pub(super) codec: Codec,
    pub(super) selector: Arc<dyn Selector>,
    pub(super) fill_timeout: Duration,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Takes an entry, or fills it.
    Read,
    /// Takes an entry, but cannot fill it: a HEAD request.
    ReadOnly,
    /// Has answered its caller already, and wants the entry with this id replaced.
    Refresh { replaces: u64, first_try: bool },
    /// Takes no entry: it is here to fill.
    Rebuild,
}

impl Role {
    pub(super) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadOnly)
    }

    pub(super) fn refreshes(self) -> bool {
        matches!(self, Self::Refresh { .. })
    }
}

impl Lookup {
    /// The key of this request's variant, among those that differ by `names`.
    pub(super) fn selected(&self, names: &str) -> Key {
        let mut key = self.key.clone();
        key.select(names, &*self.selector);
        key
    }

    /// Where this request's variant is, if `entry` is another.
    pub(super) fn elsewhere(&self, tiers: &Tiers, entry: &Entry) -> Option<Key> {
        let variant = entry.head.variant.as_ref()?;
        Some(self.selected(&variant.names)).filter(|key| !variant.is(key, &tiers.hasher))
    }

    /// Whether `entry` is a result for this request and not invalidated, whatever its age.
    pub(super) fn matches(&self, tiers: &Tiers, arrival: &Arrival, entry: &Entry) -> bool {
        entry.has_content()
            && self.codec.fits(entry)
            && self.elsewhere(tiers, entry).is_none()
            && tiers.log.accepts(arrival, entry)
    }

    /// Whether an entry that matches may stand in now for a fill that failed.
    pub(super) fn may_fall_back(&self, tiers: &Tiers, entry: &Entry) -> bool {
        self.role.reads() && entry.is_fallback(&self.policy, tiers.clock.now())
    }
}
