//! Byte ranges and `If-Range`, answered from a whole response.

use std::{mem, ops::Range};

use bytes::{BufMut, Bytes};
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{
        ACCEPT_ENCODING, ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE,
        CONTENT_TYPE, DATE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE, TRAILER,
    },
};

use super::conditional::is_strong_match;
use crate::{
    fields,
    http::{ResponseBody, date, request::negotiation::Preference},
};

/// More than this get the whole response, so that no request makes an answer much larger than it.
const MAX_RANGES: usize = 16;

/// Other units, such as the `items` that some APIs page by, are the origin's to answer.
pub(crate) fn is_of_bytes(range: &HeaderValue) -> bool {
    without_unit(range.as_bytes()).is_some()
}

fn without_unit(text: &[u8]) -> Option<&[u8]> {
    let (unit, rest) = text.trim_ascii().split_at_checked(5)?;
    let rest = rest.trim_ascii_start().strip_prefix(b"=")?;
    unit.eq_ignore_ascii_case(b"bytes").then_some(rest)
}

/// Cuts a 200 with `body` down to what the request asks for. A range that cannot be read, or whose
/// condition fails, leaves it whole.
pub(crate) fn apply(
    request: &HeaderMap,
    body: &Bytes,
    generated_etag: bool,
    response: &mut Response<ResponseBody>,
) {
    let refuses = fields::list(response.headers(), ACCEPT_RANGES)
        .any(|unit| unit.eq_ignore_ascii_case(b"none"));
    let may_cut = response.status() == StatusCode::OK
        && !refuses
        && is_current(request, response.headers(), generated_etag);
    let Some(ranges) = ranges(request, body.len()).filter(|_| may_cut) else {
        return;
    };
    let headers = response.headers_mut();
    let (mut status, mut name) = (StatusCode::PARTIAL_CONTENT, CONTENT_RANGE);
    let (value, part) = match &ranges[..] {
        [] => {
            // Any other field may be a lifetime, which would have a cache downstream store this.
            let own = mem::take(headers);
            let kept = own.iter().filter(|(name, _)| match name.as_str() {
                "accept-ranges" | "cache-status" | "etag" | "vary" => true,
                name => name.starts_with("access-control-"),
            });
            headers.extend(kept.map(|(name, value)| (name.clone(), value.clone())));
            status = StatusCode::RANGE_NOT_SATISFIABLE;
            (format!("bytes */{}", body.len()), Bytes::new())
        }
        [range] => (content_range(range, body), body.slice(range.clone())),
        // A client would try to decode the multipart wrapper.
        _ if headers.contains_key(CONTENT_ENCODING) => return,
        _ => {
            name = CONTENT_TYPE;
            multipart(&ranges, body, headers.get(CONTENT_TYPE))
        }
    };
    for name in [TRAILER.as_str(), "content-digest", "content-md5"] {
        headers.remove(name);
    }
    if let Ok(value) = value.try_into()
        && headers.try_insert(name, value).is_ok()
    {
        let _ = headers.try_insert(CONTENT_LENGTH, part.len().into());
        *response.status_mut() = status;
        *response.body_mut() = ResponseBody::whole(part, None);
    }
}

fn content_range(range: &Range<usize>, body: &[u8]) -> String {
    format!("bytes {}-{}/{}", range.start, range.end - 1, body.len())
}

/// The content type and the body for several ranges.
fn multipart(ranges: &[Range<usize>], body: &[u8], kind: Option<&HeaderValue>) -> (String, Bytes) {
    // No part can hold its own hash, and a download that is made again has the same bytes.
    let mut hasher = blake3::Hasher::new();
    (ranges.iter()).for_each(|range| _ = hasher.update(&body[range.clone()]));
    let (boundary, mut parts) = (&hasher.finalize().to_hex()[..32], Vec::new());
    for range in ranges {
        parts.put_slice(format!("--{boundary}\r\n").as_bytes());
        if let Some(kind) = kind {
            parts.extend([b"Content-Type: ", kind.as_bytes(), b"\r\n"].concat());
        }
        let head = format!("Content-Range: {}\r\n\r\n", content_range(range, body));
        parts.extend([head.as_bytes(), &body[range.clone()], b"\r\n"].concat());
    }
    parts.put_slice(format!("--{boundary}--\r\n").as_bytes());
    let kind = format!("multipart/byteranges; boundary={boundary}");
    (kind, parts.into())
}

/// Whether the client's other parts are of these very bytes. Only a strong validator can tell.
fn is_current(request: &HeaderMap, response: &HeaderMap, generated_etag: bool) -> bool {
    let Some(condition) = request.get(IF_RANGE) else {
        return true;
    };
    let same_etag = (response.get(ETAG)).is_some_and(|own| is_strong_match(condition, own));
    if takes_a_coding(request) {
        // Compression leaves validators as they are, inside the cache and outside. So only a hash
        // of bytes that were compressed already says which bytes this client got.
        return same_etag && generated_etag && response.contains_key(CONTENT_ENCODING);
    }
    // Within the second of a change, another may follow under the same date.
    same_etag
        || date::get(request, IF_RANGE).is_some_and(|known| {
            date::get(response, LAST_MODIFIED) == Some(known)
                && date::get(response, DATE) > Some(known)
        })
}

pub(crate) fn takes_a_coding(request: &HeaderMap) -> bool {
    let mut codings = fields::list(request, ACCEPT_ENCODING).filter_map(Preference::parse);
    codings.any(|it| it.weight > 0 && !it.range.eq_ignore_ascii_case(b"identity"))
}

/// The ranges that a body of `len` bytes satisfies; `None` if it should be sent whole.
fn ranges(request: &HeaderMap, len: usize) -> Option<Vec<Range<usize>>> {
    let mut members = fields::list(request, RANGE);
    let first = without_unit(members.next()?)?;
    let number = |text| fields::number(text).map(|n| usize::try_from(n).unwrap_or(usize::MAX));
    let mut ranges = Vec::new();
    for (count, member) in [first].into_iter().chain(members).enumerate() {
        let dash = member.iter().position(|&byte| byte == b'-');
        let dash = dash.filter(|_| count < MAX_RANGES)?;
        let range = match (member[..dash].trim_ascii(), member[dash + 1..].trim_ascii()) {
            // No range can name the last bytes of an empty body.
            ([], _) if len == 0 => return None,
            ([], last) => len.saturating_sub(number(last)?)..len,
            (from, []) => number(from)?..len,
            (from, to) if number(from)? > number(to)? => return None,
            (from, to) => number(from)?..number(to)?.saturating_add(1).min(len),
        };
        ranges.extend(Some(range).filter(|range| !range.is_empty()));
    }
    (ranges.iter().map(Range::len).sum::<usize>() <= len).then_some(ranges)
}
