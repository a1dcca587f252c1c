//! How long a request relies on other processes before it fills without the lease.

use std::time::Duration;

use crate::{
    engine::{clock::Time, hit::Source},
    store::Token,
};

/// After this many failed fills in other processes, it fills without the lease.
const MAX_FAILURES: u8 = 2;
/// And after this many values that it cannot use, or holders that left none.
const MAX_TURNS: u8 = 16;

/// A lease that changed hands within this time was probably given back unused, by a
/// request that had to queue for a permit.
const BRIEF: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Patience {
    /// The lease's holder, and when it was first seen.
    holder: Option<(Token, Time)>,
    /// Whether its fill failed, if it has announced the end of its lease.
    has_failed: Option<bool>,
    waiting_since: Option<Time>,
    failures: u8,
    turns: u8,
}

impl Patience {
    /// Notes that `holder` has the lease, and gives how much longer to wait; `None` to stop
    /// waiting.
    pub fn wait_for(&mut self, holder: Token, now: Time, limit: Duration) -> Option<Duration> {
        match self.holder {
            Some((before, _)) if before == holder => {}
            // The lease changed hands and left no entry behind.
            before => {
                let was_used = before.is_some_and(|(_, since)| now >= since + BRIEF);
                let failed = self.has_failed.take().unwrap_or(was_used) && before.is_some();
                self.failures = self.failures.saturating_add(failed.into());
                self.turns = self.turns.saturating_add(was_used.into());
                self.holder = Some((holder, now));
            }
        }
        let left = limit.saturating_sub(now.since(*self.waiting_since.get_or_insert(now)));
        (self.failures < MAX_FAILURES && self.turns < MAX_TURNS && !left.is_zero()).then_some(left)
    }

    /// How long it has been waiting for other processes.
    pub fn waited(&self, now: Time) -> Duration {
        now.since(self.waiting_since.unwrap_or(now))
    }

    /// Notes that the holder has announced the end of its lease.
    pub fn released(&mut self, failed: bool) {
        self.has_failed = Some(failed);
    }

    /// How the request would have come by an entry that the store gives now.
    pub fn source(&self) -> Source {
        self.waiting_since
            .map_or(Source::Shared, |_| Source::Coalesced)
    }

    /// Notes that the store gave a value of no use, and says whether to ask again.
    pub fn reads_on(&mut self) -> bool {
        (self.holder, self.turns) = (None, self.turns.saturating_add(1));
        self.turns < MAX_TURNS
    }
}
