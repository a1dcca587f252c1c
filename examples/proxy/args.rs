//! The command line. An unset flag keeps the library's default.

use std::{net::SocketAddr, time::Duration};

use clap::{Parser, ValueEnum};
use http::{HeaderMap, HeaderName};
use humantime::parse_duration;
use tower_cache_aside::{Cache, CacheLayer, ConfigError, Policy};

/// A caching reverse proxy. Durations are written 250ms, 2s, 5m.
#[derive(Parser)]
pub struct Args {
    /// Where to serve
    #[arg(long, value_name = "ADDR")]
    pub listen: SocketAddr,
    /// The origin, as http://host:port
    #[arg(long, value_name = "URL")]
    pub upstream: String,
    /// A second listener, for POST /invalidate?path=... or ?tag=..., GET /stats and GET /health
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<SocketAddr>,
    /// redis://, rediss://, redis+cluster:// or redis+sentinel://; without it, memory
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The cache's namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    #[arg(long, value_enum, ignore_case = true, default_value = "mutex")]
    policy: Expiry,
    /// How long a response is fresh; 0s stores only what the origin gives a lifetime
    #[arg(long, value_parser = parse_duration, default_value = "60s")]
    ttl: Duration,
    /// How long an expired response is served during its refresh, under the logical policy
    #[arg(long, value_parser = parse_duration)]
    stale: Option<Duration>,
    /// How long a 404 or 410 is stored
    #[arg(long, value_parser = parse_duration)]
    null_ttl: Option<Duration>,
    /// How long a lease outlasts a process that dies
    #[arg(long, value_parser = parse_duration)]
    lease: Option<Duration>,
    /// How long entries are served while Redis is unreachable
    #[arg(long, value_parser = parse_duration)]
    outage_ttl: Option<Duration>,
    /// How long past its expiry a response may stand in for a fill that failed
    #[arg(long, value_parser = parse_duration)]
    stale_if_error: Option<Duration>,
    /// How long a request waits for a fill if such a response is at hand
    #[arg(long, value_parser = parse_duration)]
    stale_after: Option<Duration>,
    /// How long after a write the origin may still give the old data
    #[arg(long, value_parser = parse_duration)]
    replica_lag: Option<Duration>,
    /// Count a response as expired, not invalid, past the outage TTL or when Redis loses the log
    #[arg(long)]
    stale_if_unverified: bool,
    /// The distinct invalidations that the log keeps
    #[arg(long, value_name = "N")]
    log_capacity: Option<usize>,
    /// The most that a lifetime is shortened by, from 0 to 1
    #[arg(long, value_name = "FRACTION", value_parser = fraction, allow_negative_numbers = true)]
    jitter: Option<f64>,
    /// The share of hits that are compared with the origin, from 0 to 1
    #[arg(long, value_name = "FRACTION", value_parser = fraction, allow_negative_numbers = true)]
    audit: Option<f64>,
    /// Serve from the origin only, and count what would have been hits
    #[arg(long)]
    dry_run: bool,
    /// Keep no entries in this process
    #[arg(long)]
    no_local: bool,
    /// The fills that this process runs at once
    #[arg(long, value_name = "N")]
    max_origin_calls: Option<usize>,
    /// A cookie that identifies a user, or the start of its name and *; all others are ignored
    #[arg(long, value_name = "NAME")]
    session_cookie: Vec<String>,
    /// A query parameter to ignore, or the start of its name and *
    #[arg(long, value_name = "PATTERN")]
    ignore_query: Vec<String>,
    /// Replace a request header with the offer that it prefers, as in accept-language=en,de
    #[arg(long, value_name = "HEADER=OFFER,OFFER", value_parser = offers)]
    negotiate: Vec<(HeaderName, String)>,
    /// A request header that names the tenant; a request without it is not cached
    #[arg(long, value_name = "NAME")]
    tenant_header: Option<HeaderName>,
    /// Give responses an ETag
    #[arg(long)]
    etag: bool,
    /// How long an expired response is kept for asking the origin whether it changed
    #[arg(long, value_parser = parse_duration)]
    revalidate: Option<Duration>,
    /// The standard's rules for a shared cache, with revalidation and CDN-Cache-Control
    #[arg(long)]
    rfc9111: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Expiry {
    Mutex,
    Logical,
}

impl Args {
    pub fn cache(&self) -> Result<Cache, ConfigError> {
        Cache::builder()
            .set(self.redis.as_deref(), |cache, url| cache.redis(url))
            .set(self.namespace.as_deref(), |cache, name| {
                cache.namespace(name)
            })
            .set(self.lease, |cache, lease| cache.lease(lease))
            .set(self.replica_lag, |cache, lag| cache.replica_lag(lag))
            .set(self.outage_ttl, |cache, ttl| cache.outage_ttl(ttl))
            .set(self.log_capacity, |cache, count| cache.log_capacity(count))
            .set(self.no_local.then_some(0), |cache, bytes| {
                cache.local_capacity(bytes)
            })
            .set(self.max_origin_calls, |cache, calls| {
                cache.max_origin_calls(calls)
            })
            .build()
    }

