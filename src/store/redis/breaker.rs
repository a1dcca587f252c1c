//! Stops requests from paying for a server that keeps failing.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::net::Lane;

/// Failures in a row that open it.
const THRESHOLD: u32 = 3;

#[derive(Default)]
pub(super) struct Breaker {
    /// Of entries and of the log apart, or heartbeats would hide the failures of entries.
    failures: [AtomicU32; 2],
    open: AtomicBool,
    /// A key that failed here: the probe needs one in a slot of this server.
    witness: Mutex<Vec<u8>>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    /// Only a probe closes an open breaker: one working connection says nothing of the other.
    pub fn succeeded(&self, lane: Lane) {
        if let Some(failures) = self.failures(lane) {
            failures.store(0, Relaxed);
        }
    }

    /// Says whether this failure opened it.
    pub fn failed(&self, lane: Lane, key: &[u8]) -> bool {
        let Some(failures) = self.failures(lane) else {
            return false;
        };
        key.clone_into(&mut self.witness.lock());
        failures.fetch_add(1, Relaxed) >= THRESHOLD - 1 && !self.open.swap(true, Relaxed)
    }

    /// Large values have no say: a link that is too slow for them may serve every other key well.
    fn failures(&self, lane: Lane) -> Option<&AtomicU32> {
        match lane {
            Lane::Entries => Some(&self.failures[0]),
            Lane::Log => Some(&self.failures[1]),
            _ => None,
        }
    }

    /// A key that is never written, in the slot of one that failed.
    pub fn probe_key(&self) -> Vec<u8> {
        [&self.witness.lock()[..], b":probe"].concat()
    }

    pub fn close(&self) {
        self.failures
            .iter()
            .for_each(|failures| failures.store(0, Relaxed));
        self.open.store(false, Relaxed);
    }
}
