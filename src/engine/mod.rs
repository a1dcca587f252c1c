//! The cache itself, which knows no protocol.
//!
//! A request first tries [`Engine::hit`], which looks in this process's memory. Otherwise
//! [`acquire`] gets it an entry from elsewhere, or the right to fill one.
//!
//! [`entry`] is what is kept, and [`log`] says whether it is still valid. A [`flight`] picks one of
//! a key's requests to call the origin, [`admit`] says when it may, and [`fill`] makes the call.

mod admit;
mod buffers;
mod clock;
mod download;
mod entry;
mod fill;
mod flight;
mod hit;
#[cfg(feature = "cli")]
pub(crate) mod inspect;
mod log;
mod lookup;
mod random;
mod task;
mod tiers;

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};
use tracing::Instrument;

#[cfg(feature = "serde")]
pub(crate) use self::fill::{
    batch::{Batch, Pass},
    load::Load,
};
use self::{
    admit::{Gate, Permit},
    clock::{Clock, Time},
    entry::{inherited::ANY_TAG, key::KeyHasher, lifetime::Limit, local::LocalTier},
    fill::{audit::Auditor, refresh::Refreshes},
    flight::{Flights, Leases},
    log::{Log, Mirror, Moment},
    lookup::Request,
    random::Random,
};
pub(crate) use self::{
    buffers::{Buffers, Reservation, Share},
    download::Download,
    entry::{
        Codec, Entry, Kind, Payload,
        format::counted,
        key::{Key, Selector, first_bytes},
        lifetime::{Declared, Lifetime},
        tags::{Tags, decoded_path_tag, key_tag, kind_tag, path_tag, prefix_tag, user_tag},
    },
    fill::{
        Acquired, Miss, acquire,
        audit::{
            Audit,
            dry_run::dry_run,
            verdict::{Comparer, Difference},
        },
        context::FillContext,
        decide::Ending,
        origin::{Filled, Origin, Presence, Responder},
        outcome::{Draft, Outcome},
        refresh::Refresh,
        ticket::Ticket,
    },
    hit::{FollowUp, Hit, Served, Source},
    log::Subscriber,
    lookup::{Lookup, Role},
};
use crate::{
    observe::{Meter, Stats},
    policy::Policy,
    settings::Settings,
    store::{KeyHash, Store, Tag},
    tenant::{Tenant, with_confined},
};

pub(crate) struct Engine {
    pub settings: Settings,
    pub meter: Arc<Meter>,
    pub store: Arc<dyn Store>,
    pub log: Log,
    pub mirror: Arc<Mirror>,
    pub buffers: Buffers,
    pub hasher: KeyHasher,
    local: LocalTier,
    clock: Clock,
    random: Arc<Random>,
    flights: Arc<Flights>,
    leases: Leases,
    gate: Arc<Gate>,
    refreshes: Refreshes,
    auditor: Auditor,
    /// When each key's last fill ended, if that fill was inconclusive. If a key is evicted from
    /// here, its waiters only wait for one more fill.
    inconclusive: Mutex<Cache<KeyHash, Time>>,
    enabled: AtomicBool,
    idle_stale_after: Once,
    /// Limits the writes that run on after their caller hung up, to `max_origin_calls`.
    orphans: Arc<Semaphore>,
    /// Has a receiver for each write that is running, and has yet to invalidate.
    writes: watch::Sender<()>,
}

impl Engine {
    /// `seed` must differ between processes: tokens come from it.
    pub fn new(
        settings: Settings,
        store: Arc<dyn Store>,
        meter: Arc<Meter>,
        seed: u64,
    ) -> Arc<Self> {
        let (clock, random) = (Clock::new(), Arc::new(Random::new(seed)));
        let mirror = Arc::new(Mirror::new(settings.outage_ttl, clock, random.clone()));
        let flights = Flights::new(random.next());
        let doorbell = flights.clone().doorbell();
        Arc::new(Self {
            log: Log::new(&settings, &store, &meter, &mirror, doorbell),
            buffers: Buffers::new(settings.fill_buffers),
            hasher: KeyHasher::new(&settings.version),
            local: LocalTier::new(&settings, meter.clone(), random.next()),
            leases: Leases::default(),
            gate: Gate::new(&settings, clock, meter.clone()),
            refreshes: Refreshes::new(),
            auditor: Auditor::new(settings.window),
            inconclusive: Mutex::new(Cache::new(1024)),
            enabled: AtomicBool::new(true),
            idle_stale_after: Once::new(),
            orphans: semaphore(settings.max_origin_calls),
            writes: watch::Sender::default(),
            settings,
            meter,
            store,
            mirror,
            clock,
            random,
            flights,
        })
    }

    /// Warns, once, of a policy with an option that does nothing by itself.
    pub fn check(&self, policy: &Policy) {
        if policy.stale_after.is_some() && policy.stale_if_error.is_zero() {
            self.idle_stale_after.call_once(|| {
                tracing::warn!(
                    "stale_after does nothing without stale_if_error in the policy or the response"
                );
            });
        }
    }

    /// Makes the fills that the current task runs inside of depend on these tags, if there are any.
    pub fn depend_on(&self, tags: impl FnOnce() -> Tags, tenant: Option<Tenant>) {
        let tags = || with_confined(tags().iter().collect(), tenant);
        FillContext::inherit(self, tags, None);
    }

    /// Runs a call that goes past the cache. A fill around it gets the tags that the call applies,
    /// but not its class or lifetime, since those are about another result.
    pub fn pass<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        // While the cache is off, nothing finds out an entry's tags. So a fill around the call,
        // which began before that, is not stored.
        if !self.is_enabled() {
            FillContext::inherit(self, || None, Some(Limit::at(self.clock.now())));
        }
        let outer = FillContext::current();
        let own = outer.map(|outer| FillContext::new(self, Vec::new(), Some(outer), None));
        FillContext::scope(own, call)
    }

    /// A shutdown waits while the result of this is held.
    pub fn begin_write(&self) -> impl Send + use<> {
        self.writes.subscribe()
    }

    /// Keeps running a `write` whose caller has left, for up to `fill_timeout`, and then
    /// invalidates `tags`. Does neither if too many such writes are running.
    pub fn invalidate_after(self: &Arc<Self>, write: impl Future + Send + 'static, tags: Vec<Tag>) {
        let Ok(slot) = self.orphans.clone().try_acquire_owned() else {
            return;
        };
        let (engine, running) = (self.clone(), self.begin_write());
        let write = AssertUnwindSafe(write).catch_unwind().in_current_span();
        task::spawn(async move {
            drop(timeout(engine.settings.fill_timeout, write).await);
            engine.log.begin(&tags);
            drop((slot, running));
        });
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Relaxed)
    }

    pub fn set_enabled(&self, enabled: bool) {
        self.enabled.store(enabled, Relaxed);
    }

    pub fn stats(&self) -> Stats {
        Stats {
            local_entries: self.local.entries(),
            local_bytes: self.local.bytes(),
            open_breakers: self.store.open_breakers(),
            routes: self.gate.stats(),
            ..self.meter.stats()
        }
    }

    pub async fn shutdown(&self) {
        let _ = timeout(self.settings.fill_timeout, self.writes.closed()).await;
        self.end_leases().await;
        // If this fails, the task tries once more as it stops, and warns.
        let _ = self.log.settle().await;
        self.log.task.stop().await;
        self.local.clear();
    }
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}
