//! How long an entry is fresh, and how long it is kept after that.

use std::time::Duration;

use crate::policy::{FOREVER, Policy};

/// Dragonfly cuts any TTL to this, about 8.5 years, and does not say so.
const LONGEST_TTL: Duration = Duration::from_secs((1 << 28) - 1);
/// The most that an entry lives, so that its TTL tells its age on such a server too.
const LONGEST_LIFE: Duration = Duration::from_secs(8 * 365 * 24 * 3600);

/// What the origin said about a result's lifetime. It overrides the policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Declared {
    pub ttl: Option<Duration>,
    pub stale: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// How long past its expiry a value is kept, to ask the origin whether it changed.
    pub retention: Duration,
    /// Whether `ttl` has had its jitter already, as when a 304 renews an entry. Applying jitter
    /// again would shrink it with each renewal.
    pub is_jittered: bool,
    /// Whether `ttl` is a directive's, and so also ends what is built from the entry.
    pub is_directed: bool,
}

/// How long an entry is fresh and may be stale, in whole milliseconds as the store keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub fresh: Duration,
    /// Fresh and stale together: the entry's TTL in the store.
    pub total: Duration,
    /// The stale limits. Where one is `None`, the reader's policy decides, so that a mutex policy
    /// serves nothing stale whatever policy wrote the entry.
    pub stale: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// What it passes on under any policy: a directive's lifetime, its own or an inherited one.
    pub limit: Option<Limit>,
}

/// When whatever is built from an entry has to expire, and when it may not even be served stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limit<T = Duration> {
    pub fresh: T,
    pub total: T,
}

impl<T: Ord + Copy> Limit<T> {
    /// Allows nothing after `end`, not even as stale.
    pub fn at(end: T) -> Self {
        let (fresh, total) = (end, end);
        Self { fresh, total }
    }

    pub fn earlier(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).reduce(|one, other| Self {
            fresh: one.fresh.min(other.fresh),
            total: one.total.min(other.total),
        })
    }

    pub fn map<U>(self, change: impl Fn(T) -> U) -> Limit<U> {
        let (fresh, total) = (change(self.fresh), change(self.total));
        Limit { fresh, total }
    }
}

impl Lifetime {
    /// `None` if the TTL is zero, and the result is kept neither as stale nor for revalidation.
    pub fn new(policy: &Policy, absent: bool, declared: Declared) -> Option<Self> {
        if absent && declared.ttl.is_none() && policy.null_ttl == Some(Duration::ZERO) {
            // With a `null_ttl` of zero, absence is not kept. But its waiters must still get it,
            // and it must still replace a stale value, so it gets a lifetime that is already over.
            let mut over = Self::fixed(Duration::ZERO);
            (over.fresh, over.total) = (Duration::ZERO, Duration::ZERO);
            return Some(over);
        }
        let ttl = declared.ttl.unwrap_or(policy.ttl(absent));
        let retention = match absent {
            true => Duration::ZERO,
            false => declared.retention,
        };
        let is_spent = ttl.is_zero() && declared.stale.is_none_or(|stale| stale.is_zero());
        if is_spent && (declared.ttl.is_none() || retention.is_zero()) {
            return None;
        }
        let limit =
            |declared: Option<Duration>| declared.or(absent.then_some(Duration::ZERO)).map(rounded);
        let mut life = Self {
            stale: limit(declared.stale),
            stale_if_error: limit(declared.stale_if_error),
            ..Self::fixed(match declared.is_jittered {
                true => ttl,
                false => policy.jittered(ttl),
            })
        };
        if is_spent {
            // It is stored only to be revalidated, on each use.
            (life.fresh, life.stale) = (Duration::ZERO, Some(Duration::ZERO));
        }
        let stale = (life.stale.unwrap_or(policy.stale_for)).max(life.error_limit(policy));
        life.total = rounded(life.total + rounded(stale.max(retention)));
        life.limit = declared.is_directed.then(|| life.as_limit(policy));
        Some(life)
    }

    /// Fresh for `ttl`, and never stale.
    pub fn fixed(ttl: Duration) -> Self {
        let fresh = rounded(ttl).max(Duration::from_millis(1));
        Self {
            fresh,
            total: fresh,
            stale: Some(Duration::ZERO),
            stale_if_error: Some(Duration::ZERO),
            limit: None,
        }
    }

    /// Cuts the life to `limit`, and passes that on.
    pub fn within(self, limit: Limit) -> Self {
        let limit = limit.map(rounded);
        Self {
            fresh: self.fresh.min(limit.fresh),
            total: self.total.min(limit.total),
            limit: Limit::earlier(self.limit, Some(limit)),
            ..self
        }
    }

    /// The age of an entry whose TTL has `left` to run.
    pub fn age(&self, left: Duration) -> Duration {
        // Earlier releases gave `never_expire` a hundred years, of which a server may have kept less.
        let was_cut = self.total >= FOREVER && left <= LONGEST_TTL;
        (if was_cut { LONGEST_TTL } else { self.total }).saturating_sub(left)
    }

    /// The limit by which nothing is served that `policy` would not serve of this entry.
    pub fn as_limit(&self, policy: &Policy) -> Limit {
        let fresh = self.fresh;
        let total = fresh + rounded(self.fallback_limit(policy));
        Limit { fresh, total }
    }

    /// How long past its expiry the entry is served during its refresh.
    pub fn stale_limit(&self, policy: &Policy) -> Duration {
        self.stale
            .unwrap_or(policy.stale_for)
            .min(self.total - self.fresh)
    }

    /// How long past its expiry the entry stands in for a fill that failed.
    pub fn fallback_limit(&self, policy: &Policy) -> Duration {
        let kept = self.total - self.fresh;
        (self.error_limit(policy).min(kept)).max(self.stale_limit(policy))
    }

    fn error_limit(&self, policy: &Policy) -> Duration {
        self.stale_if_error.unwrap_or(policy.stale_if_error)
    }
}

fn rounded(duration: Duration) -> Duration {
    Duration::from_millis(duration.min(LONGEST_LIFE).as_millis() as u64)
}

#[cfg(test)]
mod tests;
