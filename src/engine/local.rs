//! The local tier: entries in this process's memory, bounded in bytes.

use std::sync::Arc;

use foldhash::fast::SeedableRandomState;
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

use super::{entry::Entry, key::Key};
use crate::{
    observe::{Level, Meter},
    settings::Settings,
};

type Entries = Cache<Box<[u8]>, Arc<Entry>, Weight, SeedableRandomState>;

pub(super) struct LocalTier {
    /// `None` when it is turned off.
    entries: Option<Entries>,
    meter: Arc<Meter>,
}

#[derive(Clone)]
struct Weight;

impl Weighter<Box<[u8]>, Arc<Entry>> for Weight {
    fn weight(&self, key: &Box<[u8]>, entry: &Arc<Entry>) -> u64 {
        entry.weight(key.len()) as u64
    }
}

impl LocalTier {
    pub fn new(settings: &Settings, meter: Arc<Meter>, seed: u64) -> Self {
        let capacity = settings.local_capacity;
        // quick_cache silently refuses an entry that outweighs a shard.
        let shards = (capacity / (2 * settings.max_body)).clamp(1, 64);
        let options = OptionsBuilder::new()
            .shards(1 << shards.ilog2())
            .weight_capacity(capacity as u64)
            .estimated_items_capacity((capacity / 1024).clamp(64, 1 << 24))
            .build();
        let entries = options.ok().filter(|_| capacity > 0).map(|options| {
            Cache::with_options(
                options,
                Weight,
                super::random::hasher(seed),
                Default::default(),
            )
        });
        Self { entries, meter }
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.entries.as_ref()?.get(key.as_bytes())
    }

    pub fn insert(&self, key: &Key, entry: &Arc<Entry>) {
        if let Some(entries) = &self.entries {
            entries.insert(key.as_bytes().into(), entry.clone());
            self.report();
        }
    }

    /// Leaves an entry that has replaced this one.
    pub fn remove(&self, key: &Key, entry: &Arc<Entry>) {
        if let Some(entries) = &self.entries {
            entries.remove_if(key.as_bytes(), |held| held.head.id == entry.head.id);
            self.report();
        }
    }

    pub fn clear(&self) {
        self.entries.iter().for_each(Cache::clear);
        self.report();
    }

    pub fn entries(&self) -> u64 {
        self.entries
            .as_ref()
            .map_or(0, |entries| entries.len() as u64)
    }

    pub fn bytes(&self) -> u64 {
        self.entries.as_ref().map_or(0, Cache::weight)
    }

    fn report(&self) {
        self.meter.level(Level::LocalEntries, || self.entries());
        self.meter.level(Level::LocalBytes, || self.bytes());
    }
}
