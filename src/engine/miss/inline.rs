//! Fills that run in their caller's own task, one call to the origin for several tickets.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Acquired, Misses,
    cap::{Need, Permit},
    context::FillContext,
    lookup::{Lookup, Manner, Seen},
    refresh::Slot,
    ticket::{Miss, Ticket},
    wait,
    waiter::Seeker,
};
use crate::{engine::hit::Hit, observe::Count};

/// After this long without a poll, a load's caller is taken to have stopped polling it.
const PARKED: Duration = Duration::from_secs(1);

/// A permit that a batch waited for after it had given its tickets back.
pub(crate) struct Seat(Arc<Permit>);

pub(crate) enum Seating {
    /// The tickets share one permit, and the origin is to be called in this context.
    Seated(Arc<FillContext>),
    /// No permit came in time. Has the stale value for each ticket, where one may stand in.
    Shed(Vec<Option<Hit>>),
    /// The tickets were given back. Acquire them again, and pass this permit to `seat`.
    Again(Seat),
}

/// The one place in the refresh pool that a batch's refreshes share.
pub(crate) struct PoolPlace(Slot);

impl PoolPlace {
    /// Holds the place until this future is dropped, or the refresh has run too long for the pool.
    pub async fn hold(place: Option<Self>) -> Infallible {
        if let Some(Self(slot)) = place {
            slot.expire().await;
        }
        pending().await
    }
}

impl FillContext {
    /// Gives a borrowed permit back if this future stops being polled. Poll it beside a load that
    /// runs in its caller's task. A buffered stream stops polling both while its consumer is busy,
    /// and the consumer may be waiting for that very permit.
    pub async fn hold_loan(&self) -> Infallible {
        let Some(loan) = self
            .permit()
            .filter(|it| it.is_loan())
            .map(|it| Arc::downgrade(&it))
        else {
            return pending().await;
        };
        let (beat, mut beats) = watch::channel(());
        tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(PARKED, beats.changed()).await {}
            if let Some(loan) = loan.upgrade().filter(|_| beats.has_changed().is_ok()) {
                loan.give_back();
            }
        });
        loop {
            sleep(PARKED / 4).await;
            beat.send_replace(());
        }
    }
}

impl Misses {
    pub fn pool_place(&self) -> Option<PoolPlace> {
        self.refreshes.slot().map(PoolPlace)
    }

    /// Gets the ticket to refresh a stale entry, or else a newer entry, without waiting for a fill.
    pub async fn acquire_refresh(&self, hit: &Hit, mut lookup: Arc<Lookup>) -> Acquired {
        let Some(attempt) = self.refreshes.attempt(&hit.entry, hit.now) else {
            return Acquired::Busy;
        };
        let own = Arc::make_mut(&mut lookup);
        (own.role, own.manner) = (attempt.role(), Manner::InBatch { waits: false });
        let mut acquired = self.acquire(&mut lookup, Seen::Nothing).await;
        match &mut acquired {
            Acquired::Ticket(ticket) => {
                lookup.meter.count(Count::Refreshes);
                ticket.attempt = Some(attempt);
            }
            // Another process is refreshing the entry. A task waits here for the new value, and
            // holds the attempt so that later callers do not ask the store again.
            Acquired::Busy => {
                Arc::make_mut(&mut lookup).manner = Manner::InBatch { waits: true };
                let (flights, arrival) = (
                    self.flights.clone(),
                    self.flights.tiers.log.arrival_at(hit.now),
                );
                let seeker = Seeker::new(lookup, arrival);
                tokio::spawn(async move {
                    let mut known = Some(attempt.entry.clone());
                    drop(wait(&flights, &seeker, &mut known, Seen::Nothing).await);
                });
            }
            Acquired::Entry(_) | Acquired::Shed => {}
        }
        acquired
    }

    /// Finds the one permit for a batch of tickets.
    #[expect(clippy::vec_box, reason = "tickets come boxed")]
    pub async fn seat(&self, tickets: &mut Vec<Box<Ticket>>, seat: Option<Seat>) -> Seating {
        let (tiers, cap, outer) = (
            &*self.flights.tiers,
            &self.flights.cap,
            FillContext::current(),
        );
        let mut permit = tickets
            .iter()
            .find_map(|it| it.permit.clone())
            .or(seat.map(|it| it.0));
        if permit.is_none() && tickets.iter().any(|it| !matches!(it.miss, Miss::Passed(_))) {
            let lender = Vec::from_iter(outer.as_ref().and_then(|outer| outer.lender(tiers)));
            // Callers who have a stale value do not wait for a permit.
            let refreshes = tickets.iter().all(|it| it.is_refresh());
            permit = match lender.is_empty() {
                true => cap.try_take(refreshes),
                false => cap.borrow(&lender).now_or_never(),
            };
            if permit.is_none() {
                // The tickets are dropped before the wait, because the fills that have the permits
                // may be waiting for one of these keys.
                let fallbacks = Vec::from_iter(tickets.drain(..).map(|it| it.fallback()));
                let permit = match (refreshes, lender.is_empty()) {
                    (true, _) => None,
                    (false, true) => timeout(self.flights.queue_wait, cap.queue(Need::Caller))
                        .await
                        .ok(),
                    (false, false) => Some(cap.borrow(&lender).await),
                };
                let stand_ins = fallbacks.into_iter().map(|it| Lookup::stand_in(tiers, it?));
                return permit.map_or_else(
                    || Seating::Shed(stand_ins.collect()),
                    |it| Seating::Again(Seat(it)),
                );
            }
        }
        let keys = tickets
            .iter()
            .filter(|it| it.is_awaited())
            .map(|it| it.lookup.hash);
        let context = FillContext::new(tiers, keys.collect(), permit.as_ref(), outer);
        for ticket in tickets {
            (ticket.context, ticket.permit) = (context.clone(), permit.clone());
        }
        Seating::Seated(context)
    }
}
