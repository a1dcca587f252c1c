//! The one notion of "when": a time, with the invalidations that the process knew then.

use super::{Mirror, Records};
use crate::{engine::Time, store::Stamp};

/// A request has to respect the invalidations that were known at the moment it came. A fill's result
/// is ended by those after the moment it began.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub time: Time,
    pub stamp: Stamp,
    pub serial: u64,
    /// Whether some of this process's invalidations up to `serial` were not covered by `stamp` yet.
    pub(super) ahead_of_log: bool,
    pub(super) standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The mirror has every invalidation that had returned `Ok`.
    Informed,
    /// The store is failing. Holds the time of the last successful sync.
    CutOff(Time),
    /// The process could not get a sync done, through no fault of the store.
    Behind,
}

impl Moment {
    pub(super) fn new(time: Time, standing: Standing, records: &Records) -> Self {
        Self {
            time,
            stamp: records.stamp(),
            serial: records.pending.serial,
            ahead_of_log: !records.pending.is_empty(),
            standing,
        }
    }

    pub fn is_informed(&self) -> bool {
        self.standing == Standing::Informed
    }
}

impl Mirror {
    pub fn now(&self) -> Moment {
        self.moment_at(self.clock.now())
    }

    /// The present moment, unless a request would have to wait for a sync first.
    pub(in crate::engine::log) fn now_if_synced(&self) -> Option<Moment> {
        let time = self.clock.now();
        (time < self.trusted_until.get().max(self.cut_off_until.get()))
            .then(|| self.moment_at(time))
    }

    /// For a request that came at `time`, and either needed no sync or has waited for one that
    /// began after `time`.
    pub fn moment_at(&self, time: Time) -> Moment {
        let contact = self.contact.get();
        let standing = match time < self.trusted_until.get() {
            true => Standing::Informed,
            false => Standing::CutOff(contact),
        };
        Moment::new(time, standing, &self.records())
    }

    /// For a request whose sync never ended. It accepts only entries whose fill begins from now on.
    pub(in crate::engine::log) fn moment_without_sync(&self, time: Time) -> Moment {
        let mut records = self.amend();
        records.pending.serial += 1;
        Moment {
            ahead_of_log: true,
            ..Moment::new(time, Standing::Behind, &records)
        }
    }
}
