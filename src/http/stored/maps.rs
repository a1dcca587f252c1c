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

use crate::{
    engine::{Source, counted},
    http::cache_status::{self, CACHE_STATUS},
};

/// The bytes that all kept maps of the process may take: enough for about 4,000 responses.
const BUDGET: usize = 4 << 20;
/// Once half of the budget is gone, the rest is for entries that have had this many hits.
const OFTEN: u8 = 32;
/// A map's slot, its index, and a name of its own.
const PER_FIELD: usize = 120;
/// Fewer than a map can hold.
const MAX_FIELDS: usize = 1 << 14;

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

struct Field<'a> {
    sensitive: bool,
    name: &'a [u8],
    value: &'a [u8],
}

/// Takes one list of fields off `input`, and gives its length.
fn read_list<'a>(input: &mut &'a [u8], mut each: impl FnMut(Field<'a>)) -> Option<usize> {
    let count = Some(input.try_get_u32().ok()? as usize).filter(|&count| count <= MAX_FIELDS)?;
    for _ in 0..count {
        let sensitive = input.try_get_u8().ok()? != 0;
        let (name, value) = (counted(input, 1)?, counted(input, 1)?);
        each(Field {
            sensitive,
            name,
            value,
        });
    }
    Some(count)
}

impl EncodedFields {
    /// Takes the fields off the start of `bytes`. Also gives the first `Age` line among the headers.
    pub fn split_off(
        bytes: &mut Bytes,
        has_trailers: bool,
        shows_age: bool,
    ) -> Option<(Self, Option<Bytes>)> {
        let (input, mut age) = (&mut &bytes[..], None);
        read_list(input, |field| {
            if field.name == b"age" {
                age.get_or_insert_with(|| bytes.slice_ref(field.value));
            }
        })?;
        if has_trailers {
            read_list(input, drop)?;
        }
        let len = bytes.len() - input.len();
        let fields = Self {
            bytes: bytes.split_to(len),
            shows_age,
            hits: AtomicU8::new(0),
            kept: OnceLock::new(),
        };
        Some((fields, age))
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
            let size = PER_FIELD
                * (2 + maps.headers.len() + maps.trailers.as_ref().map_or(0, |it| it.len()));
            let take = |used: usize| Some(used + size).filter(|&used| used <= limit);
            if USED.fetch_update(Relaxed, Relaxed, take).is_ok() {
                let _ = self.kept.set(Box::new(Kept(maps.clone(), size)));
            }
        }
        maps
    }

    fn build(&self) -> Maps {
        let input = &mut &self.bytes[..];
        let mut headers = self.map(input, self.shows_age);
        let _ = headers.try_append(CACHE_STATUS, cache_status::served(Source::Local));
        let trailers = (!input.is_empty()).then(|| Box::new(self.map(input, false)));
        Maps { headers, trailers }
    }

    /// The values share the entry's buffer. A field that is not valid, which no version of this
    /// crate writes, is left out.
    fn map(&self, input: &mut &[u8], with_age: bool) -> HeaderMap {
        let count = input
            .first_chunk()
            .map_or(0, |&count| u32::from_be_bytes(count) as usize);
        // With room for `Age` and `Cache-Status`.
        let mut map = HeaderMap::try_with_capacity(count + 2).unwrap_or_default();
        if with_age {
            let _ = map.try_insert(header::AGE, HeaderValue::from_static("0"));
        }
        read_list(input, |field| {
            let value = match USUAL_VALUES
                .iter()
                .find(|usual| usual.as_bytes() == field.value)
            {
                Some(usual) => Ok(HeaderValue::from_static(usual)),
                None => HeaderValue::from_maybe_shared(self.bytes.slice_ref(field.value)),
            };
            if let (Ok(name), Ok(mut value)) = (HeaderName::from_bytes(field.name), value)
                && !(with_age && name == header::AGE)
            {
                value.set_sensitive(field.sensitive);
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
