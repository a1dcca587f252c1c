//! The cache itself, which knows no protocol.
//!
//! A protocol tries [`Engine::hit`], and otherwise hands its request to [`Engine::fetch`] as an
//! [`Origin`]. `docs/architecture.md` follows a request through the modules.

mod ancestry;
mod background;
mod binding;
mod clock;
mod entry;
mod fetch;
mod fill;
mod flight;
mod flights;
mod format;
mod hit;
mod key;
mod lead;
mod life;
mod limits;
mod local;
mod log;
mod origin;
mod outcome;
mod random;
mod refresh;
mod tags;
mod validity;
mod waiter;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

#[cfg(feature = "serde")]
pub(crate) use self::refresh::Refresh;
use self::{
    background::Background, clock::Clock, flights::Flights, key::KeyHasher, limits::Limits,
    local::LocalTier, log::Log, random::Random, refresh::Refreshes,
};
pub(crate) use self::{
    binding::{Binding, Bound},
    entry::{Kind, Payload},
    fetch::{Fetched, Lookup},
    fill::Fill,
    format::counted,
    hit::{Served, Source},
    key::{Key, Selector, first_bytes},
    lead::Miss,
    life::{Declared, Life},
    limits::Reservation,
    log::Follower,
    origin::{Origin, Reply},
    outcome::{Draft, Filled},
    tags::{Tags, key_tag, path_tag, user_tag},
};
use crate::{
    observe::{Meter, Stats},
    settings::Settings,
    store::Store,
};

pub(crate) struct Engine {
    pub settings: Settings,
    pub meter: Arc<Meter>,
    pub store: Arc<dyn Store>,
    pub log: Arc<Log>,
    enabled: AtomicBool,
    clock: Clock,
    random: Arc<Random>,
    hasher: KeyHasher,
    local: LocalTier,
    flights: Arc<Flights>,
    refreshes: Refreshes,
    limits: Limits,
    background: Background,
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
        let flights = Arc::new(Flights::new(random.next()));
        Arc::new(Self {
            enabled: AtomicBool::new(true),
            hasher: KeyHasher::new(&settings.version),
            local: LocalTier::new(&settings, meter.clone(), random.next()),
            refreshes: Refreshes::new(settings.refresh_pool),
            limits: Limits::new(&settings),
            background: Background::new(
                store.clone(),
                log.clone(),
                flights.clone(),
                settings.window + 4 * settings.redis_timeout,
            ),
            settings,
            meter,
            store,
            log,
            clock,
            random,
            flights,
        })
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
            ..self.meter.stats()
        }
    }

    pub async fn shutdown(&self) {
        self.background.stop().await;
        self.local.clear();
    }
}
