//! How long entries live, and what happens when they expire.

use std::time::Duration;

use crate::settings::{DAY, TICK};

/// The longest span the cache counts with, and what "never" means. Redis's TTL is the only clock
/// that processes share, so even an entry that never expires needs one.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// How long entries live, and what callers get once they have expired.
///
/// A *fill* is a call to the origin, your handler or loader, whose result is meant for the cache.
/// The manual helps to [choose a policy](crate::manual::policies), and has
/// [the defaults](crate::manual::settings#policy) and the fields for a file.
///
/// ```
/// use std::time::Duration;
/// use tower_cache_aside::Policy;
///
/// let prices = Policy::mutex(Duration::from_secs(60));
/// let menu = Policy::logical_expire(Duration::from_secs(300))
///     .stale_for(Duration::from_secs(3600))
///     .null_ttl(Duration::from_secs(5));
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Policy {
    ttl: Duration,
    pub(crate) stale_for: Duration,
    pub(crate) stale_if_error: Duration,
    pub(crate) stale_after: Option<Duration>,
    pub(crate) stale_if_unverified: bool,
    pub(crate) propagate_expiry: bool,
    fill_timeout: Option<Duration>,
    pub(crate) revalidate_for: Option<Duration>,
    pub(crate) null_ttl: Option<Duration>,
    jitter: f64,
    early_refresh: f64,
    audit: f64,
}

impl Policy {
    /// An expired value is not served: one caller among all processes fills while the others wait.
    ///
    /// A page that is built from the value may outlive it, unless you add
    /// [`propagate_expiry`](Self::propagate_expiry).
    ///
    /// With a `ttl` of zero, only responses that state their own lifetime are stored or shared.
    #[doc(alias("single_flight", "singleflight", "coalesce", "dogpile", "stampede"))]
    pub const fn mutex(ttl: Duration) -> Self {
        Self {
            ttl,
            stale_for: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            stale_after: None,
            stale_if_unverified: false,
            propagate_expiry: false,
            fill_timeout: None,
            revalidate_for: None,
            null_ttl: None,
            jitter: 0.1,
            early_refresh: 0.0,
            audit: 0.0,
        }
    }

    /// An expired value is served at once while one process refreshes it in the background, for up
    /// to ten times `ttl` unless [`stale_for`](Self::stale_for) says otherwise. A cold key
    /// is filled as under [`mutex`](Self::mutex).
    #[doc(alias = "stale_while_revalidate")]
    pub const fn logical_expire(ttl: Duration) -> Self {
        Self::mutex(ttl).stale_for(ttl.saturating_mul(10))
    }

    /// The hard limit on how long past its expiry a value is served during a refresh. On a mutex
    /// policy, this turns logical expiry on.
    pub const fn stale_for(mut self, limit: Duration) -> Self {
        self.stale_for = limit;
        self
    }

    /// Lifts the stale limit: a value stays until it is replaced, invalidated or evicted.
    pub const fn never_expire(self) -> Self {
        self.stale_for(FOREVER)
    }

    /// How long past its expiry a value may stand in for a fill that failed or was shed.
    pub const fn stale_if_error(mut self, limit: Duration) -> Self {
        self.stale_if_error = limit;
        self
    }

    /// How long a caller waits for a fill if [`stale_if_error`](Self::stale_if_error) has a value
    /// for it. It then gets that value, and the fill goes on.
    ///
    /// In `Values::get` and `get_many`, this does not free the one caller whose own loader is
    /// running, because that load cannot go on without its caller.
    pub const fn stale_after(mut self, wait: Duration) -> Self {
        self.stale_after = Some(wait);
        self
    }

    /// Lets entries outlast a restart or a long outage of Redis, as stale values. An entry that
    /// [cannot be verified](crate::manual::invalidation#entries-that-cannot-be-verified) then counts
    /// as expired, not invalid, so `stale_for` and `stale_if_error` apply.
    ///
    /// The price is that a value may be served after an invalidation which this process never heard
    /// of. One that it knows of always holds.
    pub const fn stale_if_unverified(mut self) -> Self {
        self.stale_if_unverified = true;
        self
    }

    /// Makes [whatever is built from an entry](crate::manual::invalidation#entries-built-from-other-entries)
    /// expire with it, so a page of 200 rows lives only as long as its oldest. A fill that finds the
    /// entry stale waits for the fresh one.
    pub const fn propagate_expiry(mut self) -> Self {
        self.propagate_expiry = true;
        self
    }

    /// How long others wait for one fill, in place of the
    /// [cache's limit](crate::CacheBuilder::fill_timeout). Past it the fill counts as failed, and
    /// the next caller takes its turn. Clamped to 1 ms to a day.
    pub const fn fill_timeout(mut self, limit: Duration) -> Self {
        self.fill_timeout = Some(limit);
        self
    }

