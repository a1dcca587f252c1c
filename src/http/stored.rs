//! A response as an entry holds it, and its part of the stored format.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};

use super::{
    body::ResponseBody,
    cache_control,
    cache_status::{self, CACHE_STATUS},
    fields,
};
use crate::engine::{Payload, Served, Source, counted};

const HAS_TRAILERS: u8 = 1;
const SHOWS_AGE: u8 = 2;
// The first release ignores these.
const GENERATED_ETAG: u8 = 4;
const DIRECTED_TTL: u8 = 8;

/// A clone of a static value touches no reference count, which all threads would share.
const USUAL_VALUES: [&str; 9] = [
    "application/grpc",
    "application/json",
    "application/json; charset=utf-8",
    "text/html; charset=utf-8",
    "text/plain; charset=utf-8",
    "accept-encoding",
    "gzip",
    "br",
    "*",
];

/// What an entry notes about a response besides its fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub shows_age: bool,
    /// Its `ETag` is the cache's, and means nothing to the origin.
    pub generated_etag: bool,
    /// Its lifetime came from a directive, and cannot be read from its headers.
    pub directed_ttl: bool,
}

pub(crate) struct Stored {
    status: StatusCode,
    /// As a local hit has them, with any `Age` first, so that a hit neither inserts into its clone
    /// nor searches it.
    headers: HeaderMap,
    pub body: Bytes,
    pub marks: Marks,
    trailers: Option<Box<HeaderMap>>,
    /// The age it came with; `None` if hits show none.
    age: Option<Duration>,
}

impl Stored {
    #[inline]
    pub fn response(&self, served: Served) -> Response<ResponseBody> {
        let age = self.age.map(|initial| initial.saturating_add(served.age));
        let mut response = Response::new(ResponseBody::whole(
            self.body.clone(),
            self.trailers.clone(),
        ));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        if let Some(seconds @ 1..) = age.map(|age| age.as_secs())
            && let Some(first) = response.headers_mut().values_mut().next()
        {
            *first = age_value(seconds);
        }
        if served.source != Source::Local {
            cache_status::restate(response.headers_mut(), served.source);
        }
        response
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_deref()
    }

    /// The answer to a HEAD request.
    pub fn head(&self, served: Served) -> Response<ResponseBody> {
        let mut response = self.response(served);
        *response.body_mut() = ResponseBody::default();
        if self.status != StatusCode::NO_CONTENT {
            let _ = response
                .headers_mut()
                .try_insert(header::CONTENT_LENGTH, self.body.len().into());
        }
        response
    }

    pub fn encode(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        trailers: Option<&HeaderMap>,
        marks: Marks,
    ) -> Bytes {
        let flags = [
            (trailers.is_some(), HAS_TRAILERS),
            (marks.shows_age, SHOWS_AGE),
            (marks.generated_etag, GENERATED_ETAG),
            (marks.directed_ttl, DIRECTED_TTL),
        ];
        let mut head = Vec::new();
        head.put_u16(status.as_u16());
        head.put_u8(flags.iter().map(|&(set, flag)| u8::from(set) * flag).sum());
        put_fields(
            &mut head,
            end_to_end(headers)
                .filter(|(name, _)| trailers.is_none() || *name != header::CONTENT_LENGTH),
        );
        trailers
            .iter()
            .for_each(|trailers| put_fields(&mut head, trailers.iter()));
        [&head, body].concat().into()
    }
}

