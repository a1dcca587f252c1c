//! Caches that share one store, as processes share a Redis.

use std::sync::Arc;

use crate::{
    Cache, engine::Engine, observe::Meter, settings::Settings, store::memory::MemoryStore,
};

pub(super) struct Fleet {
    pub caches: Vec<Cache>,
    store: Arc<MemoryStore>,
}

impl Fleet {
    pub fn new(size: usize, pacing: bool) -> Self {
        let settings = Settings {
            pacing,
            ..Settings::default()
        };
        Self::with(size, settings)
    }

    pub fn with(size: usize, settings: Settings) -> Self {
        let store = Arc::new(MemoryStore::new(&settings, settings.local_capacity));
        let cache = |seed| {
            let meter = Meter::new(&settings.namespace);
            let engine = Engine::new(settings.clone(), store.clone(), meter, seed);
            Cache::of(engine)
        };
        let caches = (1..=size as u64).map(cache).collect();
        Self { caches, store }
    }

    /// Has the store lose everything, as `FLUSHALL` does.
    pub fn flush(&self) {
        let mut state = self.store.state.lock();
        state.entries.values.clear();
        state.entries.leases.clear();
        state.log.current = None;
    }
}
