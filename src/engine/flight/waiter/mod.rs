//! One request's wait in a flight. It [judges](super::judge) what the flight knows, and
//! [leads](leading) if nobody else does.

mod leading;

use std::{
    ops::ControlFlow::{self, Break, Continue},
    pin::pin,
    sync::Arc,
};

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::sleep;

use super::{
    Flight,
    judge::{Judge, Turn},
    patience::Patience,
    state::{Awaited, State, grace},
    step::Step,
};
use crate::{
    engine::{
        admit::{Permit, Queued},
        clock::Time,
        entry::{Entry, key::Selector},
        fill::decide::Ending,
        hit::Source,
        lookup::{Request, Role},
    },
    store::Name,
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
    has_had_its_turn: bool,
}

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
            has_had_its_turn: false,
        }
    }

    /// Also gives the newest entry that the request has seen and could not take.
    pub async fn wait(mut self) -> (Turn, Option<Arc<Entry>>) {
        let (flight, clock) = (self.flight.clone(), self.request.lookup.engine.clock);
        let mut ended = None;
        loop {
            let changed = pin!(flight.changed.notified());
            let until = match self.advance(&mut flight.state.lock(), ended.take()) {
                Break(turn) => {
                    self.has_had_its_turn = true;
                    return (turn, self.judge.earlier.take());
                }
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
        if state.is_led_by(self.number) && state.is_called() {
            self.task.take_if(|it| it.0 == Awaited::OwnPermit);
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
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let (mut state, lookup) = (self.flight.state.lock(), &self.request.lookup);
        if state.callers.remove(&self.number) && !self.has_had_its_turn {
            state.queued.iter().for_each(Queued::note_giving_up);
        }
        state.count_callers();
        if state.is_led_by(self.number) && !state.is_filling() {
            state.appoint_newest(lookup.engine.clock.now() + grace(lookup));
            drop(state);
            self.flight.changed.notify_waiters();
        }
    }
}