impl Payload for Stored {
    /// The values share the one buffer, and so keep none of the origin's alive.
    fn decode(bytes: Bytes) -> Option<Self> {
        let input = &mut &bytes[..];
        let status = StatusCode::from_u16(input.try_get_u16().ok()?).ok()?;
        let flags = input.try_get_u8().ok()?;
        let shows_age = flags & SHOWS_AGE != 0;
        let mut headers = get_fields(input, &bytes, shows_age.then_some(header::AGE))?;
        let trailers = if flags & HAS_TRAILERS == 0 {
            None
        } else {
            Some(Box::new(get_fields(input, &bytes, None)?))
        };
        let age = shows_age.then(|| cache_control::age(&headers));
        if age.is_some() {
            headers.try_insert(header::AGE, age_value(0)).ok()?;
        }
        headers
            .try_append(CACHE_STATUS, cache_status::served(Source::Local))
            .ok()?;
        Some(Self {
            status,
            headers,
            body: bytes.slice_ref(input),
            marks: Marks {
                shows_age,
                generated_etag: flags & GENERATED_ETAG != 0,
                directed_ttl: flags & DIRECTED_TTL != 0,
            },
            trailers,
            age,
        })
    }

    fn weight(&self, encoded_len: usize) -> usize {
        // A map's slot, its index, and a name of its own.
        const PER_FIELD: usize = 120;
        let slots = |map: &HeaderMap| map.capacity().max(map.len());
        encoded_len + PER_FIELD * (slots(&self.headers) + self.trailers.as_deref().map_or(0, slots))
    }
}

/// The fields that are about the response, and not about the connection that it came by.
pub(super) fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let named_by_connection: Vec<_> = fields::list(headers, header::CONNECTION).collect();
    headers.iter().filter(move |(name, _)| match name.as_str() {
        "connection"
        | "keep-alive"
        | "proxy-connection"
        | "proxy-authenticate"
        | "proxy-authentication-info"
        | "proxy-authorization"
        | "te"
        | "transfer-encoding"
        | "upgrade" => false,
        name => !named_by_connection
            .iter()
            .any(|hop| hop.eq_ignore_ascii_case(name.as_bytes())),
    })
}

fn put_fields<'a>(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    let fields: Vec<_> = fields.collect();
    out.put_u32(fields.len() as u32);
    for (name, value) in fields {
        out.put_u8(value.is_sensitive().into());
        for text in [name.as_ref(), value.as_bytes()] {
            out.put_u32(text.len() as u32);
            out.put_slice(text);
        }
    }
}

/// An empty line holds the first place for `first`.
fn get_fields(input: &mut &[u8], whole: &Bytes, first: Option<HeaderName>) -> Option<HeaderMap> {
    let count = input.try_get_u32().ok()? as usize;
    // With room for `Age` and `Cache-Status`.
    let mut map = HeaderMap::try_with_capacity(count.min(64) + 2).ok()?;
    map.extend(first.map(|name| (name, HeaderValue::from_static(""))));
    for _ in 0..count {
        let sensitive = input.try_get_u8().ok()? != 0;
        let name = HeaderName::from_bytes(counted(input, 1)?).ok()?;
        let text = counted(input, 1)?;
        let mut value = match USUAL_VALUES.iter().find(|usual| usual.as_bytes() == text) {
            Some(usual) => HeaderValue::from_static(usual),
            None => HeaderValue::from_maybe_shared(whole.slice_ref(text)).ok()?,
        };
        value.set_sensitive(sensitive);
        map.try_append(name, value).ok()?;
    }
    Some(map)
}

/// Allocates nothing for the first 10,000 seconds.
#[inline]
fn age_value(seconds: u64) -> HeaderValue {
    static DIGITS: [u8; 40_000] = {
        let (mut digits, mut at) = ([0; 40_000], 0);
        while at < digits.len() {
            digits[at] = b'0' + (at / 4 / [1000, 100, 10, 1][at % 4] % 10) as u8;
            at += 1;
        }
        digits
    };
    static NUMBERS: &str = match str::from_utf8(&DIGITS) {
        Ok(numbers) => numbers,
        Err(_) => unreachable!(),
    };
    if seconds >= 10_000 {
        return seconds.min(i32::MAX as u64).into();
    }
    let (end, len) = (
        4 * seconds as usize + 4,
        seconds.checked_ilog10().unwrap_or(0) as usize + 1,
    );
    HeaderValue::from_static(&NUMBERS[end - len..end])
}

#[cfg(test)]
mod tests;
