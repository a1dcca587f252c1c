//! What the requests of a flight know in common: who leads, and what has come of it so far.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::task::JoinHandle;

use super::Lease;
use crate::{
    engine::{
        admit::Queued,
        clock::Time,
        entry::Entry,
        fill::decide::{Ending, Waiters},
        hit::Source,
        lookup::Lookup,
        task,
    },
    observe::{Count, Timed},
};

/// A leader that is not filling has to be polled this often, or the next waiter takes over. A
/// buffered stream whose consumer is busy, or an idle runtime, would otherwise hold up the key.
const GRACE: Duration = Duration::from_millis(500);

pub(super) fn grace(lookup: &Lookup) -> Duration {
    GRACE.min(lookup.fill_timeout())
}

#[derive(Default)]
pub(super) struct State {
    /// How many requests have joined. Each is known by its number.
    pub joined: u64,
    /// The waiters that have a caller and could fill, but for any that was found not to be polled.
    pub callers: BTreeSet<u64>,
    pub leader: Option<Leader>,
    /// The callers' place in the queue for a permit, which outlasts any one of them.
    pub queued: Option<Queued>,
    /// The last entry that was read or filled. Without a local tier, this is how a newcomer gets
    /// the stale value during its refresh.
    pub known: Option<(Arc<Entry>, Source)>,
    /// The latest verdict, after the count of all so far. It is for those who waited when it came.
    pub verdict: (u64, Option<Verdict>),
    /// How many fills have failed, here or in a process that the leader waited for.
    pub failures: u64,
    /// Whether the last fill in this process failed.
    pub is_failing: bool,
    pub rings: Rings,
    /// The release of the last fill's lease, which the next leader should not overtake.
    pub releasing: Option<JoinHandle<()>>,
    /// How many fills have timed out and still run, each for its own caller.
    pub overdue: usize,
}

/// How often the end of the key's lease was announced.
#[derive(Clone, Copy, Default)]
pub(super) struct Rings {
    /// These include the times when an announcement may have been lost.
    pub all: u64,
    /// The count at the last announcement, and whether that said that the origin had failed.
    pub last_release: (u64, bool),
}

pub(super) struct Leader {
    pub number: u64,
    /// When it stops being the leader, whatever it is doing.
    pub due: Time,
    pub phase: Phase,
}

pub(super) enum Phase {
    Awaits(Awaited),
    Filling(Fill),
    Storing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    /// A read of the store, or another process's fill.
    Store,
    /// The turn of the flight's place in the queue.
    Turn,
    /// A permit for itself, as a refresh or a nested fill.
    OwnPermit,
}

pub(super) struct Fill {
    pub lookup: Arc<Lookup>,
    pub began: Time,
    pub lease: Option<Lease>,
}

#[derive(Clone)]
pub(super) enum Verdict {
    /// A fill has ended. It has the fill's result, if that is for the waiters but was not stored.
    Filled(Waiters, Option<Arc<Entry>>),
    /// A request that cannot fill has found no entry.
    NoEntry,
    /// No permit came in time.
    Shed,
}

impl State {
    pub fn is_led_by(&self, number: u64) -> bool {
        self.leader.as_ref().is_some_and(|it| it.number == number)
    }

    pub fn phase(&self) -> Option<&Phase> {
        Some(&self.leader.as_ref()?.phase)
    }

    pub fn is_filling(&self) -> bool {
        matches!(self.phase(), Some(Phase::Filling(_) | Phase::Storing))
    }

    /// Whether this request leads, and its call to the origin has not ended.
    pub fn awaits_origin(&self, number: u64) -> bool {
        self.is_led_by(number) && matches!(self.phase(), Some(Phase::Filling(_)))
    }

    /// Whether the callers' place in the queue has had its turn.
    pub fn is_called(&self) -> bool {
        self.queued.as_ref().is_some_and(Queued::has_had_its_turn)
    }

    pub fn announce(&mut self, verdict: Verdict) {
        self.verdict = (self.verdict.0 + 1, Some(verdict));
    }

    /// Tells the gate how many callers wait, and leaves its queue if none does.
    pub fn count_callers(&mut self) {
        match (self.callers.len(), &self.queued) {
            (0, _) => self.queued = None,
            (callers, queued) => queued.iter().for_each(|it| it.count_callers(callers)),
        }
    }

    /// Announces how a fill ended.
    pub fn conclude(&mut self, ending: Ending, waiters: Waiters, result: Option<Arc<Entry>>) {
        if ending != Ending::Abandoned {
            self.queued = None;
            self.is_failing = ending.is_failure();
            self.failures += u64::from(self.is_failing);
        }
        self.announce(Verdict::Filled(waiters, result));
    }

    /// Deposes the leader. Its fill, if it has one, counts as having ended so without a result.
    pub fn depose(&mut self, ending: Ending, now: Time) {
        let Some(leader) = self.leader.take() else {
            return;
        };
        self.callers.remove(&leader.number);
        let Phase::Filling(fill) = leader.phase else {
            return;
        };
        fill.record(ending, now);
        let Fill { lookup, lease, .. } = fill;
        self.releasing = lease.and_then(|it| task::spawn(it.release(ending.is_failure())));
        self.conclude(ending, Waiters::Stay, None);
        if ending == Ending::Abandoned {
            self.appoint_newest(now + grace(&lookup));
        }
    }

    /// Makes the caller with the most time left the leader. Some loads end with their caller, and
    /// one who has waited for long is the likeliest to leave.
    pub fn appoint_newest(&mut self, due: Time) {
        let phase = Phase::Awaits(Awaited::Store);
        self.leader = (self.callers.last()).map(|&number| Leader { number, due, phase });
    }
}

impl Fill {
    /// Records how the fill ended, for the stats and for the fills after it.
    pub fn record(&self, ending: Ending, now: Time) {
        let lookup @ Lookup { engine, meter, .. } = &*self.lookup;
        if ending == Ending::Abandoned {
            return;
        }
        meter.time(Timed::Fill, now.since(self.began));
        if ending.is_failure() {
            meter.count(Count::FailedFills);
        }
        match ending.is_inconclusive() {
            true => engine.inconclusive.lock().insert(lookup.hash, now),
            false => _ = engine.inconclusive.lock().remove(&lookup.hash),
        }
    }
}
