//! The invalidations that this process knows of, and what they mean for an entry.

use std::{collections::VecDeque, mem, time::Duration};

use super::{
    Moment,
    excerpt::{Excerpt, Verdict},
    pending::Pending,
};
use crate::{
    engine::{Entry, Time},
    store::{Epoch, Position, Record, Stamp, Tag},
};

/// How many lost logs are remembered. One failover may lose two, if it goes there and back.
const MAX_LOST: usize = 2;
/// Redis counts time in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(in crate::engine::log) struct Records {
    log: Excerpt,
    pub pending: Pending,
    /// The middle of the store's log. An entry with an older stamp is due to be restamped.
    pub midpoint: Position,
    /// The time of the log's position zero, or a little later. Positions count microseconds.
    pub epoch_began: Time,
    /// The epoch that ended last.
    pub retired: Epoch,
    /// What was known of the logs before this one, oldest first.
    lost: VecDeque<(Excerpt, Loss)>,
    /// Counts the calls of `forget_log`. Until the next sync, this serves as the position.
    forgotten: Position,
}

/// How this process saw an epoch end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine::log) struct Loss {
    /// The process's last successful sync in that epoch.
    pub contact: Time,
    pub noticed: Time,
}

impl Records {
    pub fn stamp(&self) -> Stamp {
        self.log.stamp
    }

    /// Judges `entry`, and advances its stamp if it is valid.
    pub fn check(&self, entry: &Entry) -> Verdict {
        let Stamp { epoch, position } = entry.stamp();
        if epoch != self.log.stamp.epoch {
            let dead = [self.retired, Epoch::NONE].contains(&epoch)
                || self.lost.iter().any(|(log, _)| log.stamp.epoch == epoch);
            return if dead {
                Verdict::Invalid
            } else {
                Verdict::OtherEpoch
            };
        }
        let verdict = match self.pending.is_empty() {
            true => self.log.judge(position, &entry.head.tags),
            false => self.judge(position, self.serial_of(entry), &entry.head.tags),
        };
        if verdict == Verdict::Valid {
            entry.advance(self.log.stamp.position);
        }
        verdict
    }

    fn judge(&self, position: Position, serial: u64, tags: &[Tag]) -> Verdict {
        match self.log.judge(position, tags) {
            _ if self.pending.ends(serial, tags) => Verdict::Invalid,
            Verdict::Valid if self.pending.expires(serial, tags).is_some() => Verdict::Expired,
            verdict => verdict,
        }
    }

    /// The last invalidation of this process that the entry's fill is known to have begun after.
    fn serial_of(&self, entry: &Entry) -> u64 {
        entry.serial.max(self.pending.serial_at(entry.stamp()))
    }

    /// Judges an entry from a lost log, and gives that log's loss if no invalidation of the entry
    /// is known. Every record of a later log counts, since all came after the fill began.
    pub fn check_lost(&self, entry: &Entry) -> Result<Loss, Verdict> {
        let (Stamp { epoch, position }, tags) = (entry.stamp(), &entry.head.tags);
        let mut logs = (self.lost.iter()).skip_while(|(log, _)| log.stamp.epoch != epoch);
        let (its_log, loss) = logs.next().ok_or(Verdict::Invalid)?;
        // A lost log cannot be asked, so a tag that its excerpt cannot judge counts as invalidated.
        let passes = its_log.judge(position, tags) == Verdict::Valid
            && logs.all(|(log, _)| log.judge(0, tags) == Verdict::Valid);
        if !passes || self.pending.reaches(entry.serial, tags) {
            return Err(Verdict::Invalid);
        }
        match self.log.judge(0, tags) {
            Verdict::Valid => Ok(*loss),
            Verdict::Expired => Err(Verdict::Invalid),
            verdict => Err(verdict),
        }
    }

    /// Whether the entry is below the horizon.
    pub fn has_outrun(&self, entry: &Entry) -> bool {
        let Stamp { epoch, position } = entry.stamp();
        epoch == self.log.stamp.epoch && position < self.log.horizon
    }

    /// Whether the entry's fill began after every invalidation that was known at `moment`.
    pub fn began_since(&self, entry: &Entry, moment: &Moment) -> bool {
        let stamp = entry.stamp();
        let in_log = if stamp.epoch == moment.stamp.epoch {
            stamp.position >= moment.stamp.position
        } else {
            // The epoch changed since. No invalidation in a new epoch returns within a window of
            // its start, so none did while the old one was trusted.
            stamp.epoch == self.log.stamp.epoch
                && ![stamp.epoch, moment.stamp.epoch].contains(&Epoch::NONE)
        };
        in_log && (!moment.ahead_of_log || self.serial_of(entry) >= moment.serial)
    }

