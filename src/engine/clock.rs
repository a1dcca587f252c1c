//! The monotonic clock, as a number that fits an atomic and never overflows.

use std::{
    ops::{Add, Sub},
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use tokio::time::Instant;

/// Nanoseconds since the cache was built. Negative for an entry stored in Redis before that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(i64);

impl Time {
    pub const DAWN: Self = Self(i64::MIN);
    pub const DUSK: Self = Self(i64::MAX);

    /// The time since `earlier`, or zero if `earlier` is in fact later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Default for Time {
    fn default() -> Self {
        Self::DAWN
    }
}

#[inline]
fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub fn now(self) -> Time {
        Time(nanos(self.0.elapsed()))
    }
}

pub(crate) struct AtomicTime(AtomicI64);

impl AtomicTime {
    pub fn new(time: Time) -> Self {
        Self(AtomicI64::new(time.0))
    }

    #[inline]
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }
}
