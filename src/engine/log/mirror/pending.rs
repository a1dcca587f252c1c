//! This process's own invalidations. They apply here at once, before the log has them, so they are
//! ordered by a count of their own, the *serial*.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    engine::{ANY_TAG, Time},
    store::{Record, Stamp, Tag},
};

/// How many tags a process keeps in an outage. More become one `clear`.
pub(super) const MAX_PENDING: usize = 10_000;
/// How many batches' places in the log are remembered: 16 s of them, at a thousand a second.
const MAX_SENT: usize = 16_384;

#[derive(Default)]
pub(in crate::engine::log) struct Pending {
    /// The serial of the latest invalidation.
    pub serial: u64,
    /// The invalidations that the mirror has not read back from the log, and when each was made.
    tags: BTreeMap<Tag, (u64, Time)>,
    /// The latest batches that were sent: the last serial of each, and the log's head after it.
    sent: VecDeque<(u64, Stamp)>,
}

/// The invalidations up to `serial` that the log lacks.
pub(in crate::engine::log) struct Unsent {
    pub records: Vec<Record>,
    pub clear: bool,
    pub serial: u64,
}

impl Pending {
    /// Adds an invalidation, and gives its serial.
    pub fn add(&mut self, tags: &[Tag], now: Time) -> u64 {
        self.serial += 1;
        (self.tags).extend(tags.iter().map(|&tag| (tag, (self.serial, now))));
        self.serial
    }

    /// Replaces the tags by one `clear` if they are too many, and says whether it did.
    pub fn collapse(&mut self) -> bool {
        let overflows = self.tags.len() > MAX_PENDING;
        if overflows {
            self.tags.clear();
            self.add(&[Tag::ALL], Time::DAWN);
        }
        overflows
    }

    pub fn unsent(&self) -> Option<Unsent> {
        let (sent, _) = self.last_sent();
        let is_unsent = |tag| self.made(sent, tag).is_some();
        let unsent = self.tags().filter(|&tag| tag != Tag::ALL && is_unsent(tag));
        (self.serial > sent).then(|| Unsent {
            records: unsent.map(Record::Invalidated).collect(),
            clear: is_unsent(Tag::ALL),
            serial: self.serial,
        })
    }

    /// The last serial that is in the log, and the log's head after it.
    pub fn last_sent(&self) -> (u64, Stamp) {
        self.sent.back().copied().unwrap_or_default()
    }

    pub fn note_sent(&mut self, serial: u64, head: Stamp) {
        if !head.covers(self.last_sent().1) {
            self.sent.clear();
        } else if self.sent.len() == MAX_SENT {
            self.sent.pop_front();
        }
        self.sent.push_back((serial, head));
    }

    /// The last serial that is known to be in the log at `stamp`. A fill with that stamp began after
    /// it, whichever process ran the fill.
    pub fn serial_at(&self, stamp: Stamp) -> u64 {
        let covered = self.sent.partition_point(|&(_, head)| stamp.covers(head));
        covered.checked_sub(1).map_or(0, |last| self.sent[last].0)
    }

    /// Forgets the invalidations up to `serial`, which the mirror has from the log by now.
    pub fn confirm(&mut self, serial: u64) {
        self.tags.retain(|_, (pending, _)| *pending > serial);
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        self.tags.keys().copied()
    }

    /// Whether an invalidation after `serial` ends an entry with these tags.
    pub fn ends(&self, serial: u64, tags: &[Tag]) -> bool {
        (tags.iter().chain([&Tag::ALL])).any(|&tag| self.made(serial, tag).is_some())
    }

    /// When a soft invalidation after `serial` made an entry with these tags expire.
    pub fn expires(&self, serial: u64, tags: &[Tag]) -> Option<Time> {
        let times = tags.iter().filter_map(|tag| self.made(serial, tag.soft()));
        times.min()
    }

    /// Whether an invalidation of either kind after `serial` reaches an entry with these tags.
    pub fn reaches(&self, serial: u64, tags: &[Tag]) -> bool {
        self.ends(serial, tags) || self.expires(serial, tags).is_some()
    }

    /// When `tag` was invalidated, if that was after `serial`.
    fn made(&self, serial: u64, tag: Tag) -> Option<Time> {
        let last = match tag {
            ANY_TAG => (!self.tags.is_empty()).then_some((self.serial, Time::DAWN)),
            _ => self.tags.get(&tag).copied(),
        };
        last.filter(|(last, _)| *last > serial).map(|(_, at)| at)
    }
}