    /// Advances to `head`. `records` are all the records up to there, or `None` to skip them.
    pub fn apply(
        &mut self,
        head: Stamp,
        horizon: Position,
        records: Option<&[(Record, Position)]>,
    ) {
        if head.epoch != self.log.stamp.epoch {
            self.retired = self.log.stamp.epoch;
        }
        match records {
            Some(records) => self.log.extend(head, records),
            None => self.log = Excerpt::starting_at(head),
        }
        self.log.horizon = horizon;
        self.confirm_applied();
    }

    /// Moves the present excerpt to `lost`. Called before the first page of a new epoch is applied.
    pub fn lose_log(&mut self, loss: Loss) {
        let empty = Excerpt::starting_at(self.log.stamp);
        let mut log = mem::replace(&mut self.log, empty);
        // Pending invalidations may have gone into the lost log, and then the new one never has them.
        log.condemn(self.pending.tags());
        if self.pending.ends(0, &[]) {
            log.horizon = Position::MAX;
        }
        if self.lost.len() == MAX_LOST {
            self.lost.pop_front();
        }
        self.lost.push_back((log, loss));
    }

    /// Resets the mirror to its state before the first sync, so that no entry is judged by outdated
    /// records. The horizon rises, so entries filled in an earlier time without a log stay invalid.
    pub fn forget_log(&mut self) {
        self.forgotten += 1;
        self.log.stamp = Stamp {
            epoch: Epoch::NONE,
            position: self.forgotten,
        };
        self.apply(self.log.stamp, self.forgotten, None);
        self.midpoint = 0;
        self.lost.clear();
    }

    /// Records when tags were last invalidated, as the store answered while the mirror was at
    /// `asked`.
    pub fn learn(&mut self, asked: Stamp, answers: impl Iterator<Item = (Tag, Position)>) {
        for (tag, position) in answers {
            // If the excerpt no longer reaches back to `asked`, it may have dropped a later record.
            if asked.epoch == self.log.stamp.epoch && asked.position >= self.log.from {
                self.log.insert(tag, position);
            }
        }
    }

    /// Forgets the pending invalidations that the excerpt has by now.
    pub fn confirm_applied(&mut self) {
        self.pending.confirm(self.pending.serial_at(self.log.stamp));
    }

    /// Judges a result with these `tags` that was valid at `moment`.
    pub fn judge_since(&self, moment: &Moment, tags: &[Tag]) -> Verdict {
        match moment.stamp.epoch == self.log.stamp.epoch {
            true => self.judge(moment.stamp.position, moment.serial, tags),
            false => Verdict::Invalid,
        }
    }

    /// When a soft invalidation made the entry expire, if one is known.
    pub fn expired_at(&self, entry: &Entry) -> Option<Time> {
        let (Stamp { epoch, position }, tags) = (entry.stamp(), &entry.head.tags);
        let logged = tags.iter().filter_map(|tag| self.log.last(&tag.soft()));
        let later = logged.filter(|&last| epoch == self.log.stamp.epoch && last > position);
        let pending = self.pending.expires(self.serial_of(entry), tags);
        later.map(|at| self.time_of(at)).chain(pending).min()
    }

    /// A stamp that precedes every invalidation made since `time`.
    pub fn stamp_at(&self, time: Time) -> Stamp {
        let age = time.since(self.time_of(0)).as_micros() as Position;
        Stamp {
            position: self.log.stamp.position.min(age),
            ..self.log.stamp
        }
    }

    /// Those of `tags` that may have been invalidated after `since` without a record here.
    pub fn unknown_since(&self, since: Time, tags: &[Tag]) -> Vec<Tag> {
        let has_gap = self.log.from > 0 && self.time_of(self.log.from) > since;
        let unknown = (tags.iter()).filter(|tag| has_gap && self.log.last(tag).is_none());
        unknown.copied().collect()
    }

    /// The earliest time after `since` at which one of `tags`, or everything, may have been
    /// invalidated last. A pending invalidation counts as made at `now`.
    pub fn first_since(&self, since: Time, now: Time, tags: &[Tag]) -> Option<Time> {
        let last = |tag| self.log.last(tag).unwrap_or(self.log.from);
        let positions = tags.iter().map(last).chain([self.log.horizon]);
        // A log that was lost may have had any invalidation just before the new one began.
        let positions = positions.filter(|&at| at > 0 || self.retired != Epoch::NONE);
        let times = positions.map(|at| self.time_of(at));
        let pending = self.pending.ends(0, tags).then_some(now);
        times.filter(|&time| time > since).chain(pending).min()
    }

    /// When the record at `position` was made, or a little later.
    fn time_of(&self, position: Position) -> Time {
        self.epoch_began + Duration::from_micros(position) + ROUNDING
    }
}

#[cfg(test)]
mod tests;
