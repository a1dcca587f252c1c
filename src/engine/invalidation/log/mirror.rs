//! The recent part of the log, and this process's own invalidations that are not in it yet.

use std::mem;

use crate::{
    engine::{
        entry::{Entry, inherited::ANY_TAG},
        random::{Map, hasher},
    },
    store::{Epoch, Position, Record, Stamp, Tag},
};

/// The mirror holds two generations of this many tags. Older entries are checked in the store.
const GENERATION: usize = 50_000;

/// The most own invalidations kept through an outage. More than that become one `clear`.
const MAX_OWN: usize = 10_000;

pub(super) struct Mirror {
    /// All records up to here are applied.
    stamp: Stamp,
    retired: Epoch,
    horizon: Position,
    /// A tag in neither map was not invalidated after this position.
    from: Position,
    /// No tag at all was invalidated after this position.
    latest: Position,
    young: Map<Tag, Position>,
    old: Map<Tag, Position>,
    /// Where the log stood when `young` began.
    young_from: Position,
    /// How often the log was forgotten. Until the next sync, this stands in for a position.
    forgotten: Position,

    /// Numbers this process's own invalidations, which take effect before the log has them.
    serial: u64,
    own: Map<Tag, u64>,
    /// The serial of an own `clear`, or zero.
    own_clear: u64,
}

/// What the process knew at some time: a fill is stamped with it, and a request compared by it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub stamp: Stamp,
    pub serial: u64,
    /// Whether `stamp` lacked some of the own invalidations up to `serial`.
    ahead_of_log: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Valid,
    Invalid,
    /// Either the entry or this process is behind; a sync tells which.
    OtherEpoch,
    /// The entry is older than the mirror, which knows nothing of these tags.
    Unknown(Vec<Tag>),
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
            stamp: Stamp::default(),
            retired: Epoch::NONE,
            horizon: 0,
            from: 0,
            latest: 0,
            young: Map::with_hasher(hasher(seed)),
            old: Map::with_hasher(hasher(seed)),
            young_from: 0,
            forgotten: 0,
            serial: 0,
            own: Map::with_hasher(hasher(seed)),
            own_clear: 0,
        }
    }

    pub fn seen(&self) -> (Stamp, Epoch) {
        (self.stamp, self.retired)
    }

    pub fn moment(&self) -> Moment {
        Moment {
            stamp: self.stamp,
            serial: self.serial,
            ahead_of_log: self.own_clear > 0 || !self.own.is_empty(),
        }
    }

    /// Advances the stamp of an entry that passes.
    pub fn check(&self, entry: &Entry) -> Verdict {
        let Stamp { epoch, position } = entry.stamp();
        if epoch != self.stamp.epoch {
            let dead = epoch == self.retired || epoch == Epoch::NONE;
            return if dead {
                Verdict::Invalid
            } else {
                Verdict::OtherEpoch
            };
        }
        if position < self.horizon || entry.serial < self.own_clear {
            return Verdict::Invalid;
        }
        let mut unknown = Vec::new();
        for tag in &entry.head.tags {
            let last = self.last(tag);
            if last > Some(position) || self.own_serial(tag) > Some(entry.serial) {
                return Verdict::Invalid;
            }
            if last.is_none() && position < self.from {
                unknown.push(*tag);
            }
        }
        if !unknown.is_empty() {
            return Verdict::Unknown(unknown);
        }
        entry.advance(self.stamp.position);
        Verdict::Valid
    }

    /// Whether the entry's fill began after every invalidation that was known at `moment`.
    pub fn began_since(&self, entry: &Entry, moment: Moment) -> bool {
        let stamp = entry.stamp();
        let in_log = if stamp.epoch == moment.stamp.epoch {
            stamp.position >= moment.stamp.position
        } else {
            // The epoch changed since. No invalidation in a new epoch returns within a window of
            // its start, so none did while the old one was trusted.
            stamp.epoch == self.stamp.epoch
                && ![stamp.epoch, moment.stamp.epoch].contains(&Epoch::NONE)
        };
        in_log && (!moment.ahead_of_log || entry.serial >= moment.serial)
    }

    /// `records` are all of those up to `head`, or `None` to skip there.
    pub fn apply(
        &mut self,
        head: Stamp,
        horizon: Position,
        records: Option<&[(Record, Position)]>,
    ) {
        if head.epoch != self.stamp.epoch {
            self.retired = self.stamp.epoch;
        }
        if records.is_none() {
            self.young.clear();
            self.old.clear();
            (self.from, self.young_from) = (head.position, head.position);
            self.latest = head.position;
        }
        for &(record, position) in records.unwrap_or_default() {
            if let Record::Invalidated(tag) = record {
                (self.stamp.position, self.latest) = (position, position);
                self.insert(tag, position);
            }
        }
        (self.stamp, self.horizon) = (head, horizon);
    }

    /// Goes back to how it was before the first sync, so that no entry is judged by what is left.
    /// What was filled at that time stays invalid.
    pub fn forget_log(&mut self) {
        self.forgotten += 1;
        self.stamp = Stamp {
            epoch: Epoch::NONE,
            position: self.forgotten,
        };
        self.apply(self.stamp, self.forgotten, None);
    }

    /// Keeps the store's answers to a question that was sent at `asked`.
    pub fn learn(&mut self, asked: Stamp, answers: impl Iterator<Item = (Tag, Position)>) {
        for (tag, position) in answers {
            // Otherwise a later record of the tag may have come and gone in the meantime.
            if asked.epoch == self.stamp.epoch && asked.position >= self.from {
                self.insert(tag, position);
            }
        }
    }

    /// Takes an own invalidation into effect, and gives its serial.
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

    /// The position from which it knows every invalidation, and the tags that had none since.
    pub fn unknown(&self, tags: &[Tag]) -> (Position, Vec<Tag>) {
        let unknown = tags.iter().filter(|tag| self.last(tag).is_none());
        (self.from, unknown.copied().collect())
    }

    /// For each of `tags`, and for `clear`, a position after which the log does not have it.
    pub fn positions(&self, tags: &[Tag]) -> impl Iterator<Item = Position> {
        let positions = tags.iter().map(|tag| self.last(tag).unwrap_or(self.from));
        positions.chain([self.horizon])
    }

    /// Whether an own invalidation that is not in the mirror yet covers any of `tags`.
    pub fn has_own(&self, tags: &[Tag]) -> bool {
        self.own_clear > 0 || tags.iter().any(|tag| self.own_serial(tag).is_some())
    }

    fn last(&self, tag: &Tag) -> Option<Position> {
        match *tag {
            ANY_TAG => Some(self.latest),
            _ => self.young.get(tag).or_else(|| self.old.get(tag)).copied(),
        }
    }

    fn own_serial(&self, tag: &Tag) -> Option<u64> {
        match *tag {
            ANY_TAG => (!self.own.is_empty()).then_some(self.serial),
            _ => self.own.get(tag).copied(),
        }
    }

    fn insert(&mut self, tag: Tag, position: Position) {
        let latest = self.last(&tag).map_or(position, |last| last.max(position));
        self.young.insert(tag, latest);
        if self.young.len() >= GENERATION {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.from = mem::replace(&mut self.young_from, self.stamp.position);
        }
    }
}

#[cfg(test)]
mod tests;
