//! The recent part of the log, and this process's own invalidations that are not in it yet.

use std::{collections::VecDeque, mem};

use super::excerpt::{Excerpt, Verdict};
use crate::{
    engine::{
        clock::Time,
        entry::{Entry, inherited::ANY_TAG},
        random::{Map, hasher},
    },
    store::{Epoch, Position, Record, Stamp, Tag},
};

/// How many tags of its own invalidations a process keeps in an outage. More become one `clear`.
const MAX_OWN: usize = 10_000;

/// How many lost logs are remembered. One failover may lose two, if it goes there and back.
const MAX_LOST: usize = 2;

pub(super) struct Mirror {
    log: Excerpt,
    /// The middle of the store's log. An entry with an older stamp is due to be restamped.
    pub midpoint: Position,
    retired: Epoch,
    /// What was known of the logs before this one, oldest first.
    lost: VecDeque<(Excerpt, Loss)>,
    /// Counts the calls of `forget_log`. Until the next sync, this serves as the position.
    forgotten: Position,
    seed: u64,

    /// Numbers this process's own invalidations, which take effect before the log has them.
    serial: u64,
    own: Map<Tag, u64>,
    /// The serial of an own `clear`, or zero.
    own_clear: u64,
}

/// The invalidations that the process knew at some time. A fill records one when it begins, and a
/// request when it arrives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub stamp: Stamp,
    pub serial: u64,
    /// Whether some of this process's invalidations up to `serial` were not covered by `stamp` yet.
    ahead_of_log: bool,
}

impl Moment {
    pub(super) fn at(stamp: Stamp, serial: u64) -> Self {
        Self {
            stamp,
            serial,
            ahead_of_log: false,
        }
    }
}

/// How this process saw an epoch end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Loss {
    /// The process's last successful sync in that epoch.
    pub contact: Time,
    pub noticed: Time,
}

/// Own invalidations on their way to the log.
pub(super) struct Unsent {
    pub records: Vec<Record>,
    pub clear: bool,
    pub serial: u64,
}

impl Mirror {
    pub fn new(seed: u64) -> Self {
        Self {
            log: Excerpt::starting_at(Stamp::default(), seed),
            midpoint: 0,
            retired: Epoch::NONE,
            lost: VecDeque::new(),
            forgotten: 0,
            seed,
            serial: 0,
            own: Map::with_hasher(hasher(seed)),
            own_clear: 0,
        }
    }

    pub fn seen(&self) -> (Stamp, Epoch) {
        (self.log.stamp, self.retired)
    }

    pub fn moment(&self) -> Moment {
        Moment {
            stamp: self.log.stamp,
            serial: self.serial,
            ahead_of_log: self.own_clear > 0 || !self.own.is_empty(),
        }
    }

    /// A moment for which `began_since` holds only for fills that this process begins from now on.
    pub fn fence(&mut self) -> Moment {
        self.serial += 1;
        Moment {
            ahead_of_log: true,
            ..self.moment()
        }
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
        if self.has_own_after(entry.serial, &entry.head.tags) {
            return Verdict::Invalid;
        }
        let verdict = self.log.judge(position, &entry.head.tags);
        if verdict == Verdict::Valid {
            entry.advance(self.log.stamp.position);
        }
        verdict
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
        if !passes || self.has_own_after(entry.serial, &entry.head.tags) {
            return Err(Verdict::Invalid);
        }
        match self.log.judge(0, tags) {
            Verdict::Valid => Ok(*loss),
            verdict => Err(verdict),
        }
    }

    /// Whether the entry is below the horizon.
    pub fn has_outrun(&self, entry: &Entry) -> bool {
        let Stamp { epoch, position } = entry.stamp();
        epoch == self.log.stamp.epoch && position < self.log.horizon
    }

