//! A fill that a flight's waiters are waiting for.

use std::{convert::Infallible, future::pending, mem, sync::Arc, thread};

use futures_util::{FutureExt, future::Either};
use tokio::time::{sleep, timeout};

use super::{
    Flight, Lease,
    state::{Phase, grace},
    step::Reading,
};
use crate::{
    engine::{
        Engine,
        clock::Time,
        fill::{decide::Ending, outcome::Report},
        hit::Source,
        lookup::Lookup,
        task::Uncancelled,
    },
    store::Claim,
};

/// The right to fill a key for the whole flight. Dropping it passes that to another waiter.
pub(in crate::engine) struct Lead {
    flight: Arc<Flight>,
    number: u64,
    lookup: Arc<Lookup>,
    /// The right to store the result. `None` if the store is out of reach, or keeps no entries.
    claim: Option<Claim>,
    pub deadline: Time,
    /// Until the fill has ended, the flight has this, so that any waiter can time the fill out.
    lease: Option<Lease>,
}

/// Counts a fill among those of its key that have timed out and still run.
struct Overdue<'a>(&'a Flight);

impl Lead {
    pub(super) fn new(
        flight: Arc<Flight>,
        number: u64,
        lookup: Arc<Lookup>,
        claim: Option<Claim>,
        deadline: Time,
    ) -> Self {
        Self {
            flight,
            number,
            lookup,
            claim,
            deadline,
            lease: None,
        }
    }

    /// Notes that the origin has answered. `None` if that was too late, and the flight has gone on.
    pub fn end(mut self, ending: Ending) -> Option<Self> {
        let (mut state, now) = (self.flight.state.lock(), self.lookup.engine.clock.now());
        let is_own = |number| number == self.number && now <= self.deadline;
        let leader = state.leader.as_mut().filter(|it| is_own(it.number))?;
        leader.due = now + grace(&self.lookup);
        if let Phase::Filling(fill) = mem::replace(&mut leader.phase, Phase::Storing) {
            fill.record(ending, now);
            self.lease = fill.lease;
        }
        drop(state);
        Some(self)
    }

    /// Stores the result and tells the waiters, who must not depend on this caller being polled
    /// while the store is asked.
    pub fn finish(self, report: Report) -> impl Future<Output = ()> {
        match self.claim.is_some() && !self.flight.state.lock().callers.is_empty() {
            true => Either::Left(tokio::spawn(self.publish(report)).map(drop)),
            false => Either::Right(Uncancelled::new(self.publish(report))),
        }
    }

    /// Gives the lease back unused.
    #[cfg(feature = "serde")]
    pub async fn give_back(self) {
        if let Some(lead) = self.end(Ending::Abandoned) {
            Uncancelled::new(lead.publish(Report::empty(Ending::Abandoned))).await;
        }
    }

    /// If there is nothing to store, the waiters hear of that before the lease is released, so that
    /// they do not wait for a failing store. Dropping the lead then lets the next one lead.
    async fn publish(mut self, report: Report) {
        let (ending, mut entry, mut known) = (report.ending, report.entry, None);
        if let Some((entry, payload)) = report.payload.and_then(|it| Some((entry.take()?, it))) {
            let Lookup { engine, key, .. } = &*self.lookup;
            let write = engine.keep(key, &entry, &payload, self.claim);
            tokio::select! {
                biased;
                _ = Lease::end_by(self.lease.take(), write) => {}
                never = self.keep_leading() => match never {},
            }
            known = Some((entry, Source::Coalesced));
        }
        {
            let mut state = self.flight.state.lock();
            state.known = known.or(state.known.take());
            state.conclude(ending, report.waiters, entry);
            (state.leader).take_if(|it| it.number == self.number && self.lease.is_none());
        }
        self.flight.changed.notify_waiters();
        if let Some(lease) = self.lease.take() {
            lease.release(ending.is_failure()).await;
        }
    }

    /// Shows the waiters that it is still being polled. An upload may take long.
    async fn keep_leading(&self) -> Infallible {
        loop {
            sleep(grace(&self.lookup) / 2).await;
            let due = self.lookup.engine.clock.now() + grace(&self.lookup);
            let mut state = self.flight.state.lock();
            if let Some(leader) = state.leader.as_mut().filter(|it| it.number == self.number) {
                leader.due = due;
            }
        }
    }

    /// To be polled beside the fill, which it times out at its deadline. Ends if the fill may not
    /// then run on for its own caller: a key that hangs gets an eighth of the origin cap for that.
    pub fn watch(&self) -> impl Future<Output = ()> + Send + use<> {
        let (number, deadline) = (self.number, self.deadline);
        let is_leased = matches!(self.claim, Some(Claim::Lease(_)));
        let mut heard = self.flight.state.lock().rings;
        let mut reading = Reading {
            flight: self.flight.clone(),
            lookup: self.lookup.clone(),
            rejected: None,
            source: Source::Coalesced,
        };
        async move {
            let (flight, engine) = (&reading.flight, &reading.lookup.engine);
            let time_left = || deadline.since(engine.clock.now());
            while let left = time_left()
                && !left.is_zero()
            {
                let pause = left.min(engine.renewal_period());
                let Ok(rings) = timeout(pause, flight.next_ring(heard)).await else {
                    engine.keep_renewing();
                    continue;
                };
                heard = rings;
                // Another has taken the lease, such as a `set`, and its value will do.
                if is_leased
                    && flight.state.lock().awaits_origin(number)
                    && let Ok(Some(Ok(name))) =
                        Box::pin(timeout(time_left(), reading.read(None))).await
                {
                    reading.rejected = Some(name);
                    flight.changed.notify_waiters();
                }
            }
            if let Some(_overdue) = flight.time_out(number, engine) {
                pending().await
            }
        }
    }
}

impl Flight {
    /// Times out a leader's fill, and counts it as overdue if there is room for that.
    fn time_out(&self, number: u64, engine: &Engine) -> Option<Overdue<'_>> {
        let mut state = self.state.lock();
        if state.awaits_origin(number) {
            state.depose(Ending::Failure, engine.clock.now());
            self.changed.notify_waiters();
        }
        (state.overdue < (engine.settings.max_origin_calls / 8).max(1)).then(|| {
            state.overdue += 1;
            Overdue(self)
        })
    }
}

impl Drop for Lead {
    /// A panic in the origin is a failure, and so is a timeout. A hang-up is not.
    fn drop(&mut self) {
        let mut state = self.flight.state.lock();
        if state.is_led_by(self.number) {
            let now = self.lookup.engine.clock.now();
            match thread::panicking() || now >= self.deadline {
                true => state.depose(Ending::Failure, now),
                false => state.depose(Ending::Abandoned, now),
            }
            drop(state);
            self.flight.changed.notify_waiters();
        }
    }
}

impl Drop for Overdue<'_> {
    fn drop(&mut self) {
        self.0.state.lock().overdue -= 1;
    }
}
