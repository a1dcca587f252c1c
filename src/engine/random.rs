//! Tokens, ids and epochs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A generator per cache. fastrand's global one will not do: an application that seeds it would
/// give every process the same tokens.
pub(crate) struct Random(AtomicU64);

impl Random {
    pub fn new(seed: u64) -> Self {
        // Mixed first, so that neighbouring seeds do not give the same numbers a step apart.
        Self(AtomicU64::new(fastrand::Rng::with_seed(seed).u64(..)))
    }

    /// Never zero.
    pub fn next(&self) -> u64 {
        fastrand::Rng::with_seed(self.0.fetch_add(1, Relaxed)).u64(1..)
    }
}

pub(super) type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::SeedableRandomState>;

/// A hasher that clients cannot predict, and that a simulation can repeat.
pub(super) fn hasher(seed: u64) -> foldhash::fast::SeedableRandomState {
    foldhash::fast::SeedableRandomState::with_seed(seed, foldhash::SharedSeed::global_fixed())
}
