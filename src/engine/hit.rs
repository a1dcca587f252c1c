//! The fast path: an answer from the local tier, with no wait and no allocation.

use std::{sync::Arc, time::Duration};

use super::{
    Engine,
    ancestry::Ancestry,
    clock::Time,
    entry::{Entry, Kind, Payload},
    key::{Key, Selector},
    refresh::Refresh,
};
use crate::{
    observe::{Count, Meter},
    policy::Policy,
};

/// How many entries for other variants a request follows before it gives up on the cache.
pub(super) const MAX_HOPS: usize = 4;

/// How a request came by an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Local,
    Shared,
    /// It waited for another request's fill.
    Coalesced,
    Stale,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Served {
    pub source: Source,
    pub age: Duration,
}

pub(crate) struct Hit {
    entry: Arc<Entry>,
    now: Time,
}

impl Hit {
    /// The entry's value, counted as served; `None` if it is of another type, or a pass marker.
    #[inline]
    pub fn serve<V: Payload>(&self, meter: &Meter) -> Option<(&V, Served)> {
        let value = self.entry.value()?;
        let source = if self.now < self.entry.fresh_until {
            Source::Local
        } else {
            Source::Stale
        };
        Some((value, served(&self.entry, source, self.now, meter)))
    }

    /// The refresh that this request should start, if any.
    #[inline]
    pub fn refresh(&self, engine: &Arc<Engine>, policy: &Policy) -> Option<Refresh> {
        Refresh::if_due(engine, &self.entry, policy, self.now)
    }
}

impl Engine {
    /// Looks for an entry that is valid and may be served. Leaves `key` on the variant it looked for
    /// last, which is where a fetch or a refresh goes on.
    #[inline]
    pub fn hit(&self, key: &mut Key, policy: &Policy, selector: &impl Selector) -> Option<Hit> {
        let mut entry = self.local.get(key)?;
        let now = self.clock.now();
        if entry.head.variant.is_some() {
            entry = self.variant(entry, key, selector, now)?;
        }
        // A refresh that was answered with the entry it replaces would give that a new life.
        (entry.is_servable(policy, now)
            && self.log.allows(&entry, now)
            && !Ancestry::is_filling(self, entry.key))
        .then_some(Hit { entry, now })
    }

    fn variant(
        &self,
        mut entry: Arc<Entry>,
        key: &mut Key,
        selector: &impl Selector,
        now: Time,
    ) -> Option<Arc<Entry>> {
        for _ in 0..MAX_HOPS {
            let Some(variant) = &entry.head.variant else {
                return Some(entry);
            };
            let mut selected = key.clone();
            selected.select(&variant.names, selector);
            if variant.is(&selected, &self.hasher) {
                return Some(entry);
            }
            // An entry shows the way for as long as the store has it too, valid or not, so that
            // every process looks for a variant under the same key.
            if now >= entry.kept_until() {
                return None;
            }
            *key = selected;
            entry = self.local.get(key)?;
        }
        None
    }
}

#[inline]
pub(super) fn served(entry: &Entry, source: Source, now: Time, meter: &Meter) -> Served {
    meter.count(match source {
        Source::Local => Count::LocalHits,
        Source::Shared => Count::SharedHits,
        Source::Coalesced => Count::Coalesced,
        Source::Stale => Count::StaleHits,
    });
    if entry.head.kind == Kind::Absent {
        meter.count(Count::AbsentHits);
    }
    Served {
        source,
        age: now.since(entry.stored),
    }
}
