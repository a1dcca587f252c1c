//! How long a flight relies on other processes before it fills without the lease.

use std::time::Duration;

use crate::{engine::clock::Time, store::Token};

/// After this many failed fills in other processes, the flight fills without the lease.
const MAX_FAILURES: u8 = 2;
/// After reading this many values that no waiter can use, the flight fills without the lease.
const MAX_USELESS_READS: u8 = 8;

/// A lease that was held for less than this was probably given back unused, by a batch that had
/// to queue for a permit.
const BRIEF: Duration = Duration::from_millis(50);

/// What has happened since a waiter last got anything.
#[derive(Default)]
pub(super) struct Patience {
    /// The lease's holder, and the time from which a change of holder counts as a failed fill.
    holder: Option<(Token, Time)>,
    waiting_since: Option<Time>,
    failures: u8,
    reads: u8,
}

impl Patience {
    /// Notes that `holder` has the lease, and gives how much longer to wait; `None` to stop
    /// waiting.
    pub fn wait_for(&mut self, holder: Token, now: Time, limit: Duration) -> Option<Duration> {
        match self.holder {
            Some((before, _)) if before == holder => {}
            // The lease changed hands and left no entry behind.
            before => {
                let failed = before.is_some_and(|(_, counts_from)| now >= counts_from);
                self.failures = self.failures.saturating_add(failed.into());
                self.holder = Some((holder, now + BRIEF));
            }
        }
        let left = limit.saturating_sub(now.since(*self.waiting_since.get_or_insert(now)));
        (self.failures < MAX_FAILURES && !left.is_zero()).then_some(left)
    }

    /// Notes that the holder has said that the origin failed.
    pub fn holder_failed(&mut self) {
        self.holder = self.holder.map(|(holder, _)| (holder, Time::DAWN));
    }

    /// Notes that the store gave a value, and says whether the flight had waited for it.
    pub fn read(&mut self) -> bool {
        self.reads = self.reads.saturating_add(1);
        self.holder.take().is_some()
    }

    pub fn has_read_enough(&self) -> bool {
        self.reads >= MAX_USELESS_READS
    }
}
