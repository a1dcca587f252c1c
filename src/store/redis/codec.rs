//! How keys, records, rings and bitmap headers are spelled in Redis.

use std::{str, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{FromRedisValue, RedisError, Value};

use super::fault::{Cause, Fault};
use crate::store::{
    Epoch, Growth, KeyHash, Position, Record, Ring, Stamp, Tag,
    bitmap::{Fingerprint, GuardId, Header, Shape},
};

/// The keys of one namespace. What stands in braces picks the Cluster slot.
pub(super) struct Keys {
    prefix: String,
    /// The log's state, its records, its register, and the additions to guards.
    pub log: [String; 4],
    pub channel: String,
    in_log_slot: String,
}

impl Keys {
    pub fn new(namespace: &str) -> Self {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
        let namespace = utf8_percent_encode(namespace, ESCAPED);
        let prefix = format!("tca:{namespace}:");
        let in_log_slot = format!("{prefix}{{{namespace}}}:");
        Self {
            log: ["state", "log", "register", "additions"]
                .map(|part| format!("{in_log_slot}{part}")),
            channel: format!("{prefix}doorbell"),
            prefix,
            in_log_slot,
        }
    }

    /// An entry's key.
    pub fn value(&self, key: KeyHash) -> String {
        let mut entry = String::with_capacity(self.prefix.len() + 2 * key.0.len() + 2);
        entry.push_str(&self.prefix);
        entry.push('{');
        push_hex(&mut entry, &key.0);
        entry.push('}');
        entry
    }

    /// An entry's key, and its lease's.
    pub fn entry(&self, key: KeyHash) -> [String; 2] {
        let entry = self.value(key);
        let lease = [&entry, ":lease"].concat();
        [entry, lease]
    }

    /// Where one upload of a large entry is put together.
    pub fn entry_draft(&self, key: KeyHash, upload: u64) -> String {
        let entry = self.value(key);
        format!("{entry}:draft:{}", hex(upload))
    }

    /// A key that nothing else uses, whose slot depends on `number`.
    pub fn scratch(&self, number: u32) -> String {
        format!("{}{{{number}}}:scratch", self.prefix)
    }

    pub fn bitmap(&self, guard: GuardId) -> String {
        let mut key = format!("{}guard:", self.in_log_slot);
        push_hex(&mut key, &guard.0);
        key
    }

    pub fn draft(&self, guard: GuardId, began: Position) -> String {
        format!("{}:{began}", self.bitmap(guard))
    }
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Result<T, Fault> {
    // The parser's message would quote the value, which may be somebody's cached data.
    T::from_redis_value(value).map_err(|_| Cause::Unexpected.into())
}

/// Turns a reply that is an error into one.
pub(super) fn refusal(reply: Value) -> Result<Value, Fault> {
    match reply {
        Value::ServerError(error) => Err(RedisError::from(error).into()),
        reply => Ok(reply),
    }
}

fn push_hex<const N: usize>(text: &mut String, bytes: &[u8; N]) {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    let mut pairs = [[0; 2]; N];
    for (pair, byte) in pairs.iter_mut().zip(bytes) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
    text.push_str(str::from_utf8(pairs.as_flattened()).unwrap_or_default());
}

/// A token or an epoch, as 16 characters.
pub(super) fn hex(number: u64) -> String {
    let mut text = String::new();
    push_hex(&mut text, &number.to_be_bytes());
    text
}

pub(super) fn from_hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis())
        .unwrap_or(u64::MAX)
        .max(1)
}

/// The prefix of every record of an addition to `guard`.
pub(super) fn additions(guard: GuardId) -> Vec<u8> {
    [b"+", &guard.0[..]].concat()
}

pub(super) fn record(record: Record) -> Vec<u8> {
    match record {
        Record::Invalidated(tag) => [b"t", &tag.0[..]].concat(),
        Record::Added(guard, id) => [&additions(guard), &id.0[..]].concat(),
        Record::RebuildBegan(guard) => [b"<", &guard.0[..]].concat(),
        Record::Rebuilt(guard) => [b">", &guard.0[..]].concat(),
    }
}

