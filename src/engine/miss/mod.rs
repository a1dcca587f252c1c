//! What happens when the local tier has no answer.
//!
//! Many requests may miss one key at once, in many processes, and only one should call the origin.
//! So each joins the key's [`queue`], which one task, the [`flight`], works off. The flight reads
//! the store, which gives it the entry or the key's lease. With the lease and a permit from the
//! [`cap`], it hands one waiter a [`ticket`]: the right to call the [`origin`]. When that ticket is
//! completed, [`decide`] says what is stored and what the other waiters get.

pub(super) mod audit;
pub(super) mod cap;
pub(super) mod context;
pub(super) mod decide;
#[cfg(feature = "serde")]
mod direct;
mod flight;
mod glance;
#[cfg(feature = "serde")]
pub(super) mod inline;
pub(super) mod lookup;
pub(super) mod origin;
pub(super) mod outcome;
mod patience;
pub(super) mod queue;
mod refresh;
mod runner;
pub(super) mod ticket;
mod waiter;

use std::{future::pending, mem, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::time::{sleep, timeout};

use self::{
    audit::Auditor,
    cap::{Cap, Need},
    context::FillContext,
    flight::Flights,
    glance::Glances,
    lookup::{Lookup, Manner, Role, Seen},
    origin::Origin,
    queue::{Joined, Progress, Queue, Queues},
    refresh::{Attempt, Refreshes, Slot},
    ticket::{Destination, Miss, Ticket},
    waiter::{Seeker, Turn},
};
use super::{
    entry::{
        Codec, Entry, Kind,
        key::{Key, Selector},
        tags::Tags,
    },
    hit::{Hit, MAX_HOPS, Source},
    log::Arrival,
    tiers::Tiers,
};
use crate::{
    observe::{Count, Meter, Reason},
    policy::Policy,
    settings::Settings,
};

/// After being polled too late for this many tickets, a caller goes to the origin by itself.
const MAX_MISSED_OFFERS: usize = 3;

#[derive(Clone)]
pub(crate) struct Misses {
    auditor: Arc<Auditor>,
    flights: Arc<Flights>,
    glances: Arc<Glances>,
    refreshes: Arc<Refreshes>,
    fill_timeout: Duration,
    #[cfg(feature = "serde")]
    window: Duration,
}

pub(crate) enum Acquired {
    Entry(Hit),
    Ticket(Box<Ticket>),
    Shed,
    /// Another request is filling the key, and this lookup does not wait.
    Busy,
}

/// The right to refresh an entry in the background.
pub(crate) struct Refresh {
    flights: Arc<Flights>,
    arrival: Arrival,
    attempt: Attempt,
    slot: Slot,
}

impl Misses {
    pub(super) fn new(settings: &Settings, tiers: Arc<Tiers>, queues: Arc<Queues>) -> Self {
        let flights = Arc::new(Flights {
            tiers,
            queues,
            cap: Cap::new(settings.max_origin_calls),
            inconclusive: Mutex::new(Cache::new(1024)),
            lease: settings.lease,
            queue_wait: settings.queue_wait,
            pass_ttl: settings.pass_ttl,
        });
        Self {
            refreshes: Refreshes::new(settings.refresh_pool, flights.tiers.clock),
            fill_timeout: settings.fill_timeout,
            #[cfg(feature = "serde")]
            window: settings.window,
            glances: Glances::new(),
            auditor: Auditor::new(flights.clone(), settings.window),
            flights,
        }
    }

    pub fn lookup(
        &self,
        key: Key,
        codec: Codec,
        policy: &Policy,
        meter: &Arc<Meter>,
        role: Role,
        selector: Arc<dyn Selector>,
    ) -> Arc<Lookup> {
        Arc::new(Lookup {
            hash: self.flights.tiers.hasher.hash(&key),
            key,
            codec,
            selector,
            fill_timeout: policy.fill_limit().unwrap_or(self.fill_timeout),
            policy: *policy,
            meter: meter.clone(),
            role,
            manner: Manner::Single,
        })
    }

    /// Gets a request an entry, or the right to call the origin. Leaves `lookup` on the variant
    /// that it looked for last.
    pub async fn acquire(&self, lookup: &mut Arc<Lookup>, mut seen: Seen) -> Acquired {
        let mut known = match &seen {
            Seen::Entry(entry) => Some(entry.clone()),
            _ => None,
        };
        let (flights, tiers) = (&self.flights, &*self.flights.tiers);
        let mut seeker = Seeker {
            arrival: tiers.invalidator.arrive().await,
            lookup: lookup.clone(),
            context: FillContext::current(),
        };
        seeker.arrival.is_nested = FillContext::is_inside(tiers);
        let (mut hops, mut missed) = (0, 0);
        let (reason, destination) = loop {
            // A fill that joined its own queue would wait for itself.
            if FillContext::is_filling(tiers, lookup.hash) {
                break (Reason::Reentrant, Destination::Nowhere);
            }
            match wait(flights, &seeker, &mut known, mem::take(&mut seen)).await {
                Turn::Serve(entry, source) => match entry.head.kind {
                    Kind::Pass(reason) if lookup.role == Role::ReadOnly => {
                        break (reason, Destination::Nowhere);
                    }
                    Kind::Pass(reason) => break (reason, Destination::Replace(entry)),
                    _ => {
                        FillContext::inherit(tiers, || entry.head.tags.iter().copied());
                        return Acquired::Entry(Hit {
                            entry,
                            source,
                            now: tiers.clock.now(),
                        });
                    }
                },
                Turn::Elsewhere(key) if hops < MAX_HOPS => {
                    let (hash, key) = (tiers.hasher.hash(&key), *key);
                    *lookup = Arc::new(Lookup {
                        key,
                        hash,
                        ..Lookup::clone(lookup)
                    });
                    (seeker.lookup, hops) = (lookup.clone(), hops + 1);
                }
                Turn::Elsewhere(_) => break (Reason::Vary, Destination::Nowhere),
                Turn::Fill(offer) => {
                    if let Some(ticket) = offer.lock().take() {
                        return Acquired::Ticket(ticket);
                    }
                    missed += usize::from(lookup.role != Role::Rebuild);
                    if missed == MAX_MISSED_OFFERS {
                        return Box::pin(self.alone(seeker, known)).await;
                    }
                }
                Turn::Pass(reason) => break (reason, Destination::Nowhere),
                Turn::Alone => return Box::pin(self.alone(seeker, known)).await,
                Turn::Shed => return Acquired::Shed,
                Turn::Busy => return Acquired::Busy,
            }
        };
        let mut ticket = flights.ticket(seeker, Miss::Passed(reason), None, destination);
        ticket.stored = known;
        Acquired::Ticket(ticket)
    }

    /// A ticket under the cap whose result nobody else gets.
    async fn alone(&self, seeker: Seeker, known: Option<Arc<Entry>>) -> Acquired {
        let Flights {
            tiers,
            cap,
            queue_wait,
            ..
        } = &*self.flights;
        let permit = match seeker.lender(tiers) {
            _ if seeker.lookup.manner != Manner::Single => Ok(None),
            Some(lender) => Ok(Some(cap.borrow(&[lender]).await)),
            None => timeout(*queue_wait, cap.queue(Need::Caller))
                .await
                .map(Some),
        };
        let mut ticket = self.flights.ticket(
            seeker,
            Miss::Alone,
            permit.as_ref().ok().cloned().flatten(),
            Destination::Nowhere,
        );
        ticket.stored = known;
        match permit {
            Ok(_) => Acquired::Ticket(ticket),
            Err(_) => ticket.stand_in().map_or(Acquired::Shed, Acquired::Entry),
        }
    }

    /// The right to refresh the entry of `hit`. `None` if it is being refreshed or backs off, or
    /// the pool is full. A later request then tries again.
    #[cold]
    pub fn refresh(&self, hit: &Hit) -> Option<Refresh> {
        Some(Refresh {
            slot: self.refreshes.slot()?,
            attempt: self.refreshes.attempt(&hit.entry, hit.now)?,
            arrival: self.flights.tiers.log.arrival_at(hit.now),
            flights: self.flights.clone(),
        })
    }
}

impl Refresh {
    /// Refreshes the entry, or takes over the value from the process that does.
    pub fn spawn<O: Origin>(self, mut lookup: Arc<Lookup>, tags: Tags, origin: impl FnOnce() -> O) {
        let span = tracing::info_span!("cache.refresh", layer = lookup.meter.name()).or_current();
        let Self {
            flights,
            arrival,
            attempt,
            slot,
        } = self;
        Arc::make_mut(&mut lookup).role = attempt.role();
        let context = FillContext::new(&flights.tiers, vec![lookup.hash], None, None);
        let origin = context.enter(origin);
        let seeker = Seeker::new(lookup, arrival);
        tokio::spawn(async move {
            let mut overdue = pin!(slot.expire().fuse());
            let mut known = Some(attempt.entry.clone());
            let mut turn = pin!(wait(&flights, &seeker, &mut known, Seen::Nothing));
            let (turn, is_overdue) = tokio::select! {
                biased;
                turn = &mut turn => (turn, false),
                () = &mut overdue => (turn.await, true),
            };
            let Turn::Fill(offer) = turn else { return };
            let Some(mut ticket) = offer.lock().take() else {
                return;
            };
            seeker.lookup.meter.count(Count::Refreshes);
            // Stamped as of the hit: a loader's closure has run already, and may have read its
            // data.
            (ticket.moment, ticket.stamped, ticket.tags) =
                (arrival.moment, Some(arrival.time), tags);
            context.lend(ticket.permit.as_ref());
            ticket.context = context;
            let overdue = async {
                if !is_overdue {
                    overdue.await;
                }
            };
            ticket.run_unattended(origin, overdue, span).await;
        });
    }
}

/// Waits in the key's queue, and starts its flight if there is none. `known` is the expired entry
/// that the request has in hand.
async fn wait(
    flights: &Arc<Flights>,
    seeker: &Seeker,
    known: &mut Option<Arc<Entry>>,
    seen: Seen,
) -> Turn {
    let Joined {
        queue,
        mut turn,
        is_first,
    } = match flights
        .queues
        .join(&flights.tiers, seeker, known.take().as_ref())
    {
        Ok(joined) => joined,
        Err(turn) => return turn,
    };
    let role = seeker.lookup.role;
    let _caller = (!role.refreshes()).then(|| queue.callers.join());
    if is_first {
        flights.start(seeker.lookup.hash, &queue, seen);
    }
    let given = turn.try_recv().ok();
    // The flight needs a task, unless this caller started it and already has the ticket.
    if !(is_first && matches!(given, Some(Turn::Fill(_)))) {
        queue.runner.spawn();
    }
    if let Some(turn) = given {
        return hand_out(turn, &queue, known);
    }
    let is_hasty = seeker.lookup.manner == Manner::InBatch { waits: false };
    let (given, instead) = tokio::select! {
        biased;
        turn = &mut turn => (turn.ok(), Turn::Alone),
        () = queue.until(|it| it.busy.then_some(())), if is_hasty => (None, Turn::Busy),
        stale = too_slow(&flights.tiers, &queue, seeker) => (None, stale),
        () = goes_on_failing(&queue, flights.queue_wait), if role.reads() => (None, Turn::Shed),
    };
    // A turn that was sent at the last moment is not lost.
    turn.close();
    let turn = given.or_else(|| turn.try_recv().ok()).unwrap_or(instead);
    hand_out(turn, &queue, known)
}

/// Passes `turn` on. If it leads to the origin, sets `known` to the flight's expired entry.
fn hand_out(turn: Turn, queue: &Queue, known: &mut Option<Arc<Entry>>) -> Turn {
    if matches!(turn, Turn::Pass(_) | Turn::Alone | Turn::Fill(_)) {
        *known = queue.known();
    }
    turn
}

/// Gives a stale value once the request has waited for its policy's `stale_after`.
async fn too_slow(tiers: &Tiers, queue: &Queue, seeker: &Seeker) -> Turn {
    let Some(limit) = seeker.lookup.policy.wait_limit() else {
        return pending().await;
    };
    sleep((seeker.arrival.time + limit).since(tiers.clock.now())).await;
    let stale = |it: &Progress| {
        let (entry, source) = it.known.as_ref()?;
        // An entry that the request can take anyway is about to be offered by the flight.
        let will_do = seeker.offer(tiers, entry, *source).is_some();
        seeker.fallback(tiers, Some(entry).filter(|_| !will_do))
    };
    // `Source::Stale` makes the caller start a refresh, in case no fill has begun yet.
    Turn::Serve(queue.until(stale).await, Source::Stale)
}

/// Returns once two more fills have failed and `queue_wait` has then passed, if the latest fill is
/// still a failure.
async fn goes_on_failing(queue: &Queue, queue_wait: Duration) {
    loop {
        queue.until_failures(2).await;
        sleep(queue_wait).await;
        if queue.progress().failing {
            return;
        }
    }
}
