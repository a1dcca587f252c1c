//! Which entries a request may have, given how well the process knew the log when it came.

use std::sync::atomic::Ordering;

use super::{Log, Moment, Verdict};
use crate::{
    engine::{clock::Time, entry::Entry},
    policy::Policy,
};

/// What a request knew when it came: the invalidations that it must not miss.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub time: Time,
    pub moment: Moment,
    /// Whether it comes from inside a fill, whose result would outlive what it is given.
    pub is_nested: bool,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// The mirror has every invalidation that had returned `Ok`.
    Informed,
    /// The store is failing, and this was the last contact.
    CutOff(Time),
    /// The process could not get a sync done, through no fault of the store.
    Behind,
}

impl Arrival {
    pub fn is_informed(&self) -> bool {
        self.standing == Standing::Informed
    }
}

impl Log {
    /// Whether every invalidation that has returned `Ok` anywhere is in the mirror.
    pub fn is_trusted(&self) -> bool {
        self.clock.now() < self.trusted_until.get()
    }

    /// Whether the store has only just failed a sync.
    pub fn is_cut_off(&self) -> bool {
        (self.trusted_until.get()..self.cut_off_until.get()).contains(&self.clock.now())
    }

    /// Whether a request that came at `now` may be answered with `entry`, without asking anyone.
    #[inline]
    pub fn allows(&self, entry: &Entry, now: Time) -> bool {
        // Trust is read first: a sync extends it only after it has changed the mirror.
        let informed = now < self.trusted_until.get()
            || (now < self.cut_off_until.get()
                && now <= self.outage_ends(entry, self.contact.get()));
        informed && self.is_valid(entry)
    }

    /// `None` if the request has to wait for a sync.
    pub fn arrival(&self) -> Option<Arrival> {
        let time = self.clock.now();
        (time < self.trusted_until.get().max(self.cut_off_until.get()))
            .then(|| self.arrival_at(time))
    }

    /// For a request that needed no sync, or has seen the end of one that began after `time`.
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

    /// For a request that waited for a sync in vain. It takes only what this process fills from now.
    pub fn arrival_without_sync(&self, time: Time) -> Arrival {
        Arrival {
            time,
            standing: Standing::Behind,
            is_nested: false,
            moment: self.mirror.write().fence(),
        }
    }

    /// Whether a request may be answered with `entry`, as far as invalidations go. One that came
    /// before the fill began need not mind those made since, so a busy writer starves nobody.
    pub fn accepts(&self, arrival: &Arrival, entry: &Entry) -> bool {
        let began_since = || self.mirror.read().began_since(entry, arrival.moment);
        let outlasts = |contact| arrival.time <= self.outage_ends(entry, contact);
        match arrival.standing {
            Standing::Informed => self.is_valid(entry) || began_since(),
            // Each test knows only what had been synced when it was made.
            Standing::CutOff(contact_then) => {
                (outlasts(self.contact.get()) && self.is_valid(entry))
                    || (outlasts(contact_then) && began_since())
            }
            Standing::Behind => began_since(),
        }
    }

    /// When `entry` stops being fresh for a request; `None` if the request may not have it at all.
    pub fn expiry(&self, arrival: &Arrival, entry: &Entry, policy: &Policy) -> Option<Time> {
        if self.accepts(arrival, entry) {
            Some(entry.fresh_until)
        } else if policy.takes_unverified() {
            Some(
                self.unverified_since(arrival, entry)?
                    .min(entry.fresh_until),
            )
        } else {
            None
        }
    }

    /// Since when nothing says whether `entry` was invalidated; `None` if something says so.
    fn unverified_since(&self, arrival: &Arrival, entry: &Entry) -> Option<Time> {
        match arrival.standing {
            Standing::CutOff(contact) if self.is_valid(entry) => {
                Some(self.outage_ends(entry, contact))
            }
            Standing::Behind => None,
            // The fill around it is stamped in the new log, which would vouch for the result.
            _ if arrival.is_nested => None,
            _ => {
                let loss = self.mirror.read().check_lost(entry).ok()?;
                Some(loss.noticed.min(self.outage_ends(entry, loss.contact)))
            }
        }
    }

    /// Whether the mirror leaves a request under `policy` no use for `entry`, not even as stale.
    pub fn rules_out(&self, entry: &Entry, policy: &Policy) -> bool {
        let is_unverified = || self.mirror.read().check_lost(entry).is_ok();
        !(self.is_valid(entry) || (policy.takes_unverified() && is_unverified()))
    }

    /// Whether the log no longer reaches back to when this copy of the entry was last checked.
    pub fn has_outrun(&self, entry: &Entry) -> bool {
        self.mirror.read().has_outrun(entry)
    }

    #[inline]
    pub fn is_valid(&self, entry: &Entry) -> bool {
        entry.checked.load(Ordering::Relaxed) == self.version.load(Ordering::Acquire)
            || self.check(entry) == Verdict::Valid
    }

    /// As [`check`](Self::check), but it also names the tags that a policy which takes unverified
    /// entries has to ask about.
    pub fn check_for(&self, entry: &Entry, policy: &Policy) -> Verdict {
        match self.check(entry) {
            Verdict::Invalid if policy.takes_unverified() => {
                let lost = self.mirror.read().check_lost(entry);
                lost.err().unwrap_or(Verdict::Invalid)
            }
            verdict => verdict,
        }
    }

    fn check(&self, entry: &Entry) -> Verdict {
        let mirror = self.mirror.read();
        let verdict = mirror.check(entry);
        if verdict == Verdict::Valid {
            let version = self.version.load(Ordering::Acquire);
            entry.checked.store(version, Ordering::Relaxed);
            if entry.published.load(Ordering::Relaxed) < mirror.midpoint {
                self.restamps.add(entry);
            }
        }
        verdict
    }

    /// Until when a process that has been cut off since `contact` relies on `entry`.
    fn outage_ends(&self, entry: &Entry, contact: Time) -> Time {
        // The entry's id is random: up to a fifth off spreads the refills of an outage.
        let share = 1.0 - (entry.head.id % 1024) as f64 / 5120.0;
        contact.max(entry.stored) + self.outage_ttl.mul_f64(share)
    }
}
