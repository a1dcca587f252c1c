//! The local tier: entries in this process's memory, bounded in bytes.
//!
//! It is cut into shards, so that threads seldom wait for one another. With fixed shares, a few large
//! entries could overflow one shard while the others are empty, so a full shard borrows their room.

use std::{
    hash::{BuildHasher, BuildHasherDefault, Hash, Hasher},
    iter::repeat_n,
    ptr,
    sync::Arc,
};

use foldhash::fast::SeedableRandomState;
use parking_lot::Mutex;
use quick_cache::{Equivalent, OptionsBuilder, Weighter, sync::Cache};

use super::{Entry, key::Key};
use crate::{
    engine::random::hasher,
    observe::{Level, Meter},
    settings::Settings,
};

type Shard = Cache<Hashed<Box<[u8]>>, Arc<Entry>, ByWeight, BuildHasherDefault<Unchanged>>;

pub(crate) struct LocalTier {
    /// A power of two of them; none when the tier is turned off.
    shards: Box<[Shard]>,
    capacity: u64,
    hasher: SeedableRandomState,
    resizing: Mutex<()>,
    meter: Arc<Meter>,
}

/// A key with its hash, which picks the shard and then the place in it.
#[derive(PartialEq, Eq)]
struct Hashed<K>(u64, K);

impl<K> Hash for Hashed<K> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

/// Gives the hash of a [`Hashed`] as it is.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, _: &[u8]) {}

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl Equivalent<Hashed<Box<[u8]>>> for Hashed<&[u8]> {
    #[inline]
    fn equivalent(&self, held: &Hashed<Box<[u8]>>) -> bool {
        *self.1 == *held.1
    }
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Hashed<Box<[u8]>>, Arc<Entry>> for ByWeight {
    fn weight(&self, key: &Hashed<Box<[u8]>>, entry: &Arc<Entry>) -> u64 {
        entry.weight(key.1.len()) as u64
    }
}

impl LocalTier {
    pub fn new(settings: &Settings, meter: Arc<Meter>, seed: u64) -> Self {
        let capacity = settings.local_capacity;
        // quick_cache silently refuses an entry that outweighs its shard.
        let count = 1 << (capacity / (2 * settings.max_body)).clamp(1, 64).ilog2();
        let options = OptionsBuilder::new()
            .shards(1)
            .weight_capacity((capacity / count) as u64)
            .estimated_items_capacity((capacity / 2048).clamp(64, 1 << 24) / count)
            .build();
        let options = options.ok().filter(|_| capacity > 0);
        let shard = |it| Cache::with_options(it, ByWeight, <_>::default(), <_>::default());
        Self {
            shards: repeat_n(options, count).flatten().map(shard).collect(),
            capacity: capacity as u64,
            hasher: hasher(seed),
            resizing: Mutex::default(),
            meter,
        }
    }

    #[inline]
    fn locate<'a>(&self, key: &'a Key) -> Option<(&Shard, Hashed<&'a [u8]>)> {
        let mask = self.shards.len().checked_sub(1)?;
        let hash = self.hasher.hash_one(key.as_bytes());
        // By its middle, since a shard's table goes by both ends.
        let shard = self.shards.get((hash >> 32) as usize & mask)?;
        Some((shard, Hashed(hash, key.as_bytes())))
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        let (shard, key) = self.locate(key)?;
        shard.get(&key)
    }

    pub fn insert(&self, key: &Key, entry: &Arc<Entry>) {
        if let Some((shard, Hashed(hash, key))) = self.locate(key) {
            self.make_room(shard, entry.weight(key.len()) as u64);
            shard.insert(Hashed(hash, key.into()), entry.clone());
            self.report();
        }
    }

    /// While an eighth of the tier is free, a shard that is full gets room from the others. Once
    /// the tier is full, each goes back to an equal share, and evicts within it.
    fn make_room(&self, shard: &Shard, weight: u64) {
        if shard.weight() + weight <= shard.capacity() / 32 * 31 {
            return;
        }
        let Some(_resizing) = self.resizing.try_lock() else {
            return;
        };
        let count = self.shards.len() as u64;
        let free = self.capacity.saturating_sub(self.bytes() + weight);
        if free >= self.capacity / 8 {
            for other in &self.shards {
                let incoming = if ptr::eq(other, shard) { weight } else { 0 };
                other.set_capacity(other.weight() + incoming + free / count);
            }
        } else if shard.capacity() < self.capacity / count {
            let share = self.capacity / count;
            self.shards.iter().for_each(|it| it.set_capacity(share));
        }
    }

    /// Removes `entry`, but not a newer one that has replaced it under the same key.
    pub fn remove(&self, key: &Key, entry: &Entry) {
        if let Some((shard, key)) = self.locate(key) {
            shard.remove_if(&key, |held| held.head.id == entry.head.id);
            self.report();
        }
    }

    pub fn clear(&self) {
        self.shards.iter().for_each(Cache::clear);
        self.report();
    }

    pub fn entries(&self) -> u64 {
        self.shards.iter().map(|shard| shard.len() as u64).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(Cache::weight).sum()
    }

    fn report(&self) {
        self.meter
            .level(Level::LocalEntries, || self.entries() as f64);
        self.meter.level(Level::LocalBytes, || self.bytes() as f64);
    }
}
