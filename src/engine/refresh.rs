//! Background refreshes: one per key, a bounded number at once, and rarer after failures.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Engine,
    clock::Time,
    entry::Entry,
    fetch::Lookup,
    limits::semaphore,
    log::Arrival,
    origin::Origin,
    waiter::{Role, Signal},
};
use crate::{observe::Count, policy::Policy, store::KeyHash};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The keys whose backoff is remembered. Forgetting one costs an early retry.
const TRACKED: usize = 4096;

pub(super) struct Refreshes {
    pool: Arc<Semaphore>,
    attempts: Mutex<Cache<KeyHash, Attempts>>,
}

#[derive(Clone, Copy)]
struct Attempts {
    failures: u32,
    /// `None` while one is running.
    next: Option<Time>,
}

impl Refreshes {
    pub fn new(pool: usize) -> Self {
        Self {
            pool: semaphore(pool),
            attempts: Mutex::new(Cache::new(TRACKED)),
        }
    }
}

/// The right to refresh an entry. Unless it has succeeded when it is dropped, the key backs off.
pub(crate) struct Refresh {
    engine: Arc<Engine>,
    entry: Arc<Entry>,
    arrival: Arrival,
    /// The failures in a row, this one included until it succeeds.
    failures: u32,
    _slot: OwnedSemaphorePermit,
}

impl Refresh {
    /// A key that finds the pool full is refreshed by a later request.
    #[inline]
    pub(super) fn if_due(
        engine: &Arc<Engine>,
        entry: &Arc<Entry>,
        policy: &Policy,
        now: Time,
    ) -> Option<Self> {
        let due = now >= entry.fresh_until
            || policy.refreshes_early(|| entry.fresh_until.since(now), entry.head.cost);
        if due {
            Self::claim(engine, entry, now)
        } else {
            None
        }
    }

    #[cold]
    fn claim(engine: &Arc<Engine>, entry: &Arc<Entry>, now: Time) -> Option<Self> {
        let mut attempts = engine.refreshes.attempts.lock();
        let failures = match attempts.get(&entry.key) {
            Some(&Attempts { failures, next }) => {
                next.filter(|&next| next <= now).map(|_| failures)?
            }
            None => 0,
        };
        let slot = engine.refreshes.pool.clone().try_acquire_owned().ok()?;
        attempts.insert(
            entry.key,
            Attempts {
                failures,
                next: None,
            },
        );
        drop(attempts);
        let arrival = engine.log.arrival_at(now);
        Some(Self {
            engine: engine.clone(),
            entry: entry.clone(),
            arrival,
            failures: failures.saturating_add(1),
            _slot: slot,
        })
    }

    /// Leads the refresh, or takes over the value from the process that does.
    pub fn spawn<O: Origin>(mut self, lookup: Lookup, origin: O) {
        let span = tracing::info_span!("cache.refresh", layer = lookup.meter.name()).or_current();
        let lookup = Arc::new(Lookup {
            role: Role::Refresh(self.entry.head.id),
            ..lookup
        });
        tokio::spawn(async move {
            match self
                .engine
                .join(&lookup, &self.arrival, Some(&self.entry))
                .await
            {
                Signal::Lead(mut lead) => {
                    lookup.meter.count(Count::Refreshes);
                    // A loader's closure has run already, and may have read its data.
                    lead.moment = self.arrival.moment;
                    lead.refresh = Some(self);
                    lead.run_unattended(origin, span).await;
                }
                Signal::Serve(..) | Signal::Elsewhere(_) => self.succeeded(),
                _ => {}
            }
        });
    }

    pub(super) fn succeeded(&mut self) {
        self.failures = 0;
    }
}

impl Drop for Refresh {
    fn drop(&mut self) {
        let mut attempts = self.engine.refreshes.attempts.lock();
        if self.failures == 0 {
            attempts.remove(&self.entry.key);
            return;
        }
        // No longer than a value lives, so that a short-lived one recovers soon after its origin.
        let longest = self
            .entry
            .head
            .life
            .fresh
            .clamp(2 * FIRST_BACKOFF, MAX_BACKOFF);
        let backoff = FIRST_BACKOFF
            .saturating_mul(2u32.saturating_pow(self.failures - 1))
            .min(longest);
        attempts.insert(
            self.entry.key,
            Attempts {
                failures: self.failures,
                next: Some(self.engine.clock.now() + backoff),
            },
        );
    }
}