    pub fn layer(&self, cache: &Cache) -> CacheLayer {
        let sessions = Some(&self.session_cookie).filter(|names| !names.is_empty());
        let targeted = HeaderName::from_static("cdn-cache-control");
        let mut layer = CacheLayer::new(cache, self.policy());
        for (header, offers) in &self.negotiate {
            layer = layer.negotiate(header.clone(), offers.split(','));
        }
        layer
            .set(sessions, CacheLayer::session_cookies)
            .ignore_query(&self.ignore_query)
            .set(self.tenant_header.clone(), |layer, header| {
                layer.tenant(move |request| only_value(&request.headers, &header))
            })
            .set(self.dry_run.then_some(()), |layer, ()| layer.dry_run())
            .set(self.etag.then_some(()), |layer, ()| layer.etag())
            .set(self.rfc9111.then_some(targeted), |layer, targeted| {
                layer.rfc9111().targeted_header(targeted)
            })
    }

    fn policy(&self) -> Policy {
        let policy = match self.policy {
            Expiry::Mutex => Policy::mutex(self.ttl),
            Expiry::Logical => Policy::logical_expire(self.ttl).set(self.stale, Policy::stale_for),
        };
        policy
            .set(self.null_ttl, Policy::null_ttl)
            .set(self.stale_if_error, Policy::stale_if_error)
            .set(self.stale_after, Policy::stale_after)
            .set(self.revalidate, Policy::revalidate_for)
            .set(self.jitter, Policy::jitter)
            .set(self.audit, Policy::audit)
            .set(self.stale_if_unverified.then_some(()), |policy, ()| {
                policy.stale_if_unverified()
            })
    }
}

/// Calls a builder's method for a flag that was given.
trait Set: Sized {
    fn set<T>(self, flag: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match flag {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<B> Set for B {}

/// Of two different values, the origin may go by either.
fn only_value(headers: &HeaderMap, name: &HeaderName) -> Option<String> {
    let mut lines = headers.get_all(name).iter();
    let first = lines.next()?;
    let text = str::from_utf8(first.as_bytes()).ok()?;
    lines.all(|line| line == first).then(|| text.to_owned())
}

fn offers(text: &str) -> Result<(HeaderName, String), &'static str> {
    let parsed = text.split_once('=').and_then(|(header, offers)| {
        let is_whole = offers.split(',').all(|offer| !offer.trim().is_empty());
        is_whole.then_some((header.trim().parse().ok()?, offers.to_owned()))
    });
    parsed.ok_or("it must be a header and its offers, as in accept-language=en,de")
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    number
        .filter(|number| (0.0..=1.0).contains(number))
        .ok_or("it must be a number from 0 to 1")
}
