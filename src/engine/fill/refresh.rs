//! Who may refresh an entry: one request at a time, a bounded number at once, and more rarely after
//! each failure.
//!
//! Both limits run out by the clock, so a refresh that hangs, or whose runtime goes idle, holds up
//! no other.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use super::{Acquired, Grant, context::FillContext, origin::Origin, ticket::Ticket};
use crate::{
    engine::{
        Engine, Entry, Hit, Lookup, Request, Role, Selector, Time,
        flight::{Mode, Turn, Waiter},
    },
    observe::{Count, Shed},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A refresh that takes longer leaves the pool, so that keys which hang do not hold up the others.
const LONG: Duration = Duration::from_secs(1);
/// How many entries' attempts are remembered. A forgotten entry is only retried early.
const TRACKED: usize = 4096;

pub(in crate::engine) struct Refreshes {
    /// When each refresh in the pool has to leave it.
    pool: Mutex<Vec<Time>>,
    /// How many attempts were made and when the next may be. Keyed by entry id, so that the entry
    /// from a successful refresh starts without a backoff.
    attempts: Mutex<Cache<u64, (u32, Time)>>,
}

impl Refreshes {
    pub fn new() -> Self {
        Self {
            pool: Mutex::default(),
            attempts: Mutex::new(Cache::new(TRACKED)),
        }
    }
}

/// A place in the pool.
pub(super) struct Slot(Arc<Engine>, Time);

impl Slot {
    pub fn take(engine: &Arc<Engine>) -> Option<Self> {
        let (mut pool, now) = (engine.refreshes.pool.lock(), engine.clock.now());
        pool.retain(|&until| now < until);
        (pool.len() < engine.settings.refresh_pool).then(|| {
            pool.push(now + LONG);
            Self(engine.clone(), now + LONG)
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut pool = self.0.refreshes.pool.lock();
        if let Some(at) = pool.iter().position(|&until| until == self.1) {
            pool.swap_remove(at);
        }
    }
}

/// The right to refresh an entry. The next attempt has to wait a while after this one is dropped.
pub(super) struct Attempt {
    engine: Arc<Engine>,
    entry: Arc<Entry>,
    earlier: u32,
}

impl Attempt {
    pub fn new(engine: &Arc<Engine>, hit: &Hit) -> Option<Self> {
        let (mut attempts, id) = (engine.refreshes.attempts.lock(), hit.entry.head.id);
        let (earlier, next) = attempts.get(&id).copied().unwrap_or((0, Time::DAWN));
        (next <= hit.now).then(|| {
            attempts.insert(id, (earlier, hit.now + engine.settings.fill_timeout));
            Self {
                engine: engine.clone(),
                entry: hit.entry.clone(),
                earlier,
            }
        })
    }

    pub fn request(&self, lookup: Arc<Lookup>, hit: &Hit) -> Request {
        let replaces = self.entry.head.id;
        Request::following(lookup.with_role(Role::Refresh { replaces }), hit)
    }

    /// Gets the right to fill, or a newer entry, or neither.
    pub async fn acquire(&self, request: Request, selector: &dyn Selector, mode: Mode) -> Acquired {
        let seen = Some(self.entry.clone());
        match Waiter::join(&request, selector, mode, seen).wait().await {
            (Turn::Serve(entry, source), _) if entry.has_content() => {
                Acquired::Entry(request.lookup.hand_out(entry, source))
            }
            (turn @ (Turn::Fill(..) | Turn::Busy), earlier) => {
                Acquired::new(request, turn, earlier)
            }
            _ => Acquired::Shed(Shed::Failing),
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        // The backoff is capped at the entry's TTL (or a second, if that is longer), so that a
        // short-lived value is refreshed soon after its origin recovers.
        let longest = (self.entry.head.life.fresh).clamp(2 * FIRST_BACKOFF, MAX_BACKOFF);
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.earlier));
        let next = self.engine.clock.now() + backoff.min(longest);
        let mut attempts = self.engine.refreshes.attempts.lock();
        attempts.insert(self.entry.head.id, (self.earlier.saturating_add(1), next));
    }
}

/// The right to refresh an entry in the background.
pub(crate) struct Refresh {
    pub(super) attempt: Attempt,
    _slot: Slot,
}

impl Refresh {
    /// `None` if the entry is being refreshed or backs off, or the pool is full. A later request
    /// then tries again.
    #[cold]
    pub fn new(engine: &Arc<Engine>, hit: &Hit) -> Option<Self> {
        let (_slot, attempt) = (Slot::take(engine)?, Attempt::new(engine, hit)?);
        Some(Self { attempt, _slot })
    }

    /// `None` if another process has refreshed the entry, or this one gives up.
    pub(super) async fn grant(
        &self,
        request: Request,
        selector: &dyn Selector,
    ) -> Option<Box<Grant>> {
        let Acquired::Grant(grant) = self.attempt.acquire(request, selector, Mode::Single).await
        else {
            return None;
        };
        grant.request.lookup.meter.count(Count::Refreshes);
        Some(grant)
    }

    /// Refreshes the entry of `hit`, or takes over the value from the process that does.
    pub fn spawn<O: Origin>(
        self,
        hit: &Hit,
        lookup: Arc<Lookup>,
        selector: Arc<dyn Selector>,
        origin: impl FnOnce() -> O,
    ) {
        let span = tracing::info_span!("cache.refresh", layer = lookup.meter.name()).or_current();
        // Stamped now, since a loader's closure runs now and may read its data.
        let start = lookup.engine.mirror.now();
        let context =
            FillContext::new(&lookup.engine, vec![lookup.hash], None, lookup.key.tenant());
        let (request, origin) = (self.attempt.request(lookup, hit), context.enter(origin));
        tokio::spawn(async move {
            if let Some(grant) = self.grant(request, &*selector).await {
                let ticket = Ticket::new(grant, start, context, selector);
                ticket.run_unattended(origin, span).await;
            }
        });
    }
}
