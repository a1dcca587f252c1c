//! A stored response's fields as the maps that a response needs.
//!
//! A map takes about 100 bytes a field, which for a small response is more than all the rest. So an
//! entry keeps only the encoded fields, and builds the maps for each hit. Entries that are hit often
//! also keep the maps, to be cloned, as far as a fixed budget allows.

use std::sync::{
    OnceLock,
    atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::large::LARGE;
use crate::{
    engine::{Source, counted},
    fields,
    http::cache_status::{self, CACHE_STATUS},
};

/// The bytes that all kept maps of the process may take: enough for about 4,000 responses.
const BUDGET: usize = 4 << 20;
/// Once half of the budget is gone, the rest is for entries that have had this many hits.
const OFTEN: u8 = 32;
/// A map's slot, its index, and a name of its own.
const PER_FIELD: usize = 120;
/// Fewer than a map can hold.
const MAX_FIELDS: u32 = 1 << 14;

static USED: AtomicUsize = AtomicUsize::new(0);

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

#[derive(Clone)]
pub(super) struct Maps {
    /// As a local hit has them, with `Age` and `Cache-Status`, so that it inserts nothing.
    pub headers: HeaderMap,
    pub trailers: Option<Box<HeaderMap>>,
}

/// The headers, and then any trailers, as they are stored.
pub(super) struct EncodedFields {
    bytes: Bytes,
    shows_age: bool,
    hits: AtomicU8,
    kept: OnceLock<Box<Kept>>,
}

/// Maps with their share of the budget.
struct Kept(Maps, usize);

/// Takes one list of fields off `input`. `each` gets a name, a value, and whether that is sensitive.
fn read_list(input: &mut &[u8], mut each: impl FnMut(&[u8], &[u8], bool)) -> Option<()> {
    let count = input.try_get_u32().ok().filter(|&it| it <= MAX_FIELDS)?;
    for _ in 0..count {
        let is_sensitive = input.try_get_u8().ok()? != 0;
        each(counted(input, 1)?, counted(input, 1)?, is_sensitive);
    }
    Some(())
}

impl EncodedFields {
    /// Takes the fields off the start of `bytes`. Also gives the seconds in their `Age`.
    pub fn split_off(
        bytes: &mut Bytes,
        has_trailers: bool,
        shows_age: bool,
    ) -> Option<(Self, u64)> {
        let (input, mut age) = (&mut &bytes[..], None);
        read_list(input, |name, value, _| {
            if name == b"age" {
                age.get_or_insert_with(|| fields::members(value).next().and_then(fields::number));
            }
        })?;
        if has_trailers {
            read_list(input, |_, _, _| {})?;
        }
        let mut own = bytes.split_to(bytes.len() - input.len());
        // A connection may keep a header's value for long, and with it the buffer that it is in.
        if bytes.len() > LARGE {
            own = Bytes::copy_from_slice(&own);
        }
        let fields = Self {
            bytes: own,
            shows_age,
            hits: AtomicU8::new(0),
            kept: OnceLock::new(),
        };
        Some((fields, age.flatten().unwrap_or(0)))
    }

    #[inline]
    pub fn maps(&self, source: Source) -> Maps {
        match self.kept.get() {
            Some(kept) => kept.0.clone(),
            None => self.build_and_count(source),
        }
    }

    fn build_and_count(&self, source: Source) -> Maps {
        let maps = self.build();
        let hits = self.hits.load(Relaxed).saturating_add(1);
        self.hits.store(hits, Relaxed);
        // An entry that was only just read from the store may never be used again.
        if source != Source::Shared || hits > 1 {
            let limit = if hits < OFTEN { BUDGET / 2 } else { BUDGET };
            let trailers = maps.trailers.as_deref().map_or(0, HeaderMap::len);
            let size = PER_FIELD * (2 + maps.headers.len() + trailers);
            let take = |used: usize| Some(used + size).filter(|&used| used <= limit);
            if USED.fetch_update(Relaxed, Relaxed, take).is_ok() {
                let _ = self.kept.set(Box::new(Kept(maps.clone(), size)));
            }
        }
        maps
    }

    pub fn build(&self) -> Maps {
        let input = &mut &self.bytes[..];
        let mut headers = self.map(input, self.shows_age);
        let _ = headers.try_append(CACHE_STATUS, cache_status::served(Source::Local));
        let trailers = (!input.is_empty()).then(|| Box::new(self.map(input, false)));
        Maps { headers, trailers }
    }

    /// The values share the entry's buffer. A field that is not valid, which no version of this
    /// crate writes, is left out.
    fn map(&self, input: &mut &[u8], with_age: bool) -> HeaderMap {
        let count = (&input[..]).try_get_u32().unwrap_or(0) as usize;
        // With room for `Age` and `Cache-Status`.
        let mut map = HeaderMap::try_with_capacity(count + 2).unwrap_or_default();
        if with_age {
            let _ = map.try_insert(header::AGE, HeaderValue::from_static("0"));
        }
        read_list(input, |name, value, is_sensitive| {
            let value = match USUAL_VALUES.iter().find(|usual| usual.as_bytes() == value) {
                Some(usual) => Ok(HeaderValue::from_static(usual)),
                None => HeaderValue::from_maybe_shared(self.bytes.slice_ref(value)),
            };
            if let (Ok(name), Ok(mut value)) = (HeaderName::from_bytes(name), value)
                && !(with_age && name == header::AGE)
            {
                value.set_sensitive(is_sensitive);
                let _ = map.try_append(name, value);
            }
        });
        map
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        USED.fetch_sub(self.1, Relaxed);
    }
}
