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
        let (ours, theirs) = (stored.fields(), fresh.fields());
        let code =
            |fields: &[HeaderMap]| fields.iter().find_map(|it| it.get("grpc-status").cloned());
        if stored.status() != fresh.status() || code(&ours) != code(&theirs) {
            Some(Difference::Status)
        } else if stored.body != fresh.body {
            Some(Difference::Body)
        } else {
            (ours.iter().zip(&theirs))
                .find_map(|(ours, theirs)| differing_field(ours, theirs, &ignored))
        }
    })
}

fn differing_field(
    ours: &HeaderMap,
    theirs: &HeaderMap,
    ignored: &[HeaderName],
) -> Option<Difference> {
    let counts = |name: &HeaderName| {
        !(INCIDENTAL.contains(&name.as_str())
            || INCIDENTAL_PARTS
                .iter()
                .any(|part| name.as_str().contains(part))
            || ignored.contains(name))
    };
    let mut names = ours.keys().chain(theirs.keys());
    let name = names.find(|&name| ours.get_all(name) != theirs.get_all(name) && counts(name))?;
    Some(Difference::Field(name.as_str().into()))
}
