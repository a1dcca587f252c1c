//! The snapshot that [`Cache::stats`](crate::Cache::stats) gives.

use std::{collections::BTreeMap, time::Duration};

use super::{Count, Meter, Reason, Shed, Timed};

/// What one cache in this process has done since it was built, and its present levels.
///
/// A request that got an answer counts in exactly one of `local_hits`, `shared_hits`, `stale_hits`,
/// `coalesced`, `misses`, `bypasses`, `shed` and `guard_rejections`.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests answered fresh from this process's memory.
    pub local_hits: u64,
    /// Requests answered fresh from Redis.
    pub shared_hits: u64,
    /// Requests answered with an expired value.
    pub stale_hits: u64,
    /// Requests that waited for another request's fill, in any process.
    pub coalesced: u64,
    /// Those of the four above that were answered with absence.
    pub absent_hits: u64,
    /// Requests that called the origin for lack of an entry.
    pub misses: u64,
    /// Requests that went past the cache, by the reason that `Cache-Status` gives.
    pub bypasses: BTreeMap<&'static str, u64>,
    /// Requests that were refused, to protect the origin.
    pub shed: u64,
    /// The same [by reason](crate::manual::policies#who-is-shed): `cap`, `failing` or `stuck`.
    pub shed_reasons: BTreeMap<&'static str, u64>,
    /// Ids that a guard rejected.
    pub guard_rejections: u64,
    /// Fills that ended, refreshes included.
    pub fills: u64,
    /// Those of the fills that failed: a server error, a 429, an error, a panic, a torn body, a timeout.
    pub failed_fills: u64,
    /// The time that all fills took.
    pub fill_time: Duration,
    /// Fills begun in the background, for a stale or nearly expired entry.
    pub refreshes: u64,
    /// Hits that were [compared with the origin](crate::Policy::audit), and requests of a
    /// [dry run](crate::CacheLayer::dry_run) that would have been answered from the cache.
    pub audits: u64,
    /// Those of the audits whose entry differed from the origin's answer, with no invalidation to
    /// explain it. Each is counted one window after its audit.
    pub mismatches: u64,
    /// Invalidations asked for, by a call or by a write request.
    pub invalidations: u64,
    /// Those of the invalidations that Redis did not take at once. They are replayed.
    pub failed_invalidations: u64,
    /// Calls sent to Redis, heartbeats included.
    pub redis_calls: u64,
    /// Calls that failed or ran out of time, and failures to find a cluster or a sentinel's primary.
    pub redis_errors: u64,
    /// The time that all calls to Redis took.
    pub redis_time: Duration,
    /// Redis shards that requests are skipping now.
    pub open_breakers: u64,
    /// Entries in the local tier now.
    pub local_entries: u64,
    /// The bytes that they count against its capacity.
    pub local_bytes: u64,
    /// The [routes](crate::manual::policies#routes) that have called the origin lately, by name.
    pub routes: BTreeMap<String, RouteStats>,
}

/// One route's calls to the origin now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteStats {
    /// How many it may have at once. That is the origin cap, unless the route is
    /// [paced](crate::CacheBuilder::pacing).
    pub pace: u64,
    /// Those at the origin.
    pub running: u64,
    /// Those that wait in the cache, each for all the callers of one key.
    pub queued: u64,
}

impl Meter {
    /// The counts so far; the levels are left at zero.
    pub fn stats(&self) -> Stats {
        let bypasses = |&why: &Reason| (why.name(), self.sum(|it| &it.bypasses[why as usize]));
        let shed = |&why: &Shed| (why.name(), self.sum(|it| &it.shed[why as usize]));
        let happened = |&(_, count): &(&str, u64)| count > 0;
        let events = |timed: Timed| self.sum(|it| &it.timed[timed as usize]);
        let time = |timed: Timed| Duration::from_micros(self.sum(|it| &it.micros[timed as usize]));
        Stats {
            local_hits: self.total(Count::LocalHits),
            shared_hits: self.total(Count::SharedHits),
            stale_hits: self.total(Count::StaleHits),
            coalesced: self.total(Count::Coalesced),
            absent_hits: self.total(Count::AbsentHits),
            misses: self.total(Count::Misses),
            bypasses: Reason::ALL.iter().map(bypasses).filter(happened).collect(),
            shed: self.total(Count::Shed),
            shed_reasons: Shed::ALL.iter().map(shed).filter(happened).collect(),
            guard_rejections: self.total(Count::GuardRejections),
            fills: events(Timed::Fill),
            failed_fills: self.total(Count::FailedFills),
            fill_time: time(Timed::Fill),
            refreshes: self.total(Count::Refreshes),
            audits: self.total(Count::Audits),
            mismatches: self.total(Count::Mismatches),
            invalidations: self.total(Count::Invalidations),
            failed_invalidations: self.total(Count::FailedInvalidations),
            redis_calls: events(Timed::RedisCall),
            redis_errors: self.total(Count::RedisErrors),
            redis_time: time(Timed::RedisCall),
            ..Stats::default()
        }
    }
}
