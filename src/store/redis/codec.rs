//! How keys, records, rings and bitmap headers are spelled in Redis.

use std::{str, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{FromRedisValue, ParsingError, RedisError, Value};

use super::fault::{Cause, Fault};
use crate::store::{
    Announcement, Epoch, KeyHash, Lease, Record, Ring, Stamp, Tag,
    bitmap::{Fingerprint, GuardId, Header, Shape},
};

const HEX: &[u8; 16] = b"0123456789abcdef";

/// The keys of one namespace. What stands in braces picks the Cluster slot.
pub(super) struct Keys {
    prefix: String,
    /// The log's state, its records, its register, and the additions to guards.
    pub log: [String; 4],
    pub channel: String,
    guards: String,
}

impl Keys {
    pub fn new(namespace: &str) -> Self {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
        let namespace = utf8_percent_encode(namespace, ESCAPED);
        let prefix = format!("tca:{namespace}:");
        let in_log_slot = |part| format!("{prefix}{{{namespace}}}:{part}");
        Self {
            log: ["state", "log", "register", "additions"].map(in_log_slot),
            guards: in_log_slot("guard:"),
            channel: format!("{prefix}doorbell"),
            prefix,
        }
    }

    pub fn entry(&self, key: KeyHash) -> String {
        self.of_entry(key, "}")
    }

    pub fn lease(&self, key: KeyHash) -> String {
        self.of_entry(key, "}:lease")
    }

    fn of_entry(&self, key: KeyHash, end: &str) -> String {
        let digits = (key.0).map(|byte| [byte >> 4, byte & 15].map(|it| HEX[it as usize]));
        let digits = str::from_utf8(digits.as_flattened()).unwrap_or_default();
        [&self.prefix, "{", digits, end].concat()
    }

    /// A key that nothing else uses, whose slot depends on `number`.
    pub fn scratch(&self, number: u32) -> String {
        format!("{}{{{number}}}:scratch", self.prefix)
    }

    pub fn bitmap(&self, guard: GuardId) -> String {
        self.guards.clone() + &hex(u64::from_be_bytes(guard.0))
    }

    pub fn draft(&self, guard: GuardId, header: Header) -> String {
        format!("{}:{}", self.bitmap(guard), header.began.position)
    }
}

impl FromRedisValue for Epoch {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let number = from_hex(&Vec::<u8>::from_redis_value(value)?);
        number.map(Self).ok_or("not an epoch".into())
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

/// A token or an epoch, as 16 characters.
pub(super) fn hex(number: u64) -> String {
    format!("{number:016x}")
}

pub(super) fn from_hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis().clamp(1, u64::MAX.into()) as u64
}

pub(super) fn lease(lease: Lease) -> (String, u64) {
    (hex(lease.token.0), millis(lease.ttl))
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
    let spelled = records.iter().copied().map(record);
    (spelled.flat_map(|it| [it.len() as u8].into_iter().chain(it))).collect()
}

/// Reads what follows the `A` of a ring from `append.lua`.
fn parse_announcement(message: &[u8]) -> Option<Announcement> {
    let mut fields = message.splitn(6, |&byte| byte == b' ');
    let epoch = Epoch(from_hex(fields.next()?)?);
    let mut next = || from_digits(fields.next()?);
    let (after, position, horizon, midpoint) = (next()?, next()?, next()?, next()?);
    let (mut rest, mut records) = (fields.next()?, Vec::new());
    while let Some((&len, tail)) = rest.split_first() {
        let (spelled, tail) = tail.split_at_checked(len.into())?;
        records.push((parse_record(spelled)?, 0));
        rest = tail;
    }
    // The records of one append have consecutive positions, which end at the head.
    for (record, at) in records.iter_mut().rev().zip((0..=position).rev()) {
        record.1 = at;
    }
    (after < records.first()?.1).then_some(Announcement {
        after,
        head: Stamp { epoch, position },
        horizon,
        midpoint,
        records,
    })
}

/// Reads what follows the `R` of a ring from `log.lua`.
fn parse_reached(message: &[u8]) -> Option<Stamp> {
    let (epoch, position) = message.split_at_checked(16)?;
    let epoch = Epoch(from_hex(epoch)?);
    from_digits(position.strip_prefix(b" ")?).map(|position| Stamp { epoch, position })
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
        (b'A', rest) => Ring::Appended(parse_announcement(rest)),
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
    let (hashes, bytes, Stamp { epoch, position }) = (shape.hashes(), shape.bytes(), began);
    format!("B1{hashes:02}{bytes:012}{}{position:016}", hex(epoch.0))
}

pub(super) fn parse_header(bytes: &[u8]) -> Option<Header> {
    let text = str::from_utf8(bytes).ok()?.strip_prefix("B1")?;
    let shape = Shape::new(text.get(2..14)?.parse().ok()?, text.get(..2)?.parse().ok()?)?;
    let epoch = Epoch(from_hex(text.get(14..30)?.as_bytes())?);
    let position = text.get(30..46)?.parse().ok()?;
    let began = Stamp { epoch, position };
    Some(Header { shape, began })
}

#[cfg(test)]
mod tests;
