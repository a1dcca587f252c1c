//! What a store does with the invalidation log.
//!
//! The log's *head* is its latest position. An entry's *stamp* is where the log stood when its fill
//! began, and a stamp before the *horizon* is invalid. A *mirror* is a process's copy of the recent
//! log. The *register* lists the live processes, with the position that each has applied.

use std::time::Duration;

use super::{Fingerprint, GuardId, Reply, Token};

/// Keeps the log and its register.
pub(crate) trait LogStore: Send + Sync + 'static {
    /// Registers a process that has applied the log up to its view's `seen` for one more window,
    /// and gives it the page that starts `after` that position. `None` skips to the head.
    fn sync(&self, view: View, process: Token, after: Option<Position>) -> Reply<'_, Page>;

    /// Records that a registered process has applied the log up to its view's `seen`. Unlike a
    /// sync, this gives it no new window.
    fn acknowledge(&self, view: View, process: Token) -> Reply<'_, ()>;

    /// Takes a process off the register.
    fn leave(&self, view: View, process: Token) -> Reply<'_, ()>;

    /// Adds records to the log, raises the horizon to its head if `clear`, and reports how far the
    /// fleet has got. With nothing to add, it only reports.
    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended>;

    /// For each tag, a position after which it was not invalidated.
    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)>;

    /// Whether rings are known to arrive at present.
    fn hears_rings(&self) -> bool {
        true
    }

    /// How long to wait before asking again: `longest` if a ring would end the wait, or else a
    /// quarter of the time `waited` so far.
    fn pause(&self, waited: Duration, longest: Duration) -> Duration {
        let polls = (waited / 4).clamp(Duration::from_millis(10), Duration::from_millis(250));
        if self.hears_rings() {
            longest
        } else {
            longest.min(polls)
        }
    }
}

/// The most records in one page: about a millisecond of Redis's time.
pub(crate) const PAGE: usize = 1000;

/// The most records that are announced together with their append. Every process gets a copy, so
/// a longer append is fetched by syncs instead.
pub(crate) const ANNOUNCED: usize = 128;

/// A place in the log: at least the microseconds from the epoch's start to the record, so that no
/// position comes twice even when the log is rolled back.
pub(crate) type Position = u64;

/// Identifies a log from its creation until it is lost, as in a flush. The next log has a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Epoch(pub u64);

impl Epoch {
    /// The epoch of a process that has never synced.
    pub const NONE: Self = Self(0);
}

/// A position, and the log that it belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Stamp {
    pub epoch: Epoch,
    pub position: Position,
}

impl Stamp {
    /// Whether this is at or past `other`, in the same log.
    pub fn covers(self, other: Self) -> bool {
        self.epoch == other.epoch && self.position >= other.position
    }
}

/// The hash of a tag, a path or a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Tag(pub [u8; 16]);

impl Tag {
    /// Stands for every entry. The log gets no record of it, but has its horizon raised.
    pub const ALL: Self = Self([0; 16]);
}

/// The log keeps each distinct record once, at its latest position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Record {
    Invalidated(Tag),
    Added(GuardId, Fingerprint),
    /// Marks the start of a guard's rebuild, so that each rebuild has a distinct position.
    RebuildBegan(GuardId),
    /// Copies of the guard have to be loaded again: it has a new bitmap, or additions that the log
    /// no longer lists.
    Rebuilt(GuardId),
}

/// What a caller knows of the log. A log that contradicts it was rolled back, and starts anew.
#[derive(Debug, Clone, Copy)]
pub(crate) struct View {
    pub seen: Stamp,
    /// The epoch that the caller saw end last.
    pub retired: Epoch,
    /// The id for the new epoch, if this call has to start one.
    pub next: Epoch,
}

/// The reply to a sync.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Page {
    pub head: Stamp,
    /// An entry stamped before this is invalid, because the log was trimmed or cleared.
    pub horizon: Position,
    /// Half of the log's capacity has been used since this position; zero before that.
    pub midpoint: Position,
    /// How long ago the epoch began.
    pub age: Duration,
    /// `None` if the log cannot continue from where the process is: it skips to the head.
    pub records: Option<Vec<(Record, Position)>>,
    /// Where the next page starts, unless this one reaches the head.
    pub more: Option<Position>,
}

/// One append, as it is announced to every process. One that has applied the log up to exactly
/// `after` can apply this without asking the store. The other fields are as in a [`Page`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Announcement {
    /// The head before the append.
    pub after: Position,
    pub head: Stamp,
    pub horizon: Position,
    pub midpoint: Position,
    pub records: Vec<(Record, Position)>,
}

/// The reply to an append.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Appended {
    pub head: Stamp,
    /// The position that every process within its window has applied. `None` while the register may
    /// be missing such a process.
    pub reached: Option<Position>,
    /// The time until the slowest process's window runs out, which moves `reached` without a ring.
    pub moves_in: Duration,
    /// The time until every window that began before this call has run out.
    pub final_in: Duration,
}

impl Appended {
    pub fn reached_stamp(&self) -> Option<Stamp> {
        let epoch = self.head.epoch;
        self.reached.map(|position| Stamp { epoch, position })
    }
}
