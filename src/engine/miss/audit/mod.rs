//! The cache checks itself, by comparing an entry with what the origin says now.
//!
//! An audit asks the origin in the background, for a request that was answered from an entry. A
//! [`dry_run`] asks it for every request, and looks for the entry afterwards. Either way the
//! protocol runs an ordinary fill, whose ticket hands the outcome here and stores nothing. Then
//! [`verdict`] says whether a difference is the cache's fault.

mod dry_run;
mod recent;
pub(in crate::engine) mod verdict;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use tracing::Instrument;

use self::{
    recent::Recent,
    verdict::{Comparer, Comparison, Reading},
};
use super::{
    Misses,
    cap::{Permit, semaphore},
    flight::Flights,
    lookup::{Lookup, Role},
    origin::Origin,
    refresh::Slot,
    ticket::{Destination, Miss},
    waiter::Seeker,
};
use crate::{
    engine::{
        entry::{Entry, tags::Tags},
        hit::Hit,
        log::Arrival,
    },
    observe::Count,
    store::KeyHash,
};

/// The most keys that are audited in one window, and the most requests of dry runs that await their
/// verdict.
const MAX_OPEN: usize = 16_384;
const WARNING_PAUSE: Duration = Duration::from_secs(60);
/// The most warnings in one such pause.
const MAX_WARNINGS: usize = 20;

/// What the audits and dry runs of a cache have in common.
pub(super) struct Auditor {
    flights: Arc<Flights>,
    window: Duration,
    audited: Mutex<Recent<KeyHash>>,
    /// The warnings logged lately, by layer, route and difference.
    warned: Mutex<Recent<String>>,
    dry_runs: Arc<Semaphore>,
}

/// The right to audit an entry.
pub(crate) struct Audit {
    auditor: Arc<Auditor>,
    entry: Arc<Entry>,
    arrival: Arrival,
    slot: Slot,
    permit: Arc<Permit>,
}

impl Auditor {
    pub fn new(flights: Arc<Flights>, window: Duration) -> Arc<Self> {
        Arc::new(Self {
            flights,
            window,
            audited: Mutex::new(Recent::new(window, MAX_OPEN)),
            warned: Mutex::new(Recent::new(WARNING_PAUSE, MAX_WARNINGS)),
            dry_runs: semaphore(MAX_OPEN),
        })
    }
}

impl Misses {
    /// The right to audit the entry of `hit`. `None` if its key was audited within a window, or the
    /// refresh pool or the origin cap is full.
    #[cold]
    pub fn audit(&self, hit: &Hit) -> Option<Audit> {
        let mut audited = self.auditor.audited.lock();
        if !audited.admits(&hit.entry.key, hit.now) {
            return None;
        }
        let (slot, permit) = (self.refreshes.slot()?, self.flights.cap.try_take(true)?);
        audited.insert(hit.entry.key, hit.now);
        drop(audited);
        Some(Audit {
            auditor: self.auditor.clone(),
            entry: hit.entry.clone(),
            arrival: self.flights.tiers.log.arrival_at(hit.now),
            slot,
            permit,
        })
    }
}

impl Audit {
    pub fn spawn<O: Origin>(
        self,
        mut lookup: Arc<Lookup>,
        tags: Tags,
        comparer: Comparer,
        origin: impl FnOnce() -> O,
    ) {
        let span = tracing::info_span!("cache.audit", layer = lookup.meter.name()).or_current();
        let Self {
            auditor,
            entry,
            arrival,
            slot,
            permit,
        } = self;
        Arc::make_mut(&mut lookup).role = Role::Refresh {
            replaces: entry.head.id,
            first_try: false,
        };
        // Nobody waits for an audit, so it stops when a fill needs its place under the cap.
        let gives_way = permit.gives_way(Arc::default());
        let (observer, observed) = oneshot::channel();
        let seeker = Seeker::new(lookup.clone(), arrival);
        let mut ticket = auditor.flights.ticket(
            seeker,
            Miss::Alone,
            Some(permit),
            Destination::Observer(observer),
        );
        ticket.tags = tags;
        let origin = ticket.context.enter(origin);
        // The entry was valid at the hit, so whatever is invalidated from then on explains a
        // difference.
        let reading = Reading {
            moment: arrival.moment,
            began: arrival.time,
        };
        let fill_span = span.clone();
        let audit = async move {
            let in_pool = async {
                slot.expire().await;
                std::future::pending().await
            };
            let unwanted = async {
                tokio::select! {
                    _ = timeout(lookup.fill_timeout, gives_way) => {}
                    () = in_pool => {}
                }
            };
            ticket.run_unattended(origin, unwanted, fill_span).await;
            let Ok(observed) = observed.await else { return };
            let comparison = comparer.compare(&entry, &observed.outcome);
            if comparison != Comparison::Inconclusive {
                lookup.meter.count(Count::Audits);
            }
            if let Comparison::Different(difference) = comparison {
                let suspicion = reading.suspect(&entry, &observed, difference);
                drop((entry, observed));
                auditor
                    .judge(suspicion, &lookup, comparer.route.as_deref())
                    .await;
            }
        };
        tokio::spawn(audit.instrument(span));
    }
}
