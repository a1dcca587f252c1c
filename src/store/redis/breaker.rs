//! Stops requests from paying for a server that keeps failing.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::net::Lane;

/// How many failures in a row open the breaker.
const THRESHOLD: u32 = 3;

#[derive(Default)]
pub(super) struct Breaker {
    /// Counted apart for entries and the log, or successful heartbeats would reset the entries'
    /// count.
    failures: [AtomicU32; 2],
    open: AtomicBool,
    /// A key that failed here: the probe needs one in a slot of this server.
    witness: Mutex<Vec<u8>>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    /// Resets the lane's count of failures. Only a probe closes an open breaker, since one working
    /// connection says nothing of the other.
    pub fn succeeded(&self, lane: Lane) {
        if let Some(failures) = self.failures(lane) {
            failures.store(0, Relaxed);
        }
    }

    /// Counts a failure, and says whether it opened the breaker.
    pub fn failed(&self, lane: Lane, key: &[u8]) -> bool {
        let Some(failures) = self.failures(lane) else {
            return false;
        };
        key.clone_into(&mut self.witness.lock());
        failures.fetch_add(1, Relaxed) >= THRESHOLD - 1 && !self.open.swap(true, Relaxed)
    }

    /// `None` for the lanes of large values: a link too slow for them may serve other keys well.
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
