//! The last step: a response as an entry holds it, and the answers that are made from it.

pub(crate) mod compare;
pub(super) mod conditional;
pub(crate) mod large;
mod maps;
pub(super) mod range;

use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};

use self::maps::{EncodedFields, Maps};
use super::{ResponseBody, cache_status};
use crate::{
    engine::{Payload, Served, Share, Source},
    fields,
};

const HAS_TRAILERS: u8 = 1;
const SHOWS_AGE: u8 = 2;
// The first release ignores these.
const GENERATED_ETAG: u8 = 4;
const DIRECTED_TTL: u8 = 8;

/// What an entry notes about a response besides its fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Flags {
    pub shows_age: bool,
    /// Its `ETag` is the cache's, and means nothing to the origin.
    pub generated_etag: bool,
    /// Its lifetime came from a directive, and cannot be read from its headers.
    pub directed_ttl: bool,
}

pub(crate) struct Stored {
    status: StatusCode,
    fields: EncodedFields,
    pub body: Bytes,
    pub flags: Flags,
    /// The age it came with, in seconds.
    age: u32,
    share: Share,
}

impl Stored {
    #[inline]
    pub fn response(&self, served: Served) -> Response<ResponseBody> {
        let Maps { headers, trailers } = self.fields.maps(served.source);
        let mut response = Response::new(ResponseBody::whole(self.body.clone(), trailers));
        *response.status_mut() = self.status;
        *response.headers_mut() = headers;
        if self.flags.shows_age
            && let seconds @ 1.. = served.age.as_secs() + u64::from(self.age)
            && let Some(shown) = response.headers_mut().get_mut(header::AGE)
        {
            *shown = age_value(seconds);
        }
        if served.source != Source::Local {
            cache_status::restate(response.headers_mut(), served.source);
        }
        response
    }

    /// The answer to a HEAD request.
    pub fn head(&self, served: Served) -> Response<ResponseBody> {
        let mut response = self.response(served);
        *response.body_mut() = ResponseBody::default();
        if self.status != StatusCode::NO_CONTENT {
            let headers = response.headers_mut();
            let _ = headers.try_insert(header::CONTENT_LENGTH, self.body.len().into());
        }
        response
    }

    pub fn encode(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        trailers: Option<&HeaderMap>,
        flags: Flags,
    ) -> Bytes {
        let bits = [
            (trailers.is_some(), HAS_TRAILERS),
            (flags.shows_age, SHOWS_AGE),
            (flags.generated_etag, GENERATED_ETAG),
            (flags.directed_ttl, DIRECTED_TTL),
        ];
        let mut head = Vec::with_capacity(512);
        head.put_u16(status.as_u16());
        head.put_u8(bits.iter().map(|&(set, bit)| u8::from(set) * bit).sum());
        let is_kept = |name| trailers.is_none() || name != header::CONTENT_LENGTH;
        put_fields(&mut head, end_to_end(headers).filter(|it| is_kept(it.0)));
        if let Some(trailers) = trailers {
            put_fields(&mut head, trailers.iter());
        }
        [&head, body].concat().into()
    }
}

impl Payload for Stored {
    /// The parts share the one buffer, and so keep none of the origin's alive.
    fn decode(mut bytes: Bytes) -> Option<Self> {
        let status = StatusCode::from_u16(bytes.try_get_u16().ok()?).ok()?;
        let flags = bytes.try_get_u8().ok()?;
        let shows_age = flags & SHOWS_AGE != 0;
        let (fields, age) =
            EncodedFields::split_off(&mut bytes, flags & HAS_TRAILERS != 0, shows_age)?;
        Some(Self {
            status,
            fields,
            body: bytes,
            flags: Flags {
                shows_age,
                generated_etag: flags & GENERATED_ETAG != 0,
                directed_ttl: flags & DIRECTED_TTL != 0,
            },
            age: age.try_into().unwrap_or(u32::MAX),
            share: Share::default(),
        })
    }

    fn weight(&self, encoded_len: usize) -> usize {
        encoded_len
    }
}

/// The fields that are about the response, and not about the connection that it came by.
pub(super) fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let hops = Vec::from_iter(fields::list(headers, header::CONNECTION));
    headers.iter().filter(move |(name, _)| match name.as_str() {
        "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" => false,
        "proxy-authenticate" | "proxy-authentication-info" => false,
        "proxy-authorization" | "proxy-connection" => false,
        _ => !hops.iter().any(|it| it.eq_ignore_ascii_case(name.as_ref())),
    })
}

fn put_fields<'a>(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    let (start, mut count) = (out.len(), 0u32);
    out.put_u32(0);
    for (name, value) in fields {
        count += 1;
        out.put_u8(value.is_sensitive().into());
        for text in [name.as_ref(), value.as_bytes()] {
            out.put_u32(text.len() as u32);
            out.put_slice(text);
        }
    }
    out[start..start + 4].copy_from_slice(&count.to_be_bytes());
}

/// Allocates nothing for the first 10,000 seconds.
#[inline]
fn age_value(seconds: u64) -> HeaderValue {
    static DIGITS: LazyLock<String> =
        LazyLock::new(|| (0..10_000).map(|number| format!("{number:04}")).collect());
    if seconds >= 10_000 {
        return seconds.min(i32::MAX as u64).into();
    }
    let end = 4 * seconds as usize + 4;
    let len = seconds.checked_ilog10().unwrap_or(0) as usize + 1;
    HeaderValue::from_static(&DIGITS[end - len..end])
}

#[cfg(test)]
mod tests;
