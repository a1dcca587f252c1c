//! What the cache tells about itself: counts for [`Stats`], and the same through `metrics`.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

mod explanation;
#[cfg(feature = "metrics")]
mod export;
mod names;
mod stats;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

pub(crate) use self::names::{Count, Level, Reason, Shed, Timed};
pub use self::{
    explanation::{Decision, Explanation},
    stats::{RouteStats, Stats},
};

const STRIPES: usize = 32;

/// Records events for a cache, under the name of one of its layers.
pub(crate) struct Meter {
    stripes: Arc<[Stripe; STRIPES]>,
    name: Arc<str>,
    #[cfg(feature = "metrics")]
    export: export::Export,
}

/// One thread's part of the counts, which shares no cache line with another's.
#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    counts: [AtomicU64; Count::ALL.len()],
    bypasses: [AtomicU64; Reason::ALL.len()],
    shed: [AtomicU64; Shed::ALL.len()],
    timed: [AtomicU64; Timed::ALL.len()],
    micros: [AtomicU64; Timed::ALL.len()],
}

impl Meter {
    /// The meter of a new cache, which also counts what belongs to no layer.
    pub fn new(namespace: &str) -> Arc<Self> {
        let meter = Self {
            stripes: Arc::default(),
            name: "cache".into(),
            #[cfg(feature = "metrics")]
            export: export::Export::new(namespace, "cache"),
        };
        meter.announce();
        Arc::new(meter)
    }

    /// A meter for a layer of the same cache.
    pub fn named(&self, name: &str) -> Arc<Self> {
        Arc::new(Self {
            stripes: self.stripes.clone(),
            name: name.into(),
            #[cfg(feature = "metrics")]
            export: export::Export::new(self.export.namespace.value(), name),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Shows this meter's counters at zero, now that its name is settled.
    pub fn announce(&self) {
        #[cfg(feature = "metrics")]
        self.export.announce();
    }

    #[inline]
    pub fn count(&self, count: Count) {
        self.stripe().counts[count as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.export.count(count);
    }

    pub fn bypass(&self, reason: Reason) {
        self.stripe().bypasses[reason as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.export.bypasses(reason).increment(1);
    }

    pub fn shed(&self, why: Shed) {
        self.count(Count::Shed);
        self.stripe().shed[why as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.export.shed(why).increment(1);
    }

    /// Tells `metrics` of a route, from the first time that it `is_held_back`.
    pub fn route(&self, name: &str, stats: RouteStats, is_held_back: bool) {
        #[cfg(feature = "metrics")]
        self.export.route(name, stats, is_held_back);
    }

    pub fn time(&self, timed: Timed, took: Duration) {
        let micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        self.stripe().timed[timed as usize].fetch_add(1, Relaxed);
        self.stripe().micros[timed as usize].fetch_add(micros, Relaxed);
        #[cfg(feature = "metrics")]
        self.export.histogram(timed).record(took);
    }

    pub fn level(&self, level: Level, read: impl FnOnce() -> f64) {
        #[cfg(feature = "metrics")]
        self.export.gauge(level).set(read());
    }

    /// How many requests were answered without leaving the process, fresh or stale.
    pub fn quick_hits(&self) -> u64 {
        (self.total(Count::LocalHits)).wrapping_add(self.total(Count::StaleHits))
    }

    fn total(&self, count: Count) -> u64 {
        self.sum(|stripe| &stripe.counts[count as usize])
    }

    fn sum(&self, pick: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        let parts = self.stripes.iter().map(|stripe| pick(stripe).load(Relaxed));
        parts.fold(0, u64::wrapping_add)
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.stripes[THREAD.with(|thread| *thread) % STRIPES]
    }
}
