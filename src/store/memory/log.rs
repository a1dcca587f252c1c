//! The log of invalidations, and the register of the processes that follow it, in memory.
//! `docs/architecture.md` explains both with an example.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    time::Duration,
};

use tokio::time::Instant;

use super::{MemoryStore, reply, sorted_set::SortedSet};
use crate::store::{
    ANNOUNCED, Announcement, Appended, Epoch, Fingerprint, GuardId, LogStore, PAGE, Page, Position,
    Record, Reply, Ring, Stamp, Tag, Token, View, bitmap::ADDITIONS_KEPT,
};

/// The most additions to guards that the log lists, as in `scripts/log.lua`.
const MAX_LISTED: usize = 10_000;

pub(crate) struct MemoryLog {
    window: Duration,
    capacity: usize,
    /// `None` before the first use, and once lost.
    pub current: Option<EpochState>,
    /// Whether there was an earlier epoch. If so, processes may serve by it for one more window,
    /// and invalidations in the new one have to wait for that.
    used: bool,
}

/// The state of one epoch, which is lost as a whole when the log is.
#[derive(Clone)]
pub(crate) struct EpochState {
    window: Duration,
    capacity: usize,
    began: Instant,
    /// Until then, a process of the previous epoch may be serving without being on the register.
    settled: Instant,
    head: Stamp,
    /// An entry that is stamped before this is invalid. Trimming and `clear` raise it.
    horizon: Position,
    /// The last record dropped for room. A process that is further behind skips to the head.
    trimmed: Position,
    records: SortedSet,
    /// A second list of the ids added to guards, since rebuilds need them for longer than the log
    /// lists them.
    additions: VecDeque<(Position, GuardId, Fingerprint)>,
    /// The position of the last addition that was dropped from that list.
    forgotten: Position,
    /// The position of the last addition that was taken out of the log.
    unlisted: Position,
    /// What each process has applied, and when its window runs out.
    pub register: HashMap<Token, (Position, Instant)>,
}

impl LogStore for MemoryStore {
    fn sync(&self, view: View, process: Token, after: Option<Position>) -> Reply<'_, Page> {
        self.step(view, |log| {
            let known = view.seen.epoch == log.head.epoch;
            let before = log.register.get(&process).map(|it| it.0);
            let applied = before.max(known.then_some(view.seen.position));
            let applied = applied.unwrap_or(log.head.position);
            (log.register).insert(process, (applied, Instant::now() + log.window));
            let after = after.filter(|&after| known && after >= log.trimmed);
            let records = after.map(|after| Vec::from_iter(log.records.after(after).take(PAGE)));
            let page = Page {
                head: log.head,
                horizon: log.horizon,
                midpoint: log.records.midpoint(log.capacity / 2),
                age: log.began.elapsed(),
                more: records.as_ref().and_then(|it| Some(it.get(PAGE - 1)?.1)),
                records,
            };
            let has_moved = before.is_some_and(|before| before < applied);
            (page, has_moved.then(|| log.reached()))
        })
    }

    fn acknowledge(&self, view @ View { seen, .. }: View, process: Token) -> Reply<'_, ()> {
        self.step(view, |log| match log.register.get_mut(&process) {
            Some((applied, _)) if seen.epoch == log.head.epoch && *applied < seen.position => {
                *applied = seen.position;
                ((), Some(log.reached()))
            }
            _ => ((), None),
        })
    }

    fn leave(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.step(view, |log| {
            log.register.remove(&process);
            ((), Some(log.reached()))
        })
    }

    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended> {
        self.step(view, |log| {
            let announcement = log.append(records.iter().copied());
            if clear {
                log.horizon = log.advance();
            }
            let announcement = (!clear && records.len() <= ANNOUNCED).then_some(announcement);
            let ring = (clear || !records.is_empty()).then_some(Ring::Appended(announcement));
            (log.progress(), ring)
        })
    }

    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)> {
        self.step(view, |log| {
            let last = |&tag| log.records.position(Record::Invalidated(tag)).unwrap_or(0);
            let positions = tags.iter().map(|tag| last(tag).max(log.horizon));
            ((log.head.epoch, positions.collect()), None)
        })
    }
}

impl MemoryStore {
    /// Runs `step` on the present epoch, and then publishes the message that it gives.
    fn step<T: Send + 'static>(
        &self,
        view: View,
        step: impl FnOnce(&mut EpochState) -> (T, Option<Ring>),
    ) -> Reply<'_, T> {
        let (answer, ring) = step(self.state.lock().log.open(view));
        ring.into_iter().for_each(|ring| self.ring(ring));
        reply(answer)
    }
}

