//! The recent part of one epoch's log.

use std::mem;

use foldhash::HashMap;

use crate::{
    engine::ANY_TAG,
    store::{Position, Record, Stamp, Tag},
};

/// An excerpt holds two generations of this many tags. Older entries are checked in the store.
pub(super) const GENERATION: usize = 50_000;

/// A soft invalidation has a tag of its own, so that it never takes a hard one's place in the log.
/// That is the usual tag with these bytes at its start.
const SOFT: &[u8] = b"soft";

impl Tag {
    pub fn soft(mut self) -> Self {
        self.0[..SOFT.len()].copy_from_slice(SOFT);
        self
    }
}

#[derive(Default)]
pub(super) struct Excerpt {
    /// All records up to here are applied.
    pub stamp: Stamp,
    pub horizon: Position,
    /// A tag in neither map was not invalidated after this position.
    pub from: Position,
    /// No tag at all was invalidated after this position.
    latest: Position,
    /// Nor softly after this one, which spares most checks the look-up of the soft tags.
    latest_soft: Position,
    young: HashMap<Tag, Position>,
    old: HashMap<Tag, Position>,
    /// The log's position when `young` was last emptied.
    young_from: Position,
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::engine::log) enum Verdict {
    Valid,
    /// Valid, but expired by a soft invalidation.
    Expired,
    Invalid,
    /// Either the entry or this process is behind; a sync tells which.
    OtherEpoch,
    /// The entry is older than the mirror, which knows nothing of these tags.
    Unknown(Vec<Tag>),
}

impl Excerpt {
    /// An empty excerpt, which knows nothing of what came before `head`.
    pub fn starting_at(head: Stamp) -> Self {
        Self {
            stamp: head,
            from: head.position,
            latest: head.position,
            latest_soft: head.position,
            young_from: head.position,
            ..Self::default()
        }
    }

    /// Judges an entry with these `tags` that was last known to be valid at `position`.
    pub fn judge(&self, position: Position, tags: &[Tag]) -> Verdict {
        let mut unknown = Vec::new();
        let mut is_later = |tag: Tag| {
            let last = self.last(&tag);
            if last.is_none() && position < self.from {
                unknown.push(tag);
            }
            last > Some(position)
        };
        if position < self.horizon || tags.iter().any(|&tag| is_later(tag)) {
            return Verdict::Invalid;
        }
        let is_expired = position < self.latest_soft && tags.iter().any(|tag| is_later(tag.soft()));
        match (unknown.is_empty(), is_expired) {
            (false, _) => Verdict::Unknown(unknown),
            (true, true) => Verdict::Expired,
            (true, false) => Verdict::Valid,
        }
    }

    /// Advances to `head`. `records` must be all the records since the present stamp.
    pub fn extend(&mut self, head: Stamp, records: &[(Record, Position)]) {
        for &(record, position) in records {
            if let Record::Invalidated(tag) = record {
                (self.stamp.position, self.latest) = (position, position);
                if tag.0.starts_with(SOFT) {
                    self.latest_soft = position;
                }
                self.insert(tag, position);
            }
        }
        self.stamp = head;
    }

    /// Invalidates `tags` for every entry of this epoch, whatever its stamp. For a lost log.
    pub fn condemn(&mut self, tags: impl Iterator<Item = Tag>) {
        for tag in tags {
            self.young.insert(tag, Position::MAX);
            (self.latest, self.latest_soft) = (Position::MAX, Position::MAX);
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
