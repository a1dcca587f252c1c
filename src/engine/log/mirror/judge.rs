//! Which entries a request may have, given how well the process knew the log when it came.

use std::sync::atomic::Ordering;

use super::{Mirror, Moment, Verdict};
use crate::{
    engine::{clock::Time, entry::Entry},
    policy::Policy,
};

/// What the process knew when a request came: the invalidations that the request must respect.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub time: Time,
    pub moment: Moment,
    /// Whether the request comes from inside a fill, whose result may outlive the entry it is
    /// given.
    pub is_nested: bool,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// The mirror has every invalidation that had returned `Ok`.
    Informed,
    /// The store is failing. Holds the time of the last successful sync.
    CutOff(Time),
    /// The process could not get a sync done, through no fault of the store.
    Behind,
}

impl Arrival {
    pub fn is_informed(&self) -> bool {
        self.standing == Standing::Informed
    }
}

impl Mirror {
    /// Whether a request that came at `now` may be answered with `entry`, without asking anyone.
    #[inline]
    pub fn allows(&self, entry: &Entry, now: Time) -> bool {
        // `trusted_until` is read before the mirror, because a sync updates them in the other
        // order.
        let informed = now < self.trusted_until.get()
            || (now < self.cut_off_until.get()
                && now <= self.outage_ends(entry, self.contact.get()));
        informed && self.is_current(entry)
    }

    /// The arrival of a request that comes now; `None` if it has to wait for a sync first.
    pub(in crate::engine::log) fn arrival(&self) -> Option<Arrival> {
        let time = self.clock.now();
        (time < self.trusted_until.get().max(self.cut_off_until.get()))
            .then(|| self.arrival_at(time))
    }

    /// The arrival of a request that came at `time`, and either needed no sync or has waited for
    /// one that began after `time`.
    pub fn arrival_at(&self, time: Time) -> Arrival {
        let contact = self.contact.get();
        let standing = if time < self.trusted_until.get() {
            Standing::Informed
        } else {
            Standing::CutOff(contact)
        };
        Arrival {
            time,
            standing,
            is_nested: false,
            moment: self.moment(),
        }
    }

    /// The arrival of a request whose sync never ended. It accepts only entries whose fill begins
    /// from now on.
    pub(in crate::engine::log) fn arrival_without_sync(&self, time: Time) -> Arrival {
        Arrival {
            time,
            standing: Standing::Behind,
            is_nested: false,
            moment: self.amend().fence(),
        }
    }

    /// Whether a request may be answered with `entry`, as far as invalidations go. A request that
    /// came before the fill began ignores later invalidations, so constant writes starve no reader.
    pub fn accepts(&self, arrival: &Arrival, entry: &Entry) -> bool {
        let began_since = || self.records().began_since(entry, arrival.moment);
        let outlasts = |contact| arrival.time <= self.outage_ends(entry, contact);
        match arrival.standing {
            Standing::Informed => self.is_valid(entry) || began_since(),
            // `is_valid` rests on the latest sync, and `began_since` on the last one before the
            // request came. So each has its own outage limit.
            Standing::CutOff(contact_then) => {
                (outlasts(self.contact.get()) && self.is_valid(entry))
                    || (outlasts(contact_then) && began_since())
            }
            Standing::Behind => began_since(),
        }
    }

    /// When `entry` stops being fresh for a request; `None` if the request may not have it at all.
    pub fn expiry(&self, arrival: &Arrival, entry: &Entry, policy: &Policy) -> Option<Time> {
        let mut expiry = entry.fresh_until;
        if !self.accepts(arrival, entry) {
            let since = self.unverified_since(arrival, entry);
            expiry = expiry.min(since.filter(|_| policy.stale_if_unverified)?);
        }
        if self.is_current(entry) || self.records().began_since(entry, arrival.moment) {
            return Some(expiry);
        }
        match self.records().expired_at(entry) {
            // What the outer fill built from it would count as newer than the soft invalidation.
            Some(_) if arrival.is_nested => None,
            // The log's clock may be ahead of this process's.
            Some(expired) => Some(expiry.min(expired).min(arrival.time)),
            None => Some(expiry),
        }
    }

    /// Since when `entry` has been unverified, by an outage or a lost log. `None` if it is known to
    /// be invalid, or this request may not take unverified entries.
    fn unverified_since(&self, arrival: &Arrival, entry: &Entry) -> Option<Time> {
        match arrival.standing {
            Standing::CutOff(contact) if self.is_valid(entry) => {
                Some(self.outage_ends(entry, contact))
            }
            Standing::Behind => None,
            // The outer fill is stamped in the new log, so its result would pass as verified.
            _ if arrival.is_nested => None,
            _ => {
                let loss = self.records().check_lost(entry).ok()?;
                Some(loss.noticed.min(self.outage_ends(entry, loss.contact)))
            }
        }
    }

    /// Whether the mirror forbids serving `entry` under `policy`, even as stale or unverified.
    pub fn rules_out(&self, entry: &Entry, policy: &Policy) -> bool {
        let is_unverified = || self.records().check_lost(entry).is_ok();
        !(self.is_valid(entry) || (policy.stale_if_unverified && is_unverified()))
    }

    /// Whether the log no longer reaches back to when this copy of the entry was last checked.
    pub fn has_outrun(&self, entry: &Entry) -> bool {
        self.records().has_outrun(entry)
    }

    /// Whether no invalidation has ended the entry. A soft one may have made it expire.
    pub fn is_valid(&self, entry: &Entry) -> bool {
        matches!(self.check(entry), Verdict::Valid | Verdict::Expired)
    }

    /// Whether no invalidation has reached the entry, not even a soft one.
    #[inline]
    pub fn is_current(&self, entry: &Entry) -> bool {
        matches!(self.check(entry), Verdict::Valid)
    }

    /// As [`check`](Self::check), but it also names the tags that a policy which takes unverified
    /// entries has to ask about.
    pub(in crate::engine::log) fn check_for(&self, entry: &Entry, policy: &Policy) -> Verdict {
        match self.check(entry) {
            Verdict::Invalid if policy.stale_if_unverified => {
                let lost = self.records().check_lost(entry);
                lost.err().unwrap_or(Verdict::Invalid)
            }
            verdict => verdict,
        }
    }

    #[inline]
    fn check(&self, entry: &Entry) -> Verdict {
        match entry.checked.load(Ordering::Relaxed) == self.version.load(Ordering::Acquire) {
            true => Verdict::Valid,
            false => self.check_anew(entry),
        }
    }

    fn check_anew(&self, entry: &Entry) -> Verdict {
        let records = self.records();
        let verdict = records.check(entry);
        if verdict == Verdict::Valid {
            let version = self.version.load(Ordering::Acquire);
            entry.checked.store(version, Ordering::Relaxed);
            if entry.published.load(Ordering::Relaxed) < records.midpoint {
                self.restamps.add(entry);
            }
        }
        verdict
    }

    /// Until when a process that has been cut off since `contact` relies on `entry`.
    fn outage_ends(&self, entry: &Entry, contact: Time) -> Time {
        // Cut by up to a fifth, by the entry's random id, to spread out the refills in an outage.
        let share = 1.0 - (entry.head.id % 1024) as f64 / 5120.0;
        contact.max(entry.stored) + self.outage_ttl.mul_f64(share)
    }
}
