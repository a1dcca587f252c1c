//! `If-None-Match` and `If-Modified-Since`, answered from a response that is at hand.

use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{
        CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_TYPE, DATE, ETAG,
        IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE, TRAILER,
        TRANSFER_ENCODING,
    },
};

use crate::{
    fields,
    http::{ResponseBody, date},
};

/// A fill must bring the whole response, whatever its own caller has already.
pub(crate) fn take_conditions(request: &mut HeaderMap) -> Option<HeaderMap> {
    let names = [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE];
    let has_any = names.iter().any(|name| request.contains_key(name));
    let conditions = has_any.then(|| request.clone())?;
    for name in names {
        request.remove(name);
    }
    Some(conditions)
}

/// Turns the response into a 304 if the request says that the client has it.
pub(crate) fn apply(request: &HeaderMap, response: &mut Response<ResponseBody>) {
    if response.status().is_success() && is_unmodified(request, response.headers()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = ResponseBody::default();
        let framing = [CONTENT_LENGTH, TRAILER, TRANSFER_ENCODING];
        let content = [CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE];
        for name in framing.iter().chain(&content) {
            response.headers_mut().remove(name);
        }
    }
}

fn is_unmodified(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let own = response.get(ETAG).map(|etag| opaque(etag.as_bytes()));
        return fields::list(request, IF_NONE_MATCH)
            .any(|etag| etag == b"*" || Some(opaque(etag)) == own);
    }
    date::get(response, LAST_MODIFIED)
        .or_else(|| date::get(response, DATE))
        .zip(date::get(request, IF_MODIFIED_SINCE))
        .is_some_and(|(modified, since)| modified <= since)
}

/// A strong entity tag that is the same for the same body, in every process and release.
pub(crate) fn etag_of(body: &[u8]) -> Option<HeaderValue> {
    HeaderValue::try_from(format!("\"{}\"", &blake3::hash(body).to_hex()[..32])).ok()
}

pub(crate) fn is_weak_match(etag: &HeaderValue, other: &HeaderValue) -> bool {
    opaque(etag.as_bytes()) == opaque(other.as_bytes())
}

pub(crate) fn is_strong_match(etag: &HeaderValue, other: &HeaderValue) -> bool {
    let is_weak = |it: &HeaderValue| matches!(it.as_bytes().trim_ascii(), [b'W' | b'w', b'/', ..]);
    is_weak_match(etag, other) && !is_weak(etag) && !is_weak(other)
}

/// The part of an entity tag that a weak comparison looks at.
fn opaque(etag: &[u8]) -> &[u8] {
    match etag.trim_ascii() {
        [b'W' | b'w', b'/', rest @ ..] | rest => fields::unquoted(rest),
    }
}
