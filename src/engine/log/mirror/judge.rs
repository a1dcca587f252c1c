//! Which entries a request may have, given how well the process knew the log when it came.

use std::sync::atomic::Ordering;

use super::{Mirror, Moment, Verdict, moment::Standing};
use crate::{
    engine::{Entry, Time},
    policy::Policy,
};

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

    /// Whether a request may be answered with `entry`, as far as invalidations go.
    pub fn accepts(&self, came: &Moment, entry: &Entry) -> bool {
        let is_informed = match came.standing {
            Standing::Informed => true,
            Standing::CutOff(_) => came.time <= self.outage_ends(entry, self.contact.get()),
            Standing::Behind => false,
        };
        (is_informed && self.is_valid(entry)) || self.precedes(came, entry)
    }

    /// Whether the entry's fill began after every invalidation that a request has to respect. It
    /// ignores later ones, so constant writes starve no reader.
    fn precedes(&self, came: &Moment, entry: &Entry) -> bool {
        // This rests on the last sync before the request came, and so has that one's outage limit.
        let is_known = match came.standing {
            Standing::CutOff(contact) => came.time <= self.outage_ends(entry, contact),
            Standing::Informed | Standing::Behind => true,
        };
        is_known && self.records().began_since(entry, came)
    }

    /// When `entry` stops being fresh for a request; `None` if the request may not have it at all.
    /// It `is_nested` if it comes from inside a fill, whose result may outlive the entry.
    pub fn expiry(
        &self,
        came: &Moment,
        is_nested: bool,
        entry: &Entry,
        policy: &Policy,
    ) -> Option<Time> {
        let mut expiry = entry.fresh_until;
        if !self.accepts(came, entry) {
            let since = self.unverified_since(came, is_nested, entry);
            expiry = expiry.min(since.filter(|_| policy.stale_if_unverified)?);
        }
        if self.is_current(entry) || self.precedes(came, entry) {
            return Some(expiry);
        }
        match self.records().expired_at(entry) {
            // What the outer fill built from it would count as newer than the soft invalidation.
            Some(_) if is_nested => None,
            // The log's clock may be ahead of this process's.
            Some(expired) => Some(expiry.min(expired).min(came.time)),
            None => Some(expiry),
        }
    }

    /// Since when `entry` has been unverified, by an outage or a lost log. `None` if it is known to
    /// be invalid, or this request may not take unverified entries.
    fn unverified_since(&self, came: &Moment, is_nested: bool, entry: &Entry) -> Option<Time> {
        match came.standing {
            Standing::CutOff(contact) if self.is_valid(entry) => {
                Some(self.outage_ends(entry, contact))
            }
            Standing::Behind => None,
            // The outer fill is stamped in the new log, so its result would pass as verified.
            _ if is_nested => None,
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
