//! The admin service's answers.

use http::{
    HeaderValue, Response, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE},
};
use serde_json::{Value, json};

use crate::{error::StoreError, observe::Stats};

/// The answer to a request that was not carried out.
pub(super) struct Refusal(pub Box<Response<String>>);

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(json(status, &json!({ "error": message.into() })).into())
    }

    /// For a route that takes only the `allowed` methods.
    pub fn of_method(allowed: &'static str) -> Self {
        let message = format!("this route takes {allowed}");
        let mut refusal = Self::new(StatusCode::METHOD_NOT_ALLOWED, message);
        (refusal.0.headers_mut()).insert(ALLOW, HeaderValue::from_static(allowed));
        refusal
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let error = json!({ "error": error.to_string(), "kind": error.kind().name() });
        Self(json(StatusCode::SERVICE_UNAVAILABLE, &error).into())
    }
}

pub(super) fn empty(status: StatusCode) -> Response<String> {
    let mut response = Response::default();
    *response.status_mut() = status;
    // The service may be mounted behind a cache, even this one.
    (response.headers_mut()).insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub(super) fn json(status: StatusCode, body: &Value) -> Response<String> {
    let mut response = empty(status).map(|_| format!("{body}\n"));
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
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
