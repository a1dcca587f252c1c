//! What an operator may learn about a stored entry: everything but its contents.

use std::time::Duration;

use super::{ANY_TAG, Kind, entry::format};
use crate::{
    error::StoreError,
    store::{Epoch, KeyHash, PAGE, Position, Read, Stamp, Store, Tag, View},
};

pub(crate) enum Inspected {
    Missing,
    /// A value that is no entry of a known version. Readers take it for a miss.
    Unreadable {
        bytes: usize,
    },
    Entry(Description),
}

pub(crate) struct Description {
    pub kind: Kind,
    pub bytes: usize,
    pub age: Duration,
    pub fresh_for: Duration,
    pub kept_for: Duration,
    /// How long its fill took.
    pub cost: Duration,
    pub vary: Option<Box<str>>,
    pub tags: Box<[Tag]>,
    stamp: Stamp,
}

pub(crate) enum Validity {
    Valid,
    /// Valid, but made to expire by a soft invalidation at this position.
    Expired(Position),
    /// One of its tags was invalidated at this position.
    Invalidated(Position),
    /// The namespace was cleared after its fill began, or the log no longer reaches back to that.
    BeforeHorizon,
    LogLost,
}

/// Reads and describes the entry under `key`, without taking a lease.
pub(crate) async fn inspect(store: &dyn Store, key: KeyHash) -> Result<Inspected, StoreError> {
    let Read::Entry { bytes, left } = store.read(key, None, None).await? else {
        return Ok(Inspected::Missing);
    };
    let Some(((head, _), left)) = format::decode(key, &bytes).zip(left) else {
        return Ok(Inspected::Unreadable { bytes: bytes.len() });
    };
    let age = head.life.age(left);
    Ok(Inspected::Entry(Description {
        kind: head.kind,
        bytes: bytes.len(),
        age,
        fresh_for: head.life.fresh.saturating_sub(age),
        kept_for: left,
        cost: head.cost,
        vary: head.variant.map(|variant| variant.names),
        tags: head.tags,
        stamp: head.stamp,
    }))
}

impl Description {
    /// Whether an invalidation with these records would reach the entry.
    pub fn is_reached_by(&self, records: &[Tag]) -> bool {
        (self.tags.iter()).any(|tag| *tag == ANY_TAG || records.contains(tag))
    }

    /// How a newly started process would judge the entry, given the log's head and horizon.
    pub async fn validity(
        &self,
        store: &dyn Store,
        head: Stamp,
        horizon: Position,
    ) -> Result<Validity, StoreError> {
        if self.stamp.epoch != head.epoch {
            return Ok(Validity::LogLost);
        }
        if self.stamp.position < horizon {
            return Ok(Validity::BeforeHorizon);
        }
        let view = View {
            seen: head,
            retired: Epoch::NONE,
            next: Epoch(fastrand::u64(1..)),
        };
        // The last hard invalidation, and the last soft one.
        let is_any = self.tags.contains(&ANY_TAG);
        let mut last = [if is_any { head.position } else { 0 }, 0];
        for tags in self.tags.chunks(PAGE / 2) {
            let both = Vec::from_iter(tags.iter().flat_map(|&tag| [tag, tag.soft()]));
            let (epoch, positions) = store.ask(view, &both).await?;
            if epoch != head.epoch {
                return Ok(Validity::LogLost);
            }
            for (at, position) in positions.into_iter().enumerate() {
                last[at % 2] = position.max(last[at % 2]);
            }
        }
        Ok(match last {
            [hard, _] if hard > self.stamp.position => Validity::Invalidated(hard),
            [_, soft] if soft > self.stamp.position => Validity::Expired(soft),
            _ => Validity::Valid,
        })
    }
}
