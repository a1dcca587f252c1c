//! What the cache did with one request, and why.

use super::Meter;
use crate::key_hash::KeyHash;

/// What the cache did with a request. Each is one of the counts in [`Stats`](crate::Stats).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Decision {
    /// Answered fresh from this process's memory.
    LocalHit,
    /// Answered fresh from Redis.
    SharedHit,
    /// Answered with an expired value.
    StaleHit,
    /// Answered by another request's fill, which it waited for.
    Coalesced,
    /// Sent to the origin for lack of an entry.
    Miss,
    /// Sent past the cache.
    Bypass,
    /// Refused, because the origin is overloaded or keeps failing.
    Shed,
    /// Answered as absent, because a guard does not know its id.
    GuardRejection,
}

/// What the cache did with one request, and why. It is an extension of each response from a layer
/// with [`explain`](crate::CacheLayer::explain).
#[derive(Debug, Clone, Copy)]
pub struct Explanation {
    pub(crate) decision: Decision,
    pub(crate) reason: Option<&'static str>,
    pub(crate) key: Option<KeyHash>,
    pub(crate) ttl: Option<i64>,
}

impl Explanation {
    pub(crate) fn of(decision: Decision) -> Self {
        Self {
            decision,
            reason: None,
            key: None,
            ttl: None,
        }
    }

    /// What the cache did.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// For a bypass, its reason as [`Stats::bypasses`](crate::Stats::bypasses) names it. For a miss,
    /// `cold`, `expired`, `invalidated`, `variant`, or `alone` if it could not share a fill. For a
    /// request that was shed, a name from [`Stats::shed_reasons`](crate::Stats::shed_reasons).
    pub fn reason(&self) -> Option<&'static str> {
        self.reason
    }

    /// The hash of the entry's key, as `cache-aside inspect` takes it. `None` if the request got no
    /// further than a bypass or a guard.
    pub fn key(&self) -> Option<String> {
        self.key.as_ref().map(KeyHash::to_string)
    }

    /// If an entry was served, the seconds until it expires, rounded down. Negative if it has.
    pub fn ttl(&self) -> Option<i64> {
        self.ttl
    }

    /// Whether [`log`](Self::log) may be heard. While it is not, asking costs one load.
    #[inline]
    pub(crate) fn is_logged() -> bool {
        tracing::enabled!(target: TARGET, tracing::Level::DEBUG)
    }

    pub(crate) fn log(&self, meter: &Meter, route: Option<&str>) {
        let (decision, reason, ttl) = (self.decision, self.reason, self.ttl);
        let key = self.key.map(tracing::field::display);
        tracing::debug!(target: TARGET, layer = meter.name(), route, ?decision, reason, key, ttl, "decided");
    }
}

const TARGET: &str = "tower_cache_aside::decision";
