//! How an audit compares two responses.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use super::Stored;
use crate::engine::{Comparer, Difference};

/// Fields that tell of one exchange rather than of the resource, or that follow from the body.
const INCIDENTAL: [&str; 12] = [
    "age",
    "cache-status",
    "cf-ray",
    "content-length",
    "date",
    "expires",
    "proxy-status",
    "via",
    "x-amz-cf-id",
    "x-amz-id-2",
    "x-runtime",
    "x-served-by",
];

/// The same, for fields that every framework and proxy names in a way of its own.
const INCIDENTAL_PARTS: [&str; 13] = [
    "correlation",
    "process-time",
    "rate-limit",
    "ratelimit",
    "request-id",
    "requestid",
    "response-time",
    "service-time",
    "span-id",
    "spanid",
    "timing",
    "trace",
    "x-cache-hits",
];

/// `ignored` are the fields that the user has added to the incidental ones.
pub(crate) fn comparer(route: Option<&str>, ignored: Arc<[HeaderName]>) -> Comparer {
    Comparer::new(route, move |stored: &Stored, fresh| {
        let [ours, theirs] = [stored, fresh].map(|it| {
            let maps = it.fields.build();
            [maps.headers, *maps.trailers.unwrap_or_default()]
        });
        let code = |maps: &[HeaderMap]| maps.iter().find_map(|it| it.get("grpc-status").cloned());
        if stored.status != fresh.status || code(&ours) != code(&theirs) {
            return Some(Difference::Status);
        }
        if stored.body != fresh.body {
            return Some(Difference::Body);
        }
        ours.iter().zip(&theirs).find_map(|(ours, theirs)| {
            let names = ours.keys().chain(theirs.keys());
            let mut differing = names.filter(|&name| ours.get_all(name) != theirs.get_all(name));
            let name = differing.find(|it| !is_incidental(it.as_str()) && !ignored.contains(it))?;
            Some(Difference::Field(name.as_str().into()))
        })
    })
}

fn is_incidental(name: &str) -> bool {
    INCIDENTAL.contains(&name) || INCIDENTAL_PARTS.iter().any(|part| name.contains(part))
}
