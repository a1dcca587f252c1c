//! The fast path: an answer from the local tier, with no wait and no allocation.

use std::{sync::Arc, time::Duration};

use super::{Engine, Entry, FillContext, Key, Kind, Payload, Selector, Time};
use crate::{
    observe::{Count, Decision, Explanation, Meter},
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
    /// Expired, and served while it is refreshed.
    Stale,
    /// Expired, and served because the fill failed or was shed.
    Fallback,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Served {
    pub source: Source,
    pub age: Duration,
}

/// What a request that has its answer may go to the origin for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FollowUp {
    Refresh,
    Audit,
}

/// An entry that a request may have.
pub(crate) struct Hit {
    pub(super) entry: Arc<Entry>,
    pub(super) source: Source,
    pub(super) now: Time,
}

impl Hit {
    /// The entry's value, counted as served; `None` if it is of another type, or a pass marker.
    #[inline]
    pub fn serve<V: Payload>(&self, meter: &Meter) -> Option<(&V, Served)> {
        let (value, source) = (self.entry.value()?, self.source);
        meter.count(match source {
            Source::Local => Count::LocalHits,
            Source::Shared => Count::SharedHits,
            Source::Coalesced => Count::Coalesced,
            Source::Stale | Source::Fallback => Count::StaleHits,
        });
        if self.entry.head.kind == Kind::Absent {
            meter.count(Count::AbsentHits);
        }
        let age = self.now.since(self.entry.stored);
        Some((value, Served { source, age }))
    }

    pub fn explanation(&self) -> Explanation {
        let (mut until, now) = (self.entry.fresh_until, self.now);
        if matches!(self.source, Source::Stale | Source::Fallback) {
            // A soft invalidation may have made it expire early.
            until = until.min(now);
        }
        let overdue = now.since(until).as_secs_f64().ceil() as i64;
        Explanation {
            key: Some(self.entry.key),
            ttl: Some(until.since(now).as_secs() as i64 - overdue),
            ..Explanation::of(match self.source {
                Source::Local => Decision::LocalHit,
                Source::Shared => Decision::SharedHit,
                Source::Coalesced => Decision::Coalesced,
                Source::Stale | Source::Fallback => Decision::StaleHit,
            })
        }
    }

    /// Draws what this request should try to do about the entry, besides taking it.
    #[inline]
    pub fn follow_up(&self, policy: &Policy) -> Option<FollowUp> {
        let left = || self.entry.fresh_until.since(self.now);
        match self.source {
            Source::Stale => Some(FollowUp::Refresh),
            // A fill has only just ended, well or not.
            Source::Coalesced | Source::Fallback => None,
            _ if policy.refreshes_early(left, self.entry.head.cost) => Some(FollowUp::Refresh),
            _ => policy.audits().then_some(FollowUp::Audit),
        }
    }

    #[cfg(feature = "serde")]
    pub fn holds<V: Payload>(&self) -> bool {
        self.entry.value::<V>().is_some()
    }
}

impl Engine {
    /// Looks for a local entry that is valid and may be served. Leaves `key` on the variant that it
    /// looked for last, which is where a fill or a refresh goes on.
    #[inline]
    pub fn hit(&self, key: &mut Key, policy: &Policy, selector: &impl Selector) -> Option<Hit> {
        let mut entry = self.local.get(key)?;
        let now = self.clock.now();
        if entry.head.variant.is_some() {
            entry = self.variant(entry, key, selector, now)?;
        }
        let source = if now < entry.fresh_until {
            Source::Local
        } else {
            Source::Stale
        };
        let is_servable = entry.is_servable(policy, entry.fresh_until, now);
        (is_servable
            && self.mirror.allows(&entry, now)
            && FillContext::takes(self, &entry, policy, now))
        .then_some(Hit { entry, source, now })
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
            let before = key.is_selected().then(|| key.clone());
            key.select(&variant.names, selector);
            let is_own = variant.is(key, &self.hasher);
            // An entry shows the way for as long as the store has it too, valid or not, so that
            // every process looks for a variant under the same key.
            if is_own || now >= entry.kept_until() {
                match before {
                    Some(before) => *key = before,
                    None => key.unselect(),
                }
                return is_own.then_some(entry);
            }
            entry = self.local.get(key)?;
        }
        None
    }
}
