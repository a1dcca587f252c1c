//! The `Cache-Status` field of RFC 9211, which says what the cache did with a request and why.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue, header::Entry};

use crate::{
    engine::{Miss, Source},
    observe::{Explanation, Reason},
};

pub(super) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

macro_rules! status {
    ($parameters:literal) => {
        HeaderValue::from_static(concat!("tower-cache-aside; ", $parameters))
    };
}

pub(crate) const REJECTED: HeaderValue = status!("hit; detail=guard");
pub(crate) const SHED: HeaderValue = status!("detail=overloaded");

pub(super) fn served(source: Source) -> HeaderValue {
    match source {
        Source::Local => const { status!("hit") },
        Source::Shared => const { status!("hit; detail=shared") },
        Source::Stale | Source::Fallback => const { status!("hit; detail=stale") },
        Source::Coalesced => const { status!("fwd=miss; collapsed") },
    }
}

/// This cache's line, which is the last.
fn own_line(headers: &mut HeaderMap) -> Option<&mut HeaderValue> {
    match headers.try_entry(CACHE_STATUS) {
        Ok(Entry::Occupied(lines)) => lines.into_iter().last(),
        _ => None,
    }
}

pub(super) fn restate(headers: &mut HeaderMap, source: Source) {
    if let Some(own) = own_line(headers) {
        *own = served(source);
    }
}

/// Adds the parameters that not every client may see.
pub(super) fn extend(headers: &mut HeaderMap, explanation: &Explanation) {
    let ttl = explanation.ttl.map(|ttl| format!("; ttl={ttl}"));
    let key = explanation.key.map(|key| format!("; key=\"{key}\""));
    let more = String::from_iter(ttl.into_iter().chain(key));
    if let Some(own) = own_line(headers)
        && let Ok(longer) = HeaderValue::from_bytes(&[own.as_bytes(), more.as_bytes()].concat())
    {
        *own = longer;
    }
}

pub(super) fn bypassed(reason: Reason) -> HeaderValue {
    static VALUES: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| {
        let value = |&reason| forwarded(Miss::Passed(reason), None, false);
        Reason::ALL.iter().map(value).collect()
    });
    VALUES[reason as usize].clone()
}

/// `unstored` is why the response will not be stored, if that is known at its head.
pub(super) fn forwarded(miss: Miss, unstored: Option<Reason>, revalidated: bool) -> HeaderValue {
    let (forward, detail) = match miss {
        Miss::Cold => ("uri-miss", None),
        Miss::Variant => ("vary-miss", None),
        Miss::Expired => ("stale", None),
        Miss::Invalidated => ("miss", Some("invalidated")),
        Miss::Alone => ("miss", None),
        Miss::Passed(Reason::Method) => ("method", None),
        Miss::Passed(Reason::ClientNoCache) => ("request", None),
        Miss::Passed(reason) => ("bypass", Some(reason.name())),
    };
    let status = if revalidated { "; fwd-status=304" } else { "" };
    let text = match unstored.map(Reason::name).or(detail) {
        Some(detail) => format!("tower-cache-aside; fwd={forward}{status}; detail={detail}"),
        None => format!("tower-cache-aside; fwd={forward}{status}"),
    };
    HeaderValue::try_from(text).unwrap_or(const { status!("fwd=miss") })
}

/// Goes after what caches nearer to the origin have said. A map that is full does without.
pub(crate) fn append(headers: &mut HeaderMap, status: HeaderValue) {
    let _ = headers.try_append(CACHE_STATUS, status);
}