    /// How long past its expiry an HTTP response with an `ETag` or `Last-Modified` is kept, though
    /// not served. The fill then asks the origin whether it changed, and a 304 renews the entry.
    /// An invalidated entry is always fetched whole.
    pub const fn revalidate_for(mut self, limit: Duration) -> Self {
        self.revalidate_for = Some(limit);
        self
    }

    /// How long absence (404, 410, `NOT_FOUND`, `None`) is stored; with zero, only the callers that
    /// waited for it share it. The policy never serves absence stale.
    #[doc(alias("negative_caching", "negative_ttl"))]
    pub const fn null_ttl(mut self, ttl: Duration) -> Self {
        self.null_ttl = Some(ttl);
        self
    }

    /// Shortens each lifetime by a random share of at most `fraction`, so that entries filled
    /// together do not expire together. Clamped to 0 to 1.
    pub const fn jitter(mut self, fraction: f64) -> Self {
        self.jitter = fraction.max(0.0).min(1.0);
        self
    }

    /// Lets a hit start a background refresh shortly before expiry (XFetch), so that a hot key
    /// never expires. The chance rises as the time left nears `beta` times the duration of the last
    /// fill; 1.0 suits most loads, and 0 turns it off.
    pub const fn early_refresh(mut self, beta: f64) -> Self {
        self.early_refresh = beta.max(0.0);
        self
    }

    /// Also sends this share of fresh hits to the origin, and [compares the two](crate::manual::audits).
    /// A difference that no invalidation explains counts in [`Stats::mismatches`](crate::Stats::mismatches).
    /// The audit runs in the background, except for a row of a `Values`. Clamped to 0 to 1.
    pub const fn audit(mut self, fraction: f64) -> Self {
        self.audit = fraction.max(0.0).min(1.0);
        self
    }

    /// Draws whether this hit is audited.
    #[inline]
    pub(crate) fn audits(&self) -> bool {
        self.audit > 0.0 && fastrand::f64() < self.audit
    }

    pub(crate) fn ttl(&self, absent: bool) -> Duration {
        match (absent, self.null_ttl) {
            (false, _) => self.ttl,
            (true, Some(null_ttl)) => null_ttl,
            (true, None) => self.ttl.min(Duration::from_secs(30)),
        }
    }

    pub(crate) fn fill_limit(&self) -> Option<Duration> {
        self.fill_timeout.map(|limit| limit.clamp(TICK, DAY))
    }

    pub(crate) fn jittered(&self, ttl: Duration) -> Duration {
        ttl.min(FOREVER)
            .mul_f64(1.0 - self.jitter * fastrand::f64())
    }

    /// Draws whether this hit refreshes an entry with `left` to live, whose fill took `cost`.
    #[inline]
    pub(crate) fn refreshes_early(&self, left: impl FnOnce() -> Duration, cost: Duration) -> bool {
        self.early_refresh > 0.0
            && cost.as_secs_f64() * self.early_refresh * -fastrand::f64().ln()
                >= left().as_secs_f64()
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Policy {
    fn deserialize<D: serde::Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        use crate::file::{UNKNOWN, factor, flag, read, share, time};

        let mut policy = Self::mutex(Duration::ZERO);
        // These depend on each other, and may come in any order.
        let (mut ttl, mut stale_for, mut never_expire) = (None, None, false);
        let mut expiry: fn(Duration) -> Self = Self::mutex;
        read(table, |name, text| {
            match name {
                "ttl" => ttl = Some(time(text)?),
                "expiry" if text.eq_ignore_ascii_case("mutex") => expiry = Self::mutex,
                "expiry" if text.eq_ignore_ascii_case("logical") => expiry = Self::logical_expire,
                "expiry" => return Err("expected mutex or logical"),
                "stale_for" => stale_for = Some(time(text)?),
                "never_expire" => never_expire = flag(text)?,
                "stale_if_error" => policy.stale_if_error = time(text)?,
                "stale_after" => policy.stale_after = Some(time(text)?),
                "stale_if_unverified" => policy.stale_if_unverified = flag(text)?,
                "propagate_expiry" => policy.propagate_expiry = flag(text)?,
                "fill_timeout" => policy.fill_timeout = Some(time(text)?),
                "revalidate_for" => policy.revalidate_for = Some(time(text)?),
                "null_ttl" => policy.null_ttl = Some(time(text)?),
                "jitter" => policy.jitter = share(text)?,
                "early_refresh" => policy.early_refresh = factor(text)?,
                "audit" => policy.audit = share(text)?,
                _ => return Err(UNKNOWN),
            }
            Ok(())
        })?;
        policy.ttl = ttl.ok_or_else(|| serde::de::Error::missing_field("ttl"))?;
        let limit = never_expire.then_some(FOREVER).or(stale_for);
        Ok(policy.stale_for(limit.unwrap_or(expiry(policy.ttl).stale_for)))
    }
}
