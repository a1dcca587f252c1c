//! What a request is looking for, and which entries will do.

use std::{sync::Arc, time::Duration};

use super::context::FillContext;
use crate::{
    engine::{
        clock::Time,
        entry::{
            Codec, Entry,
            key::{Key, Selector},
        },
        hit::{Hit, Source},
        log::Arrival,
        tiers::Tiers,
    },
    observe::Meter,
    policy::Policy,
    store::KeyHash,
};

#[derive(Clone)]
pub(crate) struct Lookup {
    pub(super) key: Key,
    pub hash: KeyHash,
    pub(super) codec: Codec,
    pub(super) selector: Arc<dyn Selector>,
    pub(super) fill_timeout: Duration,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    pub role: Role,
    pub manner: Manner,
}

/// What a request has learnt from the store before it joins a queue.
#[derive(Default)]
pub(crate) enum Seen {
    #[default]
    Nothing,
    /// An entry that cannot be served as it is, and that the flight has to judge or replace.
    Entry(Arc<Entry>),
    NoEntry,
    /// The call failed, and the request should not wait for a second one to fail.
    Failure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// A lone request. It waits for any running fill, and its ticket comes with a permit.
    Single,
    /// One of a batch, which finds one permit for all its tickets. Unless it `waits`, it gets
    /// `Busy` while another fill runs.
    InBatch { waits: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Takes an entry, or fills it.
    Read,
    /// Takes an entry, but cannot fill it: a HEAD request.
    ReadOnly,
    /// Has answered its caller already, and wants the entry with this id replaced.
    Refresh { replaces: u64, first_try: bool },
    /// Always fills, whatever is stored.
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

    /// The key of this request's variant, if `entry` is a different variant.
    pub(super) fn elsewhere(&self, tiers: &Tiers, entry: &Entry) -> Option<Key> {
        let variant = entry.head.variant.as_ref()?;
        Some(self.selected(&variant.names)).filter(|key| !variant.is(key, &tiers.hasher))
    }

    /// Whether `entry` is a result for this request, valid or not.
    fn suits(&self, tiers: &Tiers, entry: &Entry) -> bool {
        entry.has_content() && self.codec.fits(entry) && self.elsewhere(tiers, entry).is_none()
    }

    /// Whether `entry` is a result for this request and not invalidated, whatever its age.
    pub(super) fn matches(&self, tiers: &Tiers, arrival: &Arrival, entry: &Entry) -> bool {
        self.suits(tiers, entry) && tiers.log.accepts(arrival, entry)
    }

    /// Until when `entry` may stand in for a fill that failed, if it may now.
    pub(super) fn fallback_until(
        &self,
        tiers: &Tiers,
        arrival: &Arrival,
        entry: &Entry,
    ) -> Option<Time> {
        let expiry = tiers.log.expiry(arrival, entry, &self.policy)?;
        let until = expiry + entry.head.life.fallback_limit(&self.policy);
        (self.role.reads() && self.suits(tiers, entry) && tiers.clock.now() < until)
            .then_some(until)
    }

    /// Turns a fallback entry into a hit, unless its time limit has passed.
    pub(super) fn stand_in(tiers: &Tiers, (entry, until): (Arc<Entry>, Time)) -> Option<Hit> {
        FillContext::inherit(tiers, || entry.head.tags.iter().copied());
        let (source, now) = (Source::Fallback, tiers.clock.now());
        (now < until).then_some(Hit { entry, source, now })
    }
}
