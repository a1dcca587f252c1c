//! Reads by plain commands, which can find an entry but cannot take a lease.
//!
//! They cost Redis a fraction of what a script does, and one pipeline may hold keys of any slots.

use std::time::Duration;

use redis::Value;

use crate::store::{
    Read,
    redis::{net::Request, script::Call},
};

/// Asks for each key's TTL and the first `most + 1` bytes of its value. The extra byte reveals a
/// longer value. `None` if there are no keys.
pub(super) fn call<'a>(keys: impl Iterator<Item = &'a str>, most: usize) -> Option<Call> {
    let (most, mut keys) = (most.to_string(), keys.peekable());
    let first = Call::plain("PTTL", keys.peek()?);
    let mut later = Request::default();
    while let Some(key) = keys.next() {
        later.push(["GETRANGE", key, "0", &most]);
        if let Some(next) = keys.peek() {
            later.push(["PTTL", next]);
        }
    }
    Some(first.then(later))
}

/// What was found for each key, and then `None` without end. `None` means that only the script can
/// tell: the value is too long or of another type, or its key has moved.
///
/// An entry may be replaced between its two commands. The new entry then gets the old one's TTL, so
/// it never seems fresher than it is.
pub(super) fn parse(reply: Value, most: usize) -> impl Iterator<Item = Option<Read>> {
    let mut items = reply.into_sequence().unwrap_or_default().into_iter();
    std::iter::repeat_with(move || match (items.next(), items.next()) {
        (Some(Value::Int(-2)), _) => Some(Read::Missing),
        (Some(Value::Int(left)), Some(Value::BulkString(value)))
            if (1..=most).contains(&value.len()) =>
        {
            Some(Read::Entry {
                bytes: value.into(),
                left: u64::try_from(left).ok().map(Duration::from_millis),
            })
        }
        _ => None,
    })
}
