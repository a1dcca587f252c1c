//! Fills that run in their caller's own task, one call to the origin for several tickets.

use std::{convert::Infallible, future::pending, sync::Arc};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::{
    Acquired, Misses,
    cap::{Need, Permit},
    context::FillContext,
    lookup::{Lookup, Manner},
    refresh::Slot,
    ticket::{Miss, Ticket},
    wait,
    waiter::Seeker,
};
use crate::{engine::hit::Hit, observe::Count};

/// A permit that a batch has waited for without its tickets.
pub(crate) struct Seat(Arc<Permit>);

pub(crate) enum Seating {
    /// The tickets share one permit, and the origin is to be called in this context.
    Seated(Arc<FillContext>),
    Shed,
    /// The tickets were given back. Acquire them again, and bring this.
    Again(Seat),
}

/// The one place in the refresh pool that a batch's refreshes share.
pub(crate) struct PoolPlace(Slot);

impl PoolPlace {
    /// Keeps the place until it is dropped or has run long.
    pub async fn hold(place: Option<Self>) -> Infallible {
        if let Some(Self(slot)) = place {
            slot.expire().await;
        }
        pending().await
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
        let mut acquired = self.acquire(&mut lookup).await;
        match &mut acquired {
            Acquired::Ticket(ticket) => {
                lookup.meter.count(Count::Refreshes);
                ticket.attempt = Some(attempt);
            }
            // Another process refreshes it. This one takes over its value as soon as there is one,
            // and until then its callers need not ask again.
            Acquired::Busy => {
                Arc::make_mut(&mut lookup).manner = Manner::InBatch { waits: true };
                let (flights, arrival) = (
                    self.flights.clone(),
                    self.flights.tiers.log.arrival_at(hit.now),
                );
                let seeker = Seeker {
                    lookup,
                    arrival,
                    context: None,
                };
                tokio::spawn(
                    async move { drop(wait(&flights, &seeker, Some(&attempt.entry)).await) },
                );
            }
            Acquired::Entry(_) | Acquired::Shed => {}
        }
        acquired
    }

    /// Finds the one permit for a batch of tickets.
    pub async fn seat(&self, tickets: &mut Vec<Ticket>, seat: Option<Seat>) -> Seating {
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
            let refreshes = tickets.iter().all(Ticket::is_refresh);
            permit = match (lender.is_empty(), refreshes) {
                (true, true) => cap.try_take(true),
                (true, false) => timeout(self.flights.queue_wait, cap.queue(Need::Caller))
                    .await
                    .ok(),
                (false, _) => cap.borrow(&lender).now_or_never(),
            };
            if permit.is_none() && (lender.is_empty() || refreshes) {
                return Seating::Shed;
            }
            if permit.is_none() {
                // The fill that has the loan may be waiting for one of these keys.
                tickets.clear();
                return Seating::Again(Seat(cap.borrow(&lender).await));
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
