//! What the cache tells about itself: counts for [`Stats`], and the same through `metrics`.

mod counts;
mod explanation;
#[cfg(feature = "metrics")]
mod export;
mod reason;
mod stats;

use std::{sync::Arc, time::Duration};

use self::counts::Counts;
pub(crate) use self::{
    counts::Count,
    reason::{Reason, Shed},
};
pub use self::{
    explanation::{Decision, Explanation},
    stats::{RouteStats, Stats},
};

/// Records events for a cache, under the name of one of its layers.
pub(crate) struct Meter {
    counts: Arc<Counts>,
    name: Arc<str>,
    #[cfg(feature = "metrics")]
    export: export::Export,
}

/// Something that is both counted and timed.
#[derive(Clone, Copy)]
pub(crate) enum Timed {
    Fill,
    #[cfg(feature = "redis")]
    RedisCall,
}

/// A level that [`Stats`] reads on demand, and that `metrics` has to be told.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    LocalBytes,
    LocalEntries,
    #[cfg(feature = "redis")]
    OpenBreakers,
}

impl Meter {
    /// The meter of a new cache, which also counts what belongs to no layer.
    pub fn new(namespace: &str) -> Arc<Self> {
        #[cfg(not(feature = "metrics"))]
        let _ = namespace;
        Arc::new(Self {
            counts: Arc::default(),
            name: "cache".into(),
            #[cfg(feature = "metrics")]
            export: export::Export::new(namespace.into(), "cache".into()),
        })
    }

    /// A meter for a layer of the same cache.
    pub fn named(&self, name: &str) -> Arc<Self> {
        Arc::new(Self {
            counts: self.counts.clone(),
            name: name.into(),
            #[cfg(feature = "metrics")]
            export: self.export.named(name.into()),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn count(&self, count: Count) {
        self.counts.add(count, 1);
        #[cfg(feature = "metrics")]
        self.export.count(count);
    }

    pub fn bypass(&self, reason: Reason) {
        self.counts.bypass(reason);
        #[cfg(feature = "metrics")]
        self.export.bypass(reason);
    }

    pub fn shed(&self, why: Shed) {
        self.count(Count::Shed);
        self.counts.shed(why);
        #[cfg(feature = "metrics")]
        self.export.shed(why);
    }

    /// Tells `metrics` of a route, from the first time that it `is_held_back`.
    pub fn route(&self, name: &str, stats: RouteStats, is_held_back: bool) {
        #[cfg(feature = "metrics")]
        self.export.route(name, stats, is_held_back);
        #[cfg(not(feature = "metrics"))]
        let _ = (name, stats, is_held_back);
    }

    pub fn time(&self, timed: Timed, took: Duration) {
        let (events, micros) = match timed {
            Timed::Fill => (Count::Fills, Count::FillMicros),
            #[cfg(feature = "redis")]
            Timed::RedisCall => (Count::RedisCalls, Count::RedisMicros),
        };
        self.counts.add(events, 1);
        self.counts
            .add(micros, u64::try_from(took.as_micros()).unwrap_or(u64::MAX));
        #[cfg(feature = "metrics")]
        self.export.time(timed, took);
    }

    pub fn level(&self, level: Level, read: impl FnOnce() -> u64) {
        #[cfg(feature = "metrics")]
        self.export.level(level, read());
        #[cfg(not(feature = "metrics"))]
        let _ = (level, read);
    }

    /// How many requests were answered without leaving the process, fresh or stale.
    pub fn quick_hits(&self) -> u64 {
        let hits = self.counts.total(Count::LocalHits);
        hits.wrapping_add(self.counts.total(Count::StaleHits))
    }

    /// The counts so far; the levels are left at zero.
    pub fn stats(&self) -> Stats {
        Stats::read(&self.counts)
    }
}
