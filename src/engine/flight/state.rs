//! What the requests of a flight know in common: who leads, and what has come of it so far.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::task::JoinHandle;

use super::Lease;
use crate::{
    engine::{
        admit::{CallId, Gate, Permit},
        clock::Time,
        entry::Entry,
        fill::decide::{Before, Ending, Waiters, decide},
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
    /// The waiters that have a caller, and could fill.
    pub callers: BTreeSet<u64>,
    pub leader: Option<Leader>,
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
    /// It has yet to notice that it leads. It may have been left a permit.
    Appointed(Option<Arc<Permit>>),
    /// It reads the store, or waits for another process's fill.
    Reading,
    /// It waits for a permit. The id is there if it does so for all callers, and is shed with them.
    Queued(Option<CallId>),
    Filling(Fill),
    Storing,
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

    pub fn is_queued_for_all(&self) -> bool {
        matches!(self.phase(), Some(Phase::Queued(Some(_))))
    }

    /// The permit that was left to the request with this number.
    pub fn take_permit(&mut self, number: u64) -> Option<Arc<Permit>> {
        match &mut self.leader.as_mut().filter(|it| it.number == number)?.phase {
            Phase::Appointed(permit) => permit.take(),
            _ => None,
        }
    }

    /// Whether this request leads, and its call to the origin has not ended.
    pub fn awaits_origin(&self, number: u64) -> bool {
        self.is_led_by(number) && matches!(self.phase(), Some(Phase::Filling(_)))
    }

    pub fn announce(&mut self, verdict: Verdict) {
        self.verdict = (self.verdict.0 + 1, Some(verdict));
    }

    /// Tells the gate how many callers wait, if the leader is queued for them.
    pub fn count_callers(&self, gate: &Gate) {
        if let Some(&Phase::Queued(Some(id))) = self.phase() {
            gate.count_callers(id, self.callers.len());
        }
    }

    /// Announces how a fill ended.
    pub fn conclude(&mut self, ending: Ending, waiters: Waiters, result: Option<Arc<Entry>>) {
        if ending != Ending::Abandoned {
            self.is_failing = ending.is_failure();
            self.failures += u64::from(self.is_failing);
        }
        self.announce(Verdict::Filled(waiters, result));
    }

    /// Deposes the leader. Its fill, if it has one, counts as having ended so without a result.
    pub fn depose(&mut self, ending: Ending, now: Time) {
        let Some(Phase::Filling(fill)) = self.leader.take().map(|it| it.phase) else {
            return;
        };
        fill.record(ending, now);
        let Fill { lookup, lease, .. } = fill;
        self.releasing = lease.and_then(|it| task::spawn(it.release(ending.is_failure())));
        self.conclude(ending, decide(ending, Before::default()).1, None);
        if ending == Ending::Abandoned {
            self.appoint_newest(None, now + grace(&lookup));
        }
    }

    /// Makes the caller with the most time left the leader. Some loads end with their caller, and
    /// one who has waited for long is the likeliest to leave.
    pub fn appoint_newest(&mut self, permit: Option<Arc<Permit>>, due: Time) {
        let phase = Phase::Appointed(permit);
        self.leader = (self.callers.last()).map(|&number| Leader { number, due, phase });
    }
}

impl Fill {
    /// Records how the fill ended, for the stats and for the fills after it.
    pub fn record(&self, ending: Ending, now: Time) {
        let Lookup {
            engine,
            meter,
            hash,
            ..
        } = &*self.lookup;
        if ending == Ending::Abandoned {
            return;
        }
        meter.time(Timed::Fill, now.since(self.began));
        if ending.is_failure() {
            meter.count(Count::FailedFills);
        }
        match ending.is_inconclusive() {
            true => engine.inconclusive.lock().insert(*hash, now),
            false => _ = engine.inconclusive.lock().remove(hash),
        }
    }
}
