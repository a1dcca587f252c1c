//! Who may refresh an entry: one request at a time, a bounded number at once, and more rarely after
//! each failure.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use super::{cap::semaphore, lookup::Role};
use crate::engine::{
    clock::{Clock, Time},
    entry::Entry,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A refresh that takes longer leaves the pool, so that keys which hang do not hold up the others.
const LONG: Duration = Duration::from_secs(1);
/// How many entries' attempts are remembered. A forgotten entry is only retried early.
const TRACKED: usize = 4096;

pub(super) struct Refreshes {
    pool: Arc<Semaphore>,
    /// Keyed by entry id, so that the entry from a successful refresh starts without a backoff.
    attempts: Mutex<Cache<u64, Attempts>>,
    clock: Clock,
}

#[derive(Clone, Copy, Default)]
struct Attempts {
    made: u32,
    /// `None` while one is running.
    next: Option<Time>,
}

/// A place in the pool.
pub(super) struct Slot(OwnedSemaphorePermit);

/// The right to refresh an entry. The next attempt has to wait a while after this one is dropped.
pub(super) struct Attempt {
    refreshes: Arc<Refreshes>,
    pub entry: Arc<Entry>,
    earlier: u32,
}

impl Refreshes {
    pub fn new(pool: usize, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            pool: semaphore(pool),
            attempts: Mutex::new(Cache::new(TRACKED)),
            clock,
        })
    }

    pub fn slot(&self) -> Option<Slot> {
        self.pool.clone().try_acquire_owned().ok().map(Slot)
    }

    pub fn attempt(self: &Arc<Self>, entry: &Arc<Entry>, now: Time) -> Option<Attempt> {
        let mut attempts = self.attempts.lock();
        let made = match attempts.get(&entry.head.id) {
            Some(&Attempts { made, next }) => next.filter(|&next| next <= now).map(|_| made)?,
            None => 0,
        };
        attempts.insert(entry.head.id, Attempts { made, next: None });
        Some(Attempt {
            refreshes: self.clone(),
            entry: entry.clone(),
            earlier: made,
        })
    }
}

impl Slot {
    /// Ends, and frees the place, once the refresh has run long.
    pub async fn expire(self) {
        sleep(LONG).await;
        drop(self.0);
    }
}

impl Attempt {
    pub fn role(&self) -> Role {
        Role::Refresh {
            replaces: self.entry.head.id,
            first_try: self.earlier == 0,
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        // The backoff is capped at the entry's TTL (or a second, if that is longer), so that a
        // short-lived value is refreshed soon after its origin recovers.
        let longest = self
            .entry
            .head
            .life
            .fresh
            .clamp(2 * FIRST_BACKOFF, MAX_BACKOFF);
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.earlier));
        let attempts = Attempts {
            made: self.earlier.saturating_add(1),
            next: Some(self.refreshes.clock.now() + backoff.min(longest)),
        };
        self.refreshes
            .attempts
            .lock()
            .insert(self.entry.head.id, attempts);
    }
}