/// `None` for a kind of record that only a later version knows.
pub(super) fn parse_record(bytes: &[u8]) -> Option<Record> {
    Some(match bytes.split_first()? {
        (b't', tag) => Record::Invalidated(Tag(tag.try_into().ok()?)),
        (b'+', rest) => {
            let (guard, id) = rest.split_first_chunk()?;
            Record::Added(GuardId(*guard), Fingerprint(id.try_into().ok()?))
        }
        (b'<', guard) => Record::RebuildBegan(GuardId(guard.try_into().ok()?)),
        (b'>', guard) => Record::Rebuilt(GuardId(guard.try_into().ok()?)),
        _ => return None,
    })
}

/// Encodes records for the end of an append's ring: each is a length byte and then the record.
pub(super) fn announced(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for spelled in records.iter().copied().map(record) {
        bytes.push(spelled.len() as u8);
        bytes.extend(spelled);
    }
    bytes
}

/// Reads what follows the `A` of a ring from `append.lua`.
fn parse_growth(message: &[u8]) -> Option<Growth> {
    let mut fields = message.splitn(6, |&byte| byte == b' ');
    let epoch = Epoch(from_hex(fields.next()?)?);
    let mut position = || from_digits(fields.next()?);
    let (after, head, horizon, midpoint) = (position()?, position()?, position()?, position()?);
    let (mut rest, mut records) = (fields.next()?, Vec::new());
    while let Some((&len, tail)) = rest.split_first() {
        let (spelled, tail) = tail.split_at_checked(len.into())?;
        records.push((parse_record(spelled)?, 0));
        rest = tail;
    }
    // The records of one append have consecutive positions, which end at the head.
    for ((_, position), at) in records.iter_mut().rev().zip((0..=head).rev()) {
        *position = at;
    }
    (after < records.first()?.1).then_some(Growth {
        after,
        head: Stamp {
            epoch,
            position: head,
        },
        horizon,
        midpoint,
        records,
    })
}

/// Reads what follows the `R` of a ring from `log.lua`.
fn parse_reached(message: &[u8]) -> Option<Stamp> {
    let (epoch, position) = message.split_at_checked(16)?;
    Some(Stamp {
        epoch: Epoch(from_hex(epoch)?),
        position: from_digits(position.strip_prefix(b" ")?)?,
    })
}

fn from_digits(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub(super) fn released(key: KeyHash, failed: bool) -> Vec<u8> {
    [if failed { b"F" } else { b"D" }, &key.0[..]].concat()
}

/// The message that tests a subscription. No version of this crate parses it as a ring.
pub(super) const TEST_RING: &str = "T";

pub(super) fn parse_ring(message: &[u8]) -> Option<Ring> {
    Some(match message.split_first()? {
        // The first release sends these letters alone, and ignores whatever follows them.
        (b'A', rest) => Ring::Appended(parse_growth(rest)),
        (b'R', rest) => Ring::Reached(parse_reached(rest)),
        (&kind @ (b'D' | b'F'), key) => Ring::Released {
            key: KeyHash(key.try_into().ok()?),
            failed: kind == b'F',
        },
        _ => return None,
    })
}

pub(super) const HEADER_LEN: usize = 48;

pub(super) fn header(Header { shape, began }: Header) -> String {
    format!(
        "B1{:02}{:012}{}{:016}",
        shape.hashes(),
        shape.bytes(),
        hex(began.epoch.0),
        began.position
    )
}

pub(super) fn parse_header(bytes: &[u8]) -> Option<Header> {
    let text = str::from_utf8(bytes).ok()?.strip_prefix("B1")?;
    let shape = Shape::new(text.get(2..14)?.parse().ok()?, text.get(..2)?.parse().ok()?)?;
    let epoch = Epoch(from_hex(text.get(14..30)?.as_bytes())?);
    Some(Header {
        shape,
        began: Stamp {
            epoch,
            position: text.get(30..46)?.parse().ok()?,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_whose_details_cannot_be_read_still_rings() {
        let record = Record::Invalidated(Tag([b' '; 16]));
        let whole = [&b"A00000000000000ff 3 9 1 2 "[..], &announced(&[record])].concat();
        let Some(Ring::Appended(Some(growth))) = parse_ring(&whole) else {
            panic!("a whole ring was not read");
        };
        assert_eq!((growth.after, growth.records), (3, vec![(record, 9)]));
        for len in 1..whole.len() {
            assert_eq!(parse_ring(&whole[..len]), Some(Ring::Appended(None)));
        }
        for message in ["R", "R00000000000000ff", "R00000000000000ff -1", "Rff 1"] {
            assert_eq!(parse_ring(message.as_bytes()), Some(Ring::Reached(None)));
        }
    }
}
