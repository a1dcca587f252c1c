//! Counters that threads add to without sharing a cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::{Reason, Shed};

/// The fields of [`Stats`](super::Stats) say what each one counts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Count {
    LocalHits,
    SharedHits,
    StaleHits,
    AbsentHits,
    Coalesced,
    Misses,
    Fills,
    FillMicros,
    FailedFills,
    Refreshes,
    Audits,
    Mismatches,
    Shed,
    GuardRejections,
    RedisCalls,
    RedisMicros,
    RedisErrors,
    Invalidations,
    FailedInvalidations,
}

impl Count {
    pub const KINDS: usize = Self::FailedInvalidations as usize + 1;
}

const STRIPES: usize = 32;

#[derive(Default)]
pub(super) struct Counts([Stripe; STRIPES]);

#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    counts: [AtomicU64; Count::KINDS],
    bypasses: [AtomicU64; Reason::ALL.len()],
    shed: [AtomicU64; Shed::ALL.len()],
}

impl Counts {
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        self.stripe().counts[count as usize].fetch_add(amount, Relaxed);
    }

    pub fn bypass(&self, reason: Reason) {
        self.stripe().bypasses[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn shed(&self, why: Shed) {
        self.stripe().shed[why as usize].fetch_add(1, Relaxed);
    }

    pub fn shed_for(&self, why: Shed) -> u64 {
        self.sum(|stripe| &stripe.shed[why as usize])
    }

    pub fn total(&self, count: Count) -> u64 {
        self.sum(|stripe| &stripe.counts[count as usize])
    }

    pub fn bypasses(&self, reason: Reason) -> u64 {
        self.sum(|stripe| &stripe.bypasses[reason as usize])
    }

    fn sum(&self, pick: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        self.0
            .iter()
            .map(|stripe| pick(stripe).load(Relaxed))
            .fold(0, u64::wrapping_add)
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.0[THREAD.with(|thread| *thread) % STRIPES]
    }
}
