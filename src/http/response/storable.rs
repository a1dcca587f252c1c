//! Which responses may be stored or shared, and on what terms.

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_TYPE, SET_COOKIE, VARY},
};

use super::cache_control::CacheControl;
use crate::{
    directive::Class,
    engine::{Tags, user_tag},
    fields,
    observe::Reason,
};

const CACHE_TAG: HeaderName = HeaderName::from_static("cache-tag");
const SURROGATE_KEY: HeaderName = HeaderName::from_static("surrogate-key");

pub(crate) fn class(status: StatusCode) -> Class {
    match status.as_u16() {
        200 | 203 | 204 | 301 | 308 => Class::Value,
        404 | 410 => Class::Absent,
        408 | 429 => Class::Refused,
        500..=599 => Class::Failed,
        _ => Class::Particular,
    }
}

/// Whether the status says that this is not the whole resource, which no directive can overrule.
pub(crate) fn is_partial(status: StatusCode) -> bool {
    matches!(status.as_u16(), 100..=199 | 206 | 304)
}

/// Refuses headers or trailers that are meant for one caller.
pub(crate) fn check_shareable(
    fields: &HeaderMap,
    control: &CacheControl,
    per_user: bool,
) -> Result<(), Reason> {
    let is_stream = fields.get_all(CONTENT_TYPE).iter().any(is_endless);
    let refusals = [
        (fields.contains_key(SET_COOKIE), Reason::SetCookie),
        (control.no_store, Reason::NoStore),
        (control.no_cache, Reason::NoCache),
        (control.private && !per_user, Reason::Private),
        (is_stream, Reason::Streaming),
    ];
    let refusal = refusals.into_iter().find(|&(applies, _)| applies);
    refusal.map_or(Ok(()), |(_, reason)| Err(reason))
}

fn is_endless(content_type: &HeaderValue) -> bool {
    ["text/event-stream", "multipart/x-mixed-replace"]
        .iter()
        .any(|essence| fields::is_type(content_type, essence))
}

/// The request headers that select the variant, in one spelling. A name that is `*` or no name at
/// all could be anything about the request.
pub(crate) fn vary(headers: &HeaderMap) -> Result<Option<Box<str>>, Reason> {
    let names =
        fields::list(headers, VARY).flat_map(|member| fields::members(fields::unquoted(member)));
    let name = |name| HeaderName::from_bytes(name).ok().filter(|name| name != "*");
    let mut names: Vec<_> = names.map(name).collect::<Option<_>>().ok_or(Reason::Vary)?;
    names.sort_unstable_by(|one, other| one.as_str().cmp(other.as_str()));
    names.dedup();
    Ok((!names.is_empty()).then(|| names.join(",").into()))
}

/// Adds those of the comma-separated `names` that `Vary` lacks.
pub(crate) fn add_vary(headers: &mut HeaderMap, names: &[u8]) {
    for name in fields::members(names) {
        if !fields::list(headers, VARY).any(|own| own.eq_ignore_ascii_case(name))
            && let Ok(name) = HeaderValue::from_bytes(name)
        {
            let _ = headers.try_append(VARY, name);
        }
    }
}

/// CDNs differ on whether a space separates tags or is part of one, so both readings count.
pub(crate) fn add_tags(tags: &mut Tags, fields: &HeaderMap) {
    tags.extend(fields::list(fields, CACHE_TAG));
    let spaced =
        fields::list(fields, CACHE_TAG).filter(|tag| tag.iter().any(u8::is_ascii_whitespace));
    let words = spaced
        .chain(fields::list(fields, SURROGATE_KEY))
        .flat_map(fields::words);
    tags.also(words.map(user_tag));
}
