//! The cache checks itself, by comparing an entry with what the origin says now.
//!
//! An audit asks the origin for a request that was answered from an entry. A [`dry_run`] asks it for
//! every request, and looks for the entry afterwards. Either way the protocol runs an ordinary fill,
//! whose ticket hands the outcome here and stores nothing. Then [`verdict`] says whether a difference
//! is the cache's fault.

pub(in crate::engine) mod dry_run;
mod recent;
pub(in crate::engine) mod verdict;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tracing::Instrument;

use self::{
    recent::Recent,
    verdict::{Comparer, Comparison},
};
use super::{Grant, Miss, Purpose, origin::Origin, refresh::Slot, ticket::Ticket};
use crate::{
    engine::{Engine, Hit, Lookup, Request, Role, Selector, semaphore},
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
pub(in crate::engine) struct Auditor {
    audited: Mutex<Recent<KeyHash>>,
    /// The warnings logged lately, by layer, route and difference.
    warned: Mutex<Recent<String>>,
    dry_runs: Arc<Semaphore>,
}

impl Auditor {
    pub fn new(window: Duration) -> Self {
        Self {
            audited: Mutex::new(Recent::new(window, MAX_OPEN)),
            warned: Mutex::new(Recent::new(WARNING_PAUSE, MAX_WARNINGS)),
            dry_runs: semaphore(MAX_OPEN),
        }
    }
}

/// Whether the key of `hit` may be audited now. If so, it may not again for a window.
pub(super) fn is_due(engine: &Engine, hit: &Hit) -> bool {
    engine.auditor.audited.lock().admit(hit.entry.key, hit.now)
}

/// A grant, still without a permit, whose result is compared with the entry of `hit`.
pub(super) fn grant(hit: &Hit, lookup: Arc<Lookup>, comparer: Comparer) -> Box<Grant> {
    let (entry, (observer, observed)) = (hit.entry.clone(), oneshot::channel());
    let replaces = entry.head.id;
    let request = Request::following(lookup.clone().with_role(Role::Refresh { replaces }), hit);
    // The entry was valid at the hit, so whatever is invalidated from then on explains a difference.
    let start = request.came;
    let compare = async move {
        let comparison = comparer.compare(&entry, &observed.await.ok()?, start);
        drop(entry);
        if !matches!(comparison, Comparison::Inconclusive) {
            lookup.meter.count(Count::Audits);
        }
        comparison.judge(&lookup).await;
        Some(())
    };
    tokio::spawn(compare.in_current_span());
    Grant::new(request, Miss::Alone, Purpose::Audit(observer), None)
}

/// The right to audit an entry in the background.
pub(crate) struct Audit(Slot);

impl Audit {
    /// `None` if the refresh pool is full, or the key of `hit` was audited within a window.
    #[cold]
    pub fn new(engine: &Arc<Engine>, hit: &Hit) -> Option<Self> {
        Slot::take(engine).filter(|_| is_due(engine, hit)).map(Self)
    }

    /// Audits the entry of `hit`, if the origin cap has room now.
    pub fn spawn<O: Origin>(
        self,
        hit: &Hit,
        lookup: Arc<Lookup>,
        selector: Arc<dyn Selector>,
        comparer: Comparer,
        origin: impl FnOnce() -> O,
    ) {
        let span = tracing::info_span!("cache.audit", layer = lookup.meter.name()).or_current();
        let start = lookup.engine.mirror.now();
        let mut grant = span.in_scope(|| grant(hit, lookup, comparer));
        grant.permit = grant.request.ask_for_permit().ok();
        if grant.permit.is_some() {
            let context = grant.context();
            let ticket = Ticket::new(grant, start, context, selector);
            let origin = ticket.context.enter(origin);
            tokio::spawn(async move {
                ticket.run_unattended(origin, span).await;
                drop(self.0);
            });
        }
    }
}
