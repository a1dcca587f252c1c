//! How much data a lane has moved.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Lane;

/// The bytes received, and those of the requests that were answered. Bytes that were only written
/// prove nothing: the kernel takes megabytes for a server that is frozen.
#[derive(Clone, Default)]
pub(super) struct Traffic(Arc<AtomicU64>);

impl Traffic {
    pub fn total(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Relaxed);
    }
}

/// The traffic of each lane to one server.
#[derive(Clone, Default)]
pub(super) struct Lanes([Traffic; Lane::ALL.len()]);

impl Lanes {
    pub fn of(&self, lane: Lane) -> &Traffic {
        &self.0[lane as usize]
    }

    /// The total of the lanes whose traffic may hold up a call on `lane`.
    pub fn ahead_of(&self, lane: Lane) -> u64 {
        let lanes = Lane::ALL.into_iter().filter(|&other| lane.waits_for(other));
        lanes.map(|lane| self.of(lane).total()).sum()
    }
}