impl MemoryLog {
    pub(super) fn new(window: Duration, capacity: usize) -> Self {
        Self {
            window,
            capacity,
            current: None,
            used: false,
        }
    }

    /// The current epoch. Starts a new one if there is none, or if the caller has seen more than
    /// this one holds, which means that it was rolled back.
    pub(super) fn open(&mut self, view: View) -> &mut EpochState {
        self.current.take_if(|current| {
            current.head.epoch == view.retired
                || (current.head.epoch == view.seen.epoch
                    && current.head.position < view.seen.position)
        });
        let now = Instant::now();
        let unsure = self.window * u32::from(mem::replace(&mut self.used, true));
        self.current.get_or_insert_with(|| EpochState {
            window: self.window,
            capacity: self.capacity,
            began: now,
            settled: now + unsure,
            head: Stamp {
                epoch: view.next,
                position: 0,
            },
            horizon: 0,
            trimmed: 0,
            records: SortedSet::default(),
            additions: VecDeque::new(),
            forgotten: 0,
            unlisted: 0,
            register: HashMap::new(),
        })
    }
}

impl EpochState {
    /// The message that tells how far the fleet has got.
    fn reached(&mut self) -> Ring {
        Ring::Reached(self.progress().reached_stamp())
    }

    pub(super) fn append(&mut self, records: impl IntoIterator<Item = Record>) -> Announcement {
        let (after, mut added) = (self.head.position, Vec::new());
        for record in records {
            let position = self.advance();
            self.records.insert(record, position);
            added.push((record, position));
        }
        while self.records.len() > self.capacity + self.listed()
            && let Some(position) = self.records.pop()
        {
            self.trimmed = position;
            self.horizon = self.horizon.max(position);
        }
        Announcement {
            after,
            head: self.head,
            horizon: self.horizon,
            midpoint: self.records.midpoint(self.capacity / 2),
            records: added,
        }
    }

    pub(super) fn add_ids(&mut self, guard: GuardId, ids: &[Fingerprint]) {
        for &id in ids {
            let position = self.advance();
            self.records.insert(Record::Added(guard, id), position);
            self.additions.push_back((position, guard, id));
        }
        // Additions must not push invalidations out of the log. So older ones are replaced by one
        // `Rebuilt`, which makes a process that missed them load the whole bitmap.
        let older = self.additions.len() - self.listed();
        let done = self.additions.partition_point(|it| it.0 <= self.unlisted);
        for &(position, guard, id) in self.additions.range(done.min(older)..older) {
            // It may be gone from this position already: trimmed, or added again later.
            if self.records.position(Record::Added(guard, id)) == Some(position) {
                self.records.remove(Record::Added(guard, id));
                self.records.insert(Record::Rebuilt(guard), position);
            }
            self.unlisted = position;
        }
        let excess = self.additions.len().saturating_sub(ADDITIONS_KEPT);
        if let Some((position, ..)) = self.additions.drain(..excess).next_back() {
            self.forgotten = position;
        }
    }

    /// How many of the latest additions the log lists, on top of its capacity.
    fn listed(&self) -> usize {
        let most = self.capacity.div_ceil(4).min(MAX_LISTED);
        self.additions.len().min(most)
    }

    /// How far the slowest live process has got, and how long an invalidation may have to wait.
    fn progress(&mut self) -> Appended {
        let now = Instant::now();
        self.register.retain(|_, &mut (_, until)| until > now);
        let slowest = self.register.values().min().copied();
        let (reached, moves) = match slowest {
            _ if now < self.settled => (None, self.settled),
            Some((position, until)) => (Some(position), until),
            None => (Some(self.head.position), now),
        };
        let ends = self.register.values().map(|&(_, until)| until);
        let last = ends.fold(self.settled, Instant::max);
        Appended {
            head: self.head,
            reached,
            moves_in: moves - now,
            final_in: last - now,
        }
    }

    /// The ids added to `guard` after that position, unless some may be gone.
    pub(super) fn additions(
        &self,
        guard: GuardId,
        epoch: Epoch,
        after: Position,
    ) -> Option<Vec<Fingerprint>> {
        let later = (self.additions.iter()).filter(|&&(at, owner, _)| owner == guard && at > after);
        (epoch == self.head.epoch && after >= self.forgotten)
            .then(|| later.map(|it| it.2).collect())
    }

    /// Takes the next position. Tying it to the clock keeps a rolled-back log from reusing one.
    fn advance(&mut self) -> Position {
        let micros = u64::try_from(self.began.elapsed().as_micros()).unwrap_or(0);
        self.head.position = micros.max(self.head.position + 1);
        self.head.position
    }
}
