//! The recent part of one epoch's log.

use std::mem;

use crate::{
    engine::{
        entry::inherited::ANY_TAG,
        random::{Map, hasher},
    },
    store::{Position, Record, Stamp, Tag},
};

/// An excerpt holds two generations of this many tags. Older entries are checked in the store.
pub(super) const GENERATION: usize = 50_000;

pub(super) struct Excerpt {
    /// All records up to here are applied.
    pub stamp: Stamp,
    pub horizon: Position,
    /// A tag in neither map was not invalidated after this position.
    pub from: Position,
    /// No tag at all was invalidated after this position.
    latest: Position,
    young: Map<Tag, Position>,
    old: Map<Tag, Position>,
    /// The log's position when `young` was last emptied.
    young_from: Position,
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

impl Excerpt {
    /// An empty excerpt, which knows nothing of what came before `head`.
    pub fn starting_at(head: Stamp, seed: u64) -> Self {
        Self {
            stamp: head,
            horizon: 0,
            from: head.position,
            latest: head.position,
            young: Map::with_hasher(hasher(seed)),
            old: Map::with_hasher(hasher(seed)),
            young_from: head.position,
        }
    }

    /// Judges an entry with these `tags` that was last known to be valid at `position`.
    pub fn judge(&self, position: Position, tags: &[Tag]) -> Verdict {
        if position < self.horizon {
            return Verdict::Invalid;
        }
        let mut unknown = Vec::new();
        for tag in tags {
            match self.last(tag) {
                Some(last) if last > position => return Verdict::Invalid,
                None if position < self.from => unknown.push(*tag),
                _ => {}
            }
        }
        if unknown.is_empty() {
            Verdict::Valid
        } else {
            Verdict::Unknown(unknown)
        }
    }

    /// Advances to `head`. `records` must be all the records since the present stamp.
    pub fn extend(&mut self, head: Stamp, records: &[(Record, Position)]) {
        for &(record, position) in records {
            if let Record::Invalidated(tag) = record {
                (self.stamp.position, self.latest) = (position, position);
                self.insert(tag, position);
            }
        }
        self.stamp = head;
    }

    /// Invalidates `tags` for every entry of this epoch, whatever its stamp. For a lost log.
    pub fn condemn(&mut self, tags: impl Iterator<Item = Tag>) {
        for tag in tags {
            self.young.insert(tag, Position::MAX);
            self.latest = Position::MAX;
        }
    }

    pub fn last(&self, tag: &Tag) -> Option<Position> {
        match *tag {
            ANY_TAG => Some(self.latest),
            _ => self.young.get(tag).or_else(|| self.old.get(tag)).copied(),
        }
    }

    pub fn insert(&mut self, tag: Tag, position: Position) {
        let latest = self.last(&tag).map_or(position, |last| last.max(position));
        self.young.insert(tag, latest);
        if self.young.len() >= GENERATION {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.from = mem::replace(&mut self.young_from, self.stamp.position);
        }
    }
}
