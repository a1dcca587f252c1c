//! What a response's `Cache-Control`, `Expires` and `Age` say to a shared cache.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap,
    header::{AGE, CACHE_CONTROL, DATE, EXPIRES},
};

use super::fields;
use crate::engine::Declared;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct CacheControl {
    pub no_store: bool,
    /// With a list of fields too, as is `private`: storing the rest is allowed, but never needed.
    pub no_cache: bool,
    pub private: bool,
    must_revalidate: bool,
    max_age: Option<Duration>,
    s_maxage: Option<Duration>,
    stale_while_revalidate: Option<Duration>,
    stale_if_error: Option<Duration>,
}

impl CacheControl {
    pub fn parse(headers: &HeaderMap) -> Self {
        let mut control = Self::default();
        // A semicolon is a common slip for a comma, and must not hide a `private`.
        for directive in fields::list(headers, CACHE_CONTROL)
            .flat_map(|member| member.split(|&byte| byte == b';'))
        {
            let mut halves = fields::unquoted(directive).splitn(2, |&byte| byte == b'=');
            let name = halves
                .next()
                .unwrap_or_default()
                .trim_ascii()
                .to_ascii_lowercase();
            // An unreadable number counts as zero, and of two the smaller wins.
            let seconds = halves.next().and_then(fields::seconds).unwrap_or_default();
            let least = |span: &mut Option<Duration>| {
                *span = Some(span.map_or(seconds, |span| span.min(seconds)))
            };
            match &name[..] {
                b"no-store" => control.no_store = true,
                b"no-cache" => control.no_cache = true,
                b"private" => control.private = true,
                b"must-revalidate" | b"proxy-revalidate" => control.must_revalidate = true,
                b"max-age" => least(&mut control.max_age),
                b"s-maxage" => least(&mut control.s_maxage),
                b"stale-while-revalidate" => least(&mut control.stale_while_revalidate),
                b"stale-if-error" => least(&mut control.stale_if_error),
                _ => {}
            }
        }
        control
    }

    /// Whether a request with this field asks for the origin's own answer.
    pub fn wants_origin(&self) -> bool {
        self.no_cache || self.no_store || self.max_age == Some(Duration::ZERO)
    }

    pub fn declared(&self, headers: &HeaderMap) -> Declared {
        let lifetime = self
            .s_maxage
            .or(self.max_age)
            .or_else(|| expires_in(headers));
        let never_stale = self.must_revalidate.then_some(Duration::ZERO);
        Declared {
            ttl: lifetime.map(|lifetime| lifetime.saturating_sub(age(headers))),
            stale: never_stale.or(self.stale_while_revalidate),
            stale_if_error: never_stale.or(self.stale_if_error),
        }
    }
}

/// How long a cache nearer to the origin has held the response.
pub(super) fn age(headers: &HeaderMap) -> Duration {
    fields::list(headers, AGE)
        .next()
        .and_then(fields::seconds)
        .unwrap_or_default()
}

/// Counted from the response's own `Date`, so that both times come from one clock.
fn expires_in(headers: &HeaderMap) -> Option<Duration> {
    let expires = fields::date(headers.get(EXPIRES)?);
    let sent = headers
        .get(DATE)
        .and_then(fields::date)
        .unwrap_or_else(SystemTime::now);
    Some(
        expires
            .and_then(|expires| expires.duration_since(sent).ok())
            .unwrap_or_default(),
    )
}
