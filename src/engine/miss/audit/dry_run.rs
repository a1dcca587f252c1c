//! A dry run: the caller goes straight to the origin, and its request then takes the usual way of a
//! miss in the background. An entry found there would have been a hit. A ticket is completed with
//! the answer that the caller got, so the origin is never called a second time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::Instrument;

use super::{
    Auditor,
    verdict::{Comparer, Comparison, Reading},
};
use crate::{
    engine::{
        entry::{Kind, tags::Tags},
        miss::{
            Acquired, Misses,
            context::FillContext,
            lookup::{Lookup, Role, Seen},
            origin::{Origin, Responder},
            outcome::{Observed, Outcome},
            ticket::{Destination, Miss, Ticket},
            waiter::Seeker,
        },
    },
    observe::{Count, Reason},
    store::Epoch,
};

/// An answer takes one more `dry_runs` permit per this many bytes, which bounds the memory held.
const BYTES_PER_PLACE: usize = 4 << 10;

impl Misses {
    /// A ticket to call the origin at once, outside the cap. If too many requests await their
    /// verdict, this one goes unobserved.
    pub fn dry_run(&self, lookup: Arc<Lookup>, comparer: Comparer) -> Box<Ticket> {
        let tiers = &self.flights.tiers;
        let arrival = tiers.log.arrival_at(tiers.clock.now());
        let mut destination = Destination::Nowhere;
        if let Ok(place) = self.auditor.dry_runs.clone().try_acquire_owned() {
            let (observer, observed) = oneshot::channel();
            destination = Destination::Observer(observer);
            let shadow = Shadow {
                misses: self.clone(),
                lookup: lookup.clone(),
                comparer,
                reading: Reading {
                    moment: arrival.moment,
                    began: arrival.time,
                },
                _place: place,
            };
            tokio::spawn(shadow.follow(observed).in_current_span());
        }
        let seeker = Seeker {
            lookup,
            arrival,
            context: FillContext::current(),
        };
        self.flights
            .ticket(seeker, Miss::Passed(Reason::DryRun), None, destination)
    }
}

/// What the cache would have done with one request.
struct Shadow {
    misses: Misses,
    lookup: Arc<Lookup>,
    comparer: Comparer,
    reading: Reading,
    _place: OwnedSemaphorePermit,
}

impl Shadow {
    async fn follow(mut self, observed: oneshot::Receiver<Observed>) {
        let Auditor {
            flights, dry_runs, ..
        } = &*self.misses.auditor;
        let (tiers, Reading { moment, began }) = (&flights.tiers, &mut self.reading);
        tiers.invalidator.arrive().await;
        // The caller did not wait for the process's first sync.
        if moment.stamp.epoch == Epoch::NONE {
            moment.stamp = tiers.log.stamp_at(*began);
        }
        let observed = observed
            .await
            .ok()
            .filter(|it| !it.outcome.ending().is_failure());
        let len = match observed.as_ref().map(|it| &it.outcome) {
            Some(Outcome::Shareable(draft)) => draft.payload.len(),
            _ => 0,
        };
        let Ok(room) = dry_runs
            .clone()
            .try_acquire_many_owned((len / BYTES_PER_PLACE) as u32)
        else {
            return;
        };
        if observed.is_none() {
            Arc::make_mut(&mut self.lookup).role = Role::ReadOnly;
        }
        let (reading, acquired) = (
            self.reading,
            self.misses.acquire(&mut self.lookup, Seen::Nothing).await,
        );
        let (hit, observed) = match (acquired, observed) {
            (Acquired::Ticket(ticket), Some(observed)) => {
                return Replay { reading, observed }.complete(ticket).await;
            }
            (Acquired::Entry(hit), observed) if hit.entry.head.kind != Kind::Error => {
                (hit, observed)
            }
            _ => return,
        };
        self.lookup.meter.count(Count::Audits);
        let Some(observed) = observed else { return };
        let suspicion = match self.comparer.compare(&hit.entry, &observed.outcome) {
            Comparison::Different(difference) => {
                Some(reading.suspect(&hit.entry, &observed, difference))
            }
            Comparison::Same | Comparison::Inconclusive => None,
        };
        let refresh = hit
            .is_due(&self.lookup.policy)
            .then(|| self.misses.refresh(&hit));
        match refresh.flatten() {
            Some(refresh) => refresh.spawn(self.lookup.clone(), Tags::default(), || Replay {
                reading,
                observed,
            }),
            None => drop(observed),
        }
        drop((hit, room));
        if let Some(suspicion) = suspicion {
            let route = self.comparer.route.as_deref();
            self.misses
                .auditor
                .judge(suspicion, &self.lookup, route)
                .await;
        }
    }
}

/// The answer that a dry run's caller got, used to complete a ticket without calling the origin.
struct Replay {
    reading: Reading,
    observed: Observed,
}

impl Replay {
    async fn complete(self, mut ticket: Box<Ticket>) {
        let (Reading { moment, began }, observed) = (self.reading, self.observed);
        (ticket.moment, ticket.stamped, ticket.began) = (moment, Some(began), began);
        (ticket.tags, ticket.context) = (observed.tags, observed.context);
        ticket.complete(observed.outcome).await;
    }
}

impl Origin for Replay {
    type Output = ();

    async fn call(self, ticket: Box<Ticket>, _: Responder<()>) {
        self.complete(ticket).await;
    }
}
