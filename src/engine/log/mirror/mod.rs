//! What this process knows of the log, and how far it can rely on that. Nothing here does any I/O.
//!
//! [`records`] has the invalidations: those in an [`excerpt`] of the log, and those of this process
//! that are still [`pending`]. The process *trusts* them for one window after a sync. [`judge`] says
//! from both which entries a request may have.

mod excerpt;
mod judge;
mod moment;
mod pending;
mod records;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

pub(crate) use self::moment::Moment;
pub(super) use self::{
    excerpt::Verdict,
    records::{Loss, Records},
};
use super::restamp::Restamps;
use crate::{
    engine::{Clock, Random, Time, clock::AtomicTime},
    store::{Epoch, Stamp, View},
};

pub(crate) struct Mirror {
    records: RwLock<Records>,
    /// Counts the changes to `records`, under its write lock. An entry that passed a check at the
    /// present version needs no other.
    version: AtomicU64,
    /// When the last sync that caught up was sent.
    contact: AtomicTime,
    trusted_until: AtomicTime,
    /// Until when the last failed sync counts as an outage. A process that was busy or paused for
    /// longer has to try again before it serves.
    cut_off_until: AtomicTime,
    outage_ttl: Duration,
    pub(super) restamps: Restamps,
    pub(super) clock: Clock,
    pub(super) random: Arc<Random>,
}

impl Mirror {
    pub fn new(outage_ttl: Duration, clock: Clock, random: Arc<Random>) -> Self {
        Self {
            records: RwLock::default(),
            version: AtomicU64::new(1),
            contact: AtomicTime::new(Time::DAWN),
            trusted_until: AtomicTime::new(Time::DAWN),
            cut_off_until: AtomicTime::new(Time::DAWN),
            restamps: Restamps::default(),
            outage_ttl,
            clock,
            random,
        }
    }

    pub fn view(&self) -> View {
        let records = self.records();
        View {
            seen: records.stamp(),
            retired: records.retired,
            next: Epoch(self.random.next()),
        }
    }

    /// How far the log has been applied.
    pub fn stamp(&self) -> Stamp {
        self.records().stamp()
    }

    /// A stamp for a fill that `began` before this process had seen the log.
    pub fn stamp_at(&self, began: Time) -> Stamp {
        self.records().stamp_at(began)
    }

    /// Whether every invalidation that has returned `Ok` anywhere is in the mirror.
    pub fn is_trusted(&self) -> bool {
        self.clock.now() < self.trusted_until.get()
    }

    /// Whether the window has run out and a recent sync has failed.
    pub(super) fn is_cut_off(&self) -> bool {
        (self.trusted_until.get()..self.cut_off_until.get()).contains(&self.clock.now())
    }

    pub(super) fn records(&self) -> RwLockReadGuard<'_, Records> {
        self.records.read()
    }

    /// The records, for a change that may end entries. Every entry is then checked again.
    pub(super) fn change(&self) -> RwLockWriteGuard<'_, Records> {
        let records = self.records.write();
        self.version.fetch_add(1, Ordering::AcqRel);
        records
    }

    /// The records, for a change that ends no valid entry.
    pub(super) fn amend(&self) -> RwLockWriteGuard<'_, Records> {
        self.records.write()
    }

    pub(super) fn contact(&self) -> Time {
        self.contact.get()
    }

    /// Called once the records of a sync that was `sent` then are applied.
    pub(super) fn trust(&self, sent: Time, window: Duration) {
        self.contact.set(sent);
        self.trusted_until.set(sent + window);
        self.cut_off_until.set(Time::DAWN);
    }

    pub(super) fn cut_off(&self, until: Time) {
        self.cut_off_until.set(until);
    }

    /// Makes the next request wait for a sync.
    pub(super) fn distrust(&self) {
        self.trusted_until.set(Time::DAWN);
        self.cut_off_until.set(Time::DAWN);
    }

    /// Goes back to the state before the first sync.
    pub(super) fn reset(&self) {
        self.contact.set(Time::DAWN);
        self.change().forget_log();
    }
}

#[cfg(test)]
mod tests;
