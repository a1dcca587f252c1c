//! The cache itself, which knows no protocol.
//!
//! A request first tries [`Engine::hit`], which looks in this process's memory. Otherwise
//! [`Misses::acquire`] gets it an entry from elsewhere, or the [`Ticket`] to fill one.
//!
//! Each of these modules uses only those before it: [`entry`], [`log`], [`tiers`],
//! [`hit`], [`miss`].

mod buffers;
mod clock;
mod entry;
mod hit;
#[cfg(feature = "cli")]
pub(crate) mod inspect;
mod log;
mod miss;
mod random;
mod tiers;

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::FutureExt;
use tokio::{runtime::Handle, sync::Semaphore, time::timeout};
use tracing::Instrument;

#[cfg(feature = "serde")]
pub(crate) use self::miss::{
    inline::{PoolPlace, Seat, Seating},
    lookup::Manner,
};
pub(crate) use self::{
    buffers::{Buffers, Reservation},
    entry::{
        Codec, Entry, Kind, Payload,
        format::counted,
        key::{Key, Selector, first_bytes},
        lifetime::{Declared, Lifetime},
        tags::{Tags, decoded_path_tag, key_tag, path_tag, user_tag},
    },
    hit::{Hit, Served, Source},
    log::Follower,
    miss::{
        Acquired,
        audit::verdict::{Comparer, Difference},
        context::FillContext,
        decide::Ending,
        lookup::{Lookup, Role, Seen},
        origin::{Filled, Origin, Presence, Responder},
        outcome::{Draft, Outcome},
        ticket::{Miss, Ticket},
    },
};
use self::{
    clock::Clock,
    entry::{key::KeyHasher, local::LocalTier},
    log::{Invalidator, Log},
    miss::{Misses, cap::semaphore, queue::Queues},
    random::Random,
    tiers::Tiers,
};
use crate::{
    error::StoreError,
    observe::{Meter, Stats},
    policy::Policy,
    settings::Settings,
    store::{Store, Tag},
};

pub(crate) struct Engine {
    pub settings: Settings,
    pub meter: Arc<Meter>,
    pub store: Arc<dyn Store>,
    pub log: Arc<Log>,
    pub invalidator: Arc<Invalidator>,
    pub misses: Misses,
    pub buffers: Buffers,
    tiers: Arc<Tiers>,
    enabled: AtomicBool,
    /// Limits the writes that run on after their caller hung up, to `max_origin_calls`.
    orphans: Arc<Semaphore>,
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
        let log = Arc::new(Log::new(
            &settings,
            store.clone(),
            meter.clone(),
            clock,
            random.clone(),
        ));
        let queues = Arc::new(Queues::new(random.next()));
        let invalidator = Arc::new(Invalidator::new(
            &settings,
            store.clone(),
            log.clone(),
            queues.clone().doorbell(),
            clock,
            meter.clone(),
        ));
        let tiers = Arc::new(Tiers {
            local: LocalTier::new(&settings, meter.clone(), random.next()),
            store: store.clone(),
            log: log.clone(),
            invalidator: invalidator.clone(),
            hasher: KeyHasher::new(&settings.version),
            clock,
            random,
        });
        Arc::new(Self {
            misses: Misses::new(&settings, tiers.clone(), queues),
            buffers: Buffers::new(settings.fill_buffers),
            enabled: AtomicBool::new(true),
            orphans: semaphore(settings.max_origin_calls),
            settings,
            meter,
            store,
            log,
            invalidator,
            tiers,
        })
    }

    /// The local entry for `key`, if it may be served without asking anyone.
    #[inline]
    pub fn hit(&self, key: &mut Key, policy: &Policy, selector: &impl Selector) -> Option<Hit> {
        let hit = self.tiers.hit(key, policy, selector)?;
        FillContext::takes(&self.tiers, &hit.entry).then_some(hit)
    }

    /// Makes the fills that the current task runs inside of depend on these tags, if there are any.
    pub fn depend_on(&self, tags: impl FnOnce() -> Tags) {
        FillContext::inherit(&self.tiers, || Vec::from_iter(tags().iter()));
    }

    /// Runs a call that goes past the cache. A fill around it gets the tags that the call applies,
    /// but not its class or lifetime, since those are about another result.
    pub fn pass<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        let outer = FillContext::current();
        let own = outer.map(|outer| FillContext::new(&self.tiers, Vec::new(), None, Some(outer)));
        FillContext::scope(own, call)
    }

    /// Starts an invalidation. It applies in this process at once, and reaches the fleet unawaited.
    pub fn begin_invalidation(&self, tags: &[Tag], clear: bool) {
        self.invalidator.begin(tags, clear);
    }

    pub async fn invalidate(&self, tags: &[Tag], clear: bool) -> Result<(), StoreError> {
        self.invalidator.invalidate(tags, clear).await
    }

    /// Keeps running a `write` whose caller has left, for up to `fill_timeout`, and then
    /// invalidates `tags`. Does neither if too many such writes are running.
    pub fn invalidate_after(self: &Arc<Self>, write: impl Future + Send + 'static, tags: Vec<Tag>) {
        let slot = self.orphans.clone().try_acquire_owned();
        let (Ok(runtime), Ok(slot)) = (Handle::try_current(), slot) else {
            return;
        };
        let (engine, write) = (
            self.clone(),
            AssertUnwindSafe(write).catch_unwind().in_current_span(),
        );
        runtime.spawn(async move {
            drop(timeout(engine.settings.fill_timeout, write).await);
            engine.begin_invalidation(&tags, false);
            drop(slot);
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
            local_entries: self.tiers.local.entries(),
            local_bytes: self.tiers.local.bytes(),
            open_breakers: self.store.open_breakers(),
            ..self.meter.stats()
        }
    }

    pub async fn shutdown(&self) {
        self.invalidator.stop().await;
        self.tiers.local.clear();
    }
}
