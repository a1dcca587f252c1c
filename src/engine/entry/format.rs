//! The stored format of an entry. `docs/architecture.md` has its table.
//!
//! Every later release must read what any release wrote: a change takes a new version, and leaves
//! the old one's decoder and fixture in place.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Head, Kind, Variant,
    lifetime::{Lifetime, Limit},
};
use crate::{
    observe::Reason,
    store::{Epoch, KeyHash, Name, Patch, Stamp, Tag},
};

const MAGIC: [u8; 2] = *b"TC";
const VERSION: u8 = 1;
const UNDECLARED: u64 = u64::MAX;
/// Starts a last tag that holds the entry's [`Limit`], and that earlier releases take for any other.
const LIMIT: &[u8] = b"until:";

impl Head {
    pub fn name(&self) -> Name {
        let mut name = Name::NONE;
        let mut out = &mut name.0[..];
        out.put_slice(&MAGIC);
        out.put_u8(VERSION);
        out.put_u8(match self.kind {
            Kind::Value => b'V',
            Kind::Absent => b'A',
            Kind::Error => b'E',
            Kind::Pass(_) => b'P',
        });
        out.put_u64(self.id);
        name
    }
}

pub(in crate::engine) fn encode(key: KeyHash, head: &Head, payload: &[u8]) -> Bytes {
    let payload = match head.kind {
        Kind::Pass(reason) => reason.name().as_bytes(),
        _ => payload,
    };
    let mut out = Vec::with_capacity(192 + size_of_val(&*head.tags) + payload.len());
    out.put_slice(&head.name().0);
    out.put_u64(head.stamp.epoch.0);
    out.put_u64(head.stamp.position);
    let life = head.life;
    let millis = |span: Duration| span.as_millis() as u64;
    out.put_u64(millis(life.fresh));
    out.put_u64(millis(life.total));
    out.put_u64(life.stale.map_or(UNDECLARED, millis));
    out.put_u64(life.stale_if_error.map_or(UNDECLARED, millis));
    out.put_u64(millis(head.cost));
    out.put_u32(head.variant.as_ref().map_or(0, |it| it.names.len() as u32));
    if let Some(variant) = &head.variant {
        out.put_slice(variant.names.as_bytes());
        out.put_slice(&variant.hash.0);
    }
    out.put_u32(head.tags.len() as u32 + u32::from(life.limit.is_some()));
    head.tags.iter().for_each(|tag| out.put_slice(&tag.0));
    if let Some(limit) = life.limit {
        out.put_slice(LIMIT);
        for span in [limit.fresh, limit.total] {
            out.put_uint(millis(span).min(u64::MAX >> 24), 5);
        }
    }
    out.put_slice(payload);
    out.put_u64(checksum(key, &out));
    out.into()
}

/// `None` for anything but a whole entry of a known version, written for `key`.
pub(in crate::engine) fn decode(key: KeyHash, bytes: &Bytes) -> Option<(Head, Bytes)> {
    let (mut rest, sum) = bytes.split_last_chunk()?;
    if u64::from_be_bytes(*sum) != checksum(key, rest) {
        return None;
    }
    let input = &mut rest;
    let [m0, m1, VERSION, kind] = array(input)? else {
        return None;
    };
    let id = input.try_get_u64().ok()?;
    let stamp = Stamp {
        epoch: Epoch(input.try_get_u64().ok()?),
        position: input.try_get_u64().ok()?,
    };
    let mut span = || match input.try_get_u64().ok()? {
        UNDECLARED => Some(None),
        millis => Some(Some(Duration::from_millis(millis))),
    };
    let mut life = Lifetime {
        fresh: span()??,
        total: span()??,
        stale: span()?,
        stale_if_error: span()?,
        limit: None,
    };
    let cost = span()??;
    let variant = match counted(input, 1)? {
        [] => None,
        names => Some(Variant::new(
            str::from_utf8(names).ok()?.into(),
            KeyHash(array(input)?),
        )),
    };
    let tags = counted(input, size_of::<Tag>())?.as_chunks().0;
    let mut tags = Vec::from_iter(tags.iter().copied().map(Tag));
    life.limit = tags.pop_if(|it| it.0.starts_with(LIMIT)).map(|Tag(bytes)| {
        let span = |at| Duration::from_millis((&bytes[at..]).get_uint(5));
        let (fresh, total) = (span(LIMIT.len()), span(LIMIT.len() + 5));
        Limit { fresh, total }
    });
    let kind = match kind {
        b'V' => Kind::Value,
        b'A' => Kind::Absent,
        b'P' => Kind::Pass(Reason::named(rest).unwrap_or(Reason::Skipped)),
        _ => return None,
    };
    let head = Head {
        id,
        kind,
        stamp,
        life,
        cost,
        variant,
        tags: tags.into(),
    };
    ([m0, m1] == MAGIC && life.fresh <= life.total).then(|| (head, bytes.slice_ref(rest)))
}

/// The patch that gives a stored entry a later stamp and the checksum to match. `None` if `bytes`
/// are not the entry `name`, are from another epoch, or have a stamp at least as late.
pub(in crate::engine) fn restamp(
    key: KeyHash,
    bytes: &Bytes,
    name: Name,
    stamp: Stamp,
) -> Option<Patch> {
    let (head, _) = decode(key, bytes)?;
    if head.name() != name || head.stamp == stamp || !stamp.covers(head.stamp) {
        return None;
    }
    let mut start = bytes.get(..Name::LEN + 8)?.to_vec();
    start.put_u64(stamp.position);
    let middle = bytes.get(start.len()..bytes.len() - 8)?;
    let sum = checksum(key, &[&start, middle].concat());
    Some(Patch {
        expected: bytes.slice(..start.len()),
        start: start.into(),
        end: Bytes::copy_from_slice(&sum.to_be_bytes()),
    })
}

/// Seeded with the key, so that an entry copied under another key is unreadable.
fn checksum(key: KeyHash, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, (&key.0[..]).get_u64())
}

fn array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// Takes off `input` a 32-bit count, and that many items of `size` bytes.
pub(crate) fn counted<'a>(input: &mut &'a [u8], size: usize) -> Option<&'a [u8]> {
    let count = input.try_get_u32().ok()? as usize;
    input.split_off(..count.checked_mul(size)?)
}

#[cfg(test)]
mod tests;
