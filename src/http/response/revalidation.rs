//! Asks the origin whether an expired entry has changed, and makes a whole response of its 304.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue, Response,
    header::{
        AGE, CACHE_CONTROL, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, VARY,
    },
    response::Parts,
};

use super::storable;
use crate::{
    directive::Directive,
    engine::{Entry, Served, Source, Ticket},
    http::{
        ResponseBody,
        cache_status::CACHE_STATUS,
        date,
        stored::{self, Stored, conditional},
    },
};

pub(crate) fn has_validator(head: &Parts) -> bool {
    let has = |name| head.headers.contains_key(name);
    head.status.is_success() && (has(ETAG) || has(LAST_MODIFIED))
}

/// An expired entry whose validators have gone to the origin.
pub(crate) struct Revalidation {
    entry: Arc<Entry>,
    /// As the origin sent it.
    response: Response<ResponseBody>,
    /// The lifetime that a directive gave it, which a 304 need not repeat.
    pub directed_ttl: Option<Duration>,
}

impl Revalidation {
    /// Makes the request conditional, if the ticket has an entry to ask about.
    pub fn begin(ticket: &Ticket, request: &mut HeaderMap) -> Option<Self> {
        let entry = ticket.previous().filter(|entry| entry.is_value())?;
        let stored = entry.value::<Stored>()?;
        let (source, age) = (Source::Local, Duration::ZERO);
        let (mut head, body) = stored.response(Served { source, age }).into_parts();
        // These tell of the last exchange with the origin, and the next brings its own.
        for name in [AGE, DATE, CACHE_STATUS] {
            head.headers.remove(name);
        }
        if stored.flags.generated_etag {
            head.headers.remove(ETAG);
        }
        if !has_validator(&head) {
            return None;
        }
        for (validator, condition) in [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)] {
            if let Some(value) = head.headers.get(validator) {
                let _ = request.try_insert(condition, value.clone());
            }
        }
        Some(Self {
            entry: entry.clone(),
            response: Response::from_parts(head, body),
            directed_ttl: stored.flags.directed_ttl.then(|| entry.fresh_for()),
        })
    }

    /// The stored response with the headers of `unchanged`, as if the origin had sent it whole.
    pub fn renew(self, unchanged: Parts, ticket: &mut Ticket) -> Response<ResponseBody> {
        let (mut head, body) = self.response.into_parts();
        ticket.renew(&self.entry);
        head.extensions = unchanged.extensions;
        if !is_about(&unchanged.headers, &head.headers) {
            // The request cannot be sent twice. Without the entry, the next one fetches it whole.
            head.extensions.insert(Directive::new().skip());
            let no_store = HeaderValue::from_static("no-store");
            let _ = head.headers.try_append(CACHE_CONTROL, no_store);
            return Response::from_parts(head, body);
        }
        let has_etag = head.headers.contains_key(ETAG);
        let updates: Vec<_> = stored::end_to_end(&unchanged.headers)
            .filter(|(name, _)| match name.as_str() {
                "content-length" | "content-encoding" | "content-range" => false,
                "etag" => !has_etag,
                _ => true,
            })
            .collect();
        // The body still depends on all that it did, though a 304 often names less of that.
        for (name, _) in updates.iter().filter(|(name, _)| *name != VARY) {
            head.headers.remove(*name);
        }
        for (name, value) in updates {
            if name == VARY {
                storable::add_vary(&mut head.headers, value.as_bytes());
            } else {
                let _ = head.headers.try_append(name, value.clone());
            }
        }
        Response::from_parts(head, body)
    }
}

/// Whether a 304 is about the stored body. An origin that was rolled back, say, also finds its
/// older body "not modified since".
fn is_about(unchanged: &HeaderMap, stored: &HeaderMap) -> bool {
    let modified = |headers| date::get(headers, LAST_MODIFIED);
    let dates = modified(unchanged).zip(modified(stored));
    let same_date = dates.map(|(new, own)| new == own);
    match (unchanged.get(ETAG), stored.get(ETAG)) {
        (Some(new), Some(own)) if conditional::is_strong_match(new, own) => true,
        (Some(new), Some(own)) => conditional::is_weak_match(new, own) && same_date != Some(false),
        (Some(_), None) => same_date == Some(true),
        (None, _) => same_date != Some(false),
    }
}
