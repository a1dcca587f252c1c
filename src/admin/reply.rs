//! The admin service's answers.

use http::{
    HeaderValue, Response, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE},
};
use serde_json::{Value, json};

use crate::{error::StoreError, observe::Stats};

/// Why a request was not carried out.
pub(super) enum Refusal {
    Request(StatusCode, String),
    /// With the methods that the route takes.
    Method(&'static str),
    Store(StoreError),
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::Request(status, message.into())
    }

    pub fn into_response(self) -> Response<String> {
        match self {
            Self::Request(status, message) => json(status, &json!({ "error": message })),
            Self::Method(allowed) => {
                let error = json!({ "error": format!("this route takes {allowed}") });
                let mut response = json(StatusCode::METHOD_NOT_ALLOWED, &error);
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static(allowed));
                response
            }
            Self::Store(error) => {
                let error = json!({ "error": error.to_string(), "kind": error.kind().name() });
                json(StatusCode::SERVICE_UNAVAILABLE, &error)
            }
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(super) fn empty(status: StatusCode) -> Response<String> {
    let mut response = Response::default();
    *response.status_mut() = status;
    // The service may be mounted behind a cache, even this one.
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub(super) fn json(status: StatusCode, body: &Value) -> Response<String> {
    let mut response = empty(status).map(|_| format!("{body}\n"));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(super) fn stats(stats: Stats) -> Value {
    // The pattern has no `..`, so that a new field cannot be forgotten here.
    macro_rules! object {
        ($($plain:ident)*; $($time:ident)*) => {{
            let Stats { $($plain,)* $($time,)* routes } = stats;
            let routes = routes.into_iter().map(|(name, it)| {
                (name, json!({ "pace": it.pace, "running": it.running, "queued": it.queued }))
            });
            json!({
                $((stringify!($plain)): $plain,)*
                $((stringify!($time)): $time.as_secs_f64(),)*
                "routes": Value::from_iter(routes),
            })
        }};
    }
    object! {
        local_hits shared_hits stale_hits coalesced absent_hits misses bypasses shed shed_reasons
        guard_rejections fills failed_fills refreshes audits mismatches invalidations failed_invalidations
        redis_calls redis_errors open_breakers local_entries local_bytes;
        fill_time redis_time
    }
}