    /// Whether the entry's fill began after every invalidation that was known at `moment`.
    pub fn began_since(&self, entry: &Entry, moment: Moment) -> bool {
        let stamp = entry.stamp();
        let in_log = if stamp.epoch == moment.stamp.epoch {
            stamp.position >= moment.stamp.position
        } else {
            // The epoch changed since. No invalidation in a new epoch returns within a window of
            // its start, so none did while the old one was trusted.
            stamp.epoch == self.log.stamp.epoch
                && ![stamp.epoch, moment.stamp.epoch].contains(&Epoch::NONE)
        };
        in_log && (!moment.ahead_of_log || entry.serial >= moment.serial)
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
            None => self.log = Excerpt::starting_at(head, self.seed),
        }
        self.log.horizon = horizon;
    }

    /// Moves the present excerpt to `lost`. Called before the first page of a new epoch is applied.
    pub fn lose_log(&mut self, loss: Loss) {
        let empty = Excerpt::starting_at(self.log.stamp, self.seed);
        let mut log = mem::replace(&mut self.log, empty);
        // Own invalidations may have gone into the lost log, and then the new one never has them.
        log.condemn(self.own.keys().copied());
        if self.own_clear > 0 {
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

    /// Applies an invalidation made by this process, and gives its serial.
    pub fn invalidate(&mut self, tags: &[Tag], clear: bool) -> u64 {
        self.serial += 1;
        self.own.extend(tags.iter().map(|&tag| (tag, self.serial)));
        if clear {
            self.own_clear = self.serial;
        }
        self.serial
    }

    /// The own invalidations after the serial `sent`, if there are any.
    pub fn unsent(&self, sent: u64) -> Option<Unsent> {
        let unsent = self.own.iter().filter(|&(_, &serial)| serial > sent);
        (self.serial > sent).then(|| Unsent {
            records: unsent.map(|(&tag, _)| Record::Invalidated(tag)).collect(),
            clear: self.own_clear > sent,
            serial: self.serial,
        })
    }

    pub fn overflows(&self) -> bool {
        self.own.len() > MAX_OWN
    }

    pub fn collapse_own(&mut self) {
        self.own.clear();
        self.invalidate(&[], true);
    }

    /// Forgets the own invalidations up to `serial`, once the mirror has them from the log.
    pub fn confirm(&mut self, serial: u64) {
        self.own.retain(|_, own| *own > serial);
        self.own.shrink_to(2 * self.own.len() + 64);
        if self.own_clear <= serial {
            self.own_clear = 0;
        }
    }

    /// The position from which the mirror knows every invalidation, and the `tags` that it has no
    /// record of.
    pub fn unknown(&self, tags: &[Tag]) -> (Position, Vec<Tag>) {
        let unknown = tags.iter().filter(|tag| self.log.last(tag).is_none());
        (self.log.from, unknown.copied().collect())
    }

    /// For each of `tags`, and for `clear`, the latest position at which it may have been
    /// invalidated.
    pub fn positions(&self, tags: &[Tag]) -> impl Iterator<Item = Position> {
        let positions = tags
            .iter()
            .map(|tag| self.log.last(tag).unwrap_or(self.log.from));
        positions.chain([self.log.horizon])
    }

    /// Whether any of `tags` is known to have been invalidated after `moment`, or may have been.
    pub fn has_any_since(&self, moment: Moment, tags: &[Tag]) -> bool {
        moment.stamp.epoch != self.log.stamp.epoch
            || self.log.judge(moment.stamp.position, tags) != Verdict::Valid
            || self.has_own_after(moment.serial, tags)
    }

    /// Whether an own invalidation after `serial`, which is not in the mirror yet, covers any of
    /// `tags`.
    pub fn has_own_after(&self, serial: u64, tags: &[Tag]) -> bool {
        serial < self.own_clear || tags.iter().any(|tag| self.own_serial(tag) > Some(serial))
    }

    fn own_serial(&self, tag: &Tag) -> Option<u64> {
        match *tag {
            ANY_TAG => (!self.own.is_empty()).then_some(self.serial),
            _ => self.own.get(tag).copied(),
        }
    }
}

#[cfg(test)]
mod tests;
