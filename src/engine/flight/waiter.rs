//! One request's wait in a flight. It [judges](super::judge) what the flight knows, and leads if
//! nobody else does.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    pin::pin,
    sync::Arc,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::time::sleep;

use super::{
    Flight, Lead, Lease,
    judge::{Judge, Turn},
    patience::Patience,
    state::{Awaited, Fill, Leader, Phase, State, Verdict, grace},
    step::{Reading, Step},
};
use crate::{
    engine::{
        admit::Permit,
        clock::Time,
        entry::{Entry, key::Selector},
        fill::decide::Ending,
        hit::Source,
        lookup::{Request, Role},
        task::{self, Uncancelled},
    },
    observe::Shed,
    store::{Claim, Epoch, Name},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "serde"), expect(dead_code))]
pub(crate) enum Mode {
    /// A lone request. It waits for any running fill, and gets a permit before it leads one.
    Single,
    /// One of a batch, which finds one permit for all its fills.
    InBatch,
    /// The same, but it does not wait for another request's fill.
    AtOnce,
}

pub(in crate::engine) struct Waiter<'a> {
    flight: Arc<Flight>,
    number: u64,
    request: &'a Request,
    mode: Mode,
    judge: Judge<'a>,
    /// The step that is under way.
    task: Option<(Awaited, BoxFuture<'static, Step>)>,
    /// A permit of its own, kept while it reads the store again.
    permit: Option<Arc<Permit>>,
    /// The stored value that it has no use for.
    rejected: Option<Name>,
    patience: Patience,
}

/// The request's turn; or else the end of its step, if that took no wait.
type Next = ControlFlow<Turn, Option<Step>>;

impl<'a> Waiter<'a> {
    /// `seen` is the expired entry that the request has in hand, if any.
    pub fn join(
        request: &'a Request,
        selector: &'a dyn Selector,
        mode: Mode,
        seen: Option<Arc<Entry>>,
    ) -> Self {
        let lookup = &*request.lookup;
        let flight = lookup.engine.flights.join(lookup.hash);
        let mut state = flight.state.lock();
        let number = state.joined;
        state.joined += 1;
        if state.known.is_none() {
            state.known = seen.map(|entry| (entry, Source::Shared));
        }
        let judge = Judge::new(request, selector, &state);
        drop(state);
        Self {
            flight,
            number,
            request,
            mode,
            judge,
            task: None,
            permit: None,
            rejected: None,
            patience: Patience::default(),
        }
    }

    /// Also gives the newest entry that the request has seen and could not take.
    pub async fn wait(mut self) -> (Turn, Option<Arc<Entry>>) {
        let (flight, clock) = (self.flight.clone(), self.request.lookup.engine.clock);
        let mut ended = None;
        loop {
            let changed = pin!(flight.changed.notified());
            let until = match self.advance(&mut flight.state.lock(), ended.take()) {
                Break(turn) => return (turn, self.judge.earlier.take()),
                Continue(until) => until,
            };
            let step = OptionFuture::from(self.task.as_mut().map(|it| &mut it.1));
            tokio::select! {
                biased;
                Some(step) = step => (ended, self.task) = (Some(step), None),
                () = changed => {}
                () = async { sleep(until.since(clock.now())).await } => {}
            }
        }
    }

    fn is_caller(&self) -> bool {
        matches!(self.request.lookup.role, Role::Read | Role::Rebuild)
    }

    /// Does all that takes no wait. Gives the request's turn, or else when to look again.
    fn advance(&mut self, state: &mut State, mut ended: Option<Step>) -> ControlFlow<Turn, Time> {
        let now = self.request.lookup.engine.clock.now();
        if self.is_caller() && state.callers.insert(self.number) {
            state.count_callers();
        }
        if !state.is_led_by(self.number) && state.leader.as_ref().is_some_and(|it| it.due <= now) {
            state.depose(Ending::Failure, now);
            self.flight.changed.notify_waiters();
        }
        // What it has learnt from the store is outdated if another request has filled since.
        if state.is_filling() || self.judge.has_news(state) {
            (self.task, self.permit, self.rejected, ended) = (None, None, None, None);
            self.patience = Patience::default();
        }
        loop {
            if let Some(turn) = self.judge.turn(state, self.mode, now) {
                return Break(turn);
            }
            ended = match ended {
                Some(step) => self.act_on(step, state, now)?,
                None if self.task.is_none() => self.begin(state, now)?,
                None => None,
            };
            if ended.is_none() {
                break;
            }
        }
        let until = match &state.leader {
            Some(other) if other.number != self.number => other.due,
            _ => self.lead(state, now),
        };
        Continue(self.judge.stale_at.map_or(until, |at| at.min(until)))
    }

    /// Takes the lead, or shows that it is still being polled. Gives when to do that again.
    fn lead(&self, state: &mut State, now: Time) -> Time {
        let awaited = self.task.as_ref().map_or(Awaited::Store, |it| it.0);
        let grace = grace(&self.request.lookup);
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
    fn begin(&mut self, state: &mut State, now: Time) -> Next {
        let is_nested = || self.request.lender().is_some();
        let is_called = (state.queued.as_ref()).is_some_and(|it| it.has_had_its_turn());
        let needs_no_permit = is_called || self.permit.is_some() || self.mode != Mode::Single;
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
        let lookup = self.request.lookup.clone();
        let engine = &*self.request.lookup.engine;
        if let Some(entry) = self.judge.unexamined() {
            // A copy that is behind the horizon does not rule out the store's, which another
            // process may have restamped.
            if !engine.mirror.has_outrun(&entry) {
                self.rejected.get_or_insert(entry.name());
            }
            return self.start(async move {
                lookup.engine.log.examine(&entry, &lookup.policy).await;
                Step::Done
            });
        }
        // A process that has never synced can neither judge entries nor stamp its own.
        if engine.store.is_private() || engine.mirror.stamp().epoch == Epoch::NONE {
            return Continue(Some(Step::Vacant(None, None)));
        }
        let reading = Reading {
            flight: self.flight.clone(),
            lookup,
            // A batch has just found the key empty, which spares the store a guess.
            rejected: (self.rejected).or((self.mode == Mode::AtOnce).then_some(Name::NONE)),
            source: self.patience.source(),
        };
        // The store may grant the lease after this request has left, and it has to be given back.
        self.start(Uncancelled::new(
            reading.or_lease(state.rings, state.releasing.take()),
        ))
    }

    fn act_on(&mut self, step: Step, state: &mut State, now: Time) -> Next {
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
                if state.is_led_by(self.number) {
                    self.flight.changed.notify_waiters();
                }
            }
        }
        self.permit.is_some()
    }

    /// Leads the flight while it is queued.
    fn await_turn(&mut self, state: &mut State, now: Time) {
        let step = |has_turn| if has_turn { Step::Called } else { Step::Shed };
        let turn = state.queued.as_ref().map(|it| it.turn().map(step).boxed());
        self.task = turn.map(|turn| (Awaited::Turn, turn));
        self.lead(state, now);
        self.flight.changed.notify_waiters();
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let (mut state, lookup) = (self.flight.state.lock(), &self.request.lookup);
        state.callers.remove(&self.number);
        state.count_callers();
        if state.is_led_by(self.number) && !state.is_filling() {
            state.appoint_newest(lookup.engine.clock.now() + grace(lookup));
            drop(state);
            self.flight.changed.notify_waiters();
        }
    }
}
