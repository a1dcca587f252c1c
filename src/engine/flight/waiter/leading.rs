//! What a waiter does as the leader: it reads the store, gets the lease and a permit, and fills.

use std::ops::ControlFlow::{self, Break, Continue};

use futures_util::FutureExt;

use super::{Mode, Waiter};
use crate::{
    engine::{
        admit::Queued,
        clock::Time,
        flight::{
            Lead, Lease, Turn,
            state::{Awaited, Fill, Leader, Phase, State, Verdict, grace},
            step::{Reading, Step, await_turn},
        },
        task::{self, Uncancelled},
    },
    observe::Shed,
    store::{Claim, Epoch, Name},
};

/// The request's turn; or else the end of its step, if that took no wait.
type Next = ControlFlow<Turn, Option<Step>>;

impl Waiter<'_> {
    /// Takes the lead, or shows that it is still being polled. Gives when to do that again.
    pub(super) fn lead(&self, state: &mut State, now: Time) -> Time {
        let awaited = self.task.as_ref().map_or(Awaited::Store, |it| it.0);
        let grace = grace(&self.request.lookup);
        // Another request may get a permit sooner.
        let was_known = matches!(state.phase(), Some(Phase::Awaits(Awaited::OwnPermit)));
        if awaited == Awaited::OwnPermit && !was_known {
            self.flight.changed.notify_waiters();
        }
        state.leader = Some(Leader {
            number: self.number,
            due: now + grace,
            phase: Phase::Awaits(awaited),
        });
        now + grace / 2
    }

    fn start(&mut self, step: impl Future<Output = Step> + Send + 'static) -> Next {
        self.task = Some((Awaited::Store, step.boxed()));
        Continue(None)
    }

    /// Begins a step, if it is this request's turn to.
    pub(super) fn begin(&mut self, state: &mut State, now: Time) -> Next {
        let is_nested = || self.request.lender().is_some();
        let needs_no_permit =
            state.is_called() || self.permit.is_some() || self.mode != Mode::Single;
        match state.phase() {
            _ if state.leader.is_none() || state.is_led_by(self.number) => {}
            Some(Phase::Awaits(Awaited::Turn | Awaited::OwnPermit)) if needs_no_permit => {}
            // This request may get a permit sooner than the leader, which may even be waiting for
            // the very permit that this request can borrow.
            Some(&Phase::Awaits(awaited))
                if self.request.lookup.role.fills()
                    && (awaited == Awaited::OwnPermit
                        || (awaited == Awaited::Turn && is_nested())) =>
            {
                return Continue(self.gets_permit(state, now).then_some(Step::Done));
            }
            _ if self.mode == Mode::AtOnce => return Break(Turn::Busy),
            _ => {
                self.permit = None;
                return Continue(None);
            }
        }
        if state.queued.is_some() && self.is_caller() && !needs_no_permit && !is_nested() {
            self.await_turn(state, now);
            return Continue(None);
        }
        self.lead(state, now);
        self.read(state)
    }

    fn read(&mut self, state: &mut State) -> Next {
        if let Some(entry) = self.judge.unexamined() {
            let lookup = self.request.lookup.clone();
            // A copy that is behind the horizon does not rule out the store's, which another
            // process may have restamped.
            if !lookup.engine.mirror.has_outrun(&entry) {
                self.rejected.get_or_insert(entry.name());
            }
            return self.start(async move {
                lookup.engine.log.examine(&entry, &lookup.policy).await;
                Step::Done
            });
        }
        let Some(reading) = self.reading() else {
            return Continue(Some(Step::Vacant(None, None)));
        };
        // The store may grant the lease after this request has left, and it has to be given back.
        let step = reading.or_lease(state.rings, state.releasing.take());
        self.start(Uncancelled::new(step))
    }

    /// `None` if the store has nothing to tell. A process that has never synced can neither judge
    /// entries nor stamp its own.
    fn reading(&self) -> Option<Reading> {
        let engine = &self.request.lookup.engine;
        let is_of_use = !engine.store.is_private() && engine.mirror.stamp().epoch != Epoch::NONE;
        is_of_use.then(|| Reading {
            flight: self.flight.clone(),
            lookup: self.request.lookup.clone(),
            // A batch has just found the key empty, which spares the store a guess.
            rejected: (self.rejected).or((self.mode == Mode::AtOnce).then_some(Name::NONE)),
            source: self.patience.source(),
        })
    }

    pub(super) fn act_on(&mut self, step: Step, state: &mut State, now: Time) -> Next {
        let lookup = &*self.request.lookup;
        let without_lease = |rejected: Option<Name>| {
            Step::Vacant(Some(Claim::Replaces(rejected.unwrap_or(Name::NONE))), None)
        };
        Continue(Some(match step {
            Step::Done => return self.begin(state, now),
            Step::Found(name) => {
                self.rejected = Some(name);
                // It may do for another request.
                self.flight.changed.notify_waiters();
                match self.patience.reads_on() {
                    true => Step::Done,
                    false => without_lease(self.rejected),
                }
            }
            Step::Held(..) if self.mode == Mode::AtOnce => return Break(Turn::Busy),
            Step::Held(holder, left, heard) => {
                let limit = 2 * lookup.fill_timeout();
                match self.patience.wait_for(holder, now, limit) {
                    Some(limit) => {
                        (self.permit, state.queued) = (None, None);
                        let waited = self.patience.waited(now);
                        let pause = lookup.engine.store.pause(waited, left.min(limit));
                        return self.start(self.flight.clone().await_holder(heard, pause));
                    }
                    None => without_lease(self.rejected),
                }
            }
            Step::Released { failed } => {
                self.patience.released(failed);
                if failed {
                    state.failures += 1;
                    self.flight.changed.notify_waiters();
                }
                Step::Done
            }
            Step::Vacant(..) if !lookup.role.fills() => {
                state.announce(Verdict::NoEntry);
                Step::Done
            }
            Step::Vacant(claim, lease) => return self.fill(claim, lease, state, now),
            Step::Called => {
                if state.is_led_by(self.number) {
                    state.appoint_newest(now + grace(lookup));
                    self.flight.changed.notify_waiters();
                }
                Step::Done
            }
            Step::Admitted(permit) => {
                self.permit = Some(permit);
                Step::Done
            }
            Step::Shed => {
                if state.is_led_by(self.number) && self.is_caller() {
                    state.queued = None;
                    state.announce(Verdict::Shed);
                }
                return Break(self.judge.stale().unwrap_or(Turn::Shed(Shed::Cap)));
            }
        }))
    }

    /// Begins the fill, or else gives the lease back and queues.
    fn fill(
        &mut self,
        claim: Option<Claim>,
        lease: Option<Lease>,
        state: &mut State,
        now: Time,
    ) -> Next {
        let called = state.queued.take_if(|it| it.has_had_its_turn());
        self.permit = (self.permit.take()).or_else(|| called?.into_permit());
        if self.mode == Mode::Single && self.permit.is_none() && !self.gets_permit(state, now) {
            state.releasing = lease.and_then(|it| task::spawn(it.release(false)));
            return Continue(None);
        }
        let (lookup, number) = (self.request.lookup.clone(), self.number);
        let due = now + lookup.fill_timeout();
        if let Some(lease) = &lease {
            lease.renew_until(due);
        }
        let lead = Lead::new(self.flight.clone(), number, lookup.clone(), claim, due);
        let phase = Phase::Filling(Fill {
            lookup,
            began: now,
            lease,
        });
        // Any other leader's step is outdated now.
        let before = state.leader.replace(Leader { number, due, phase });
        if before.is_some_and(|it| it.number != number) {
            self.flight.changed.notify_waiters();
        }
        Break(Turn::Fill(lead, self.permit.take()))
    }

    /// Takes a permit if it can have one at once, and else begins to wait for one.
    fn gets_permit(&mut self, state: &mut State, now: Time) -> bool {
        match self.request.ask_for_permit() {
            Ok(permit) => self.permit = Some(permit),
            Err(queued) if queued.is_for_callers() => {
                state.queued.get_or_insert(queued);
                state.count_callers();
                self.await_turn(state, now);
            }
            Err(queued) => {
                let step = queued
                    .wait()
                    .map(|it| it.map_or(Step::Shed, Step::Admitted));
                self.task = Some((Awaited::OwnPermit, step.boxed()));
            }
        }
        self.permit.is_some()
    }

    /// Leads the flight while it is queued.
    fn await_turn(&mut self, state: &mut State, now: Time) {
        let step = |it: &Queued| await_turn(it.turn(), self.reading()).boxed();
        let turn = state.queued.as_ref().map(step);
        self.task = turn.map(|turn| (Awaited::Turn, turn));
        self.lead(state, now);
        self.flight.changed.notify_waiters();
    }
}
