//! RESP2, the form of commands and replies on the wire.
//!
//! redis-rs has the types of commands, replies and errors. Its parser is left out, because it would
//! have to run where the socket is. Here the I/O thread only finds where a reply ends, and the
//! caller makes the value.

use redis::{Cmd, Value};

use crate::store::redis::fault::{Cause, Fault};

/// The longest status or error.
const MAX_LINE: usize = 64 << 10;
/// Redis's own replies nest four deep.
const MAX_DEPTH: usize = 16;

/// Commands that are sent together.
#[derive(Default)]
pub(in crate::store::redis) struct Request {
    pub(super) bytes: Vec<u8>,
    pub(super) commands: usize,
}

impl Request {
    pub fn of(command: &Cmd) -> Self {
        Self {
            bytes: command.get_packed_command(),
            commands: 1,
        }
    }

    /// Adds a command without making a [`Cmd`] of it first.
    #[inline]
    pub fn push<const N: usize>(&mut self, words: [&str; N]) {
        self.push_length(b'*', N);
        for word in words {
            self.push_length(b'$', word.len());
            self.bytes.extend_from_slice(word.as_bytes());
            self.bytes.extend_from_slice(b"\r\n");
        }
        self.commands += 1;
    }

    #[inline]
    fn push_length(&mut self, kind: u8, len: usize) {
        self.bytes.push(kind);
        self.bytes.extend(itoa::Buffer::new().format(len).bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub fn then(mut self, later: &Self) -> Self {
        self.bytes.extend_from_slice(&later.bytes);
        self.commands += later.commands;
        self
    }
}

/// A whole value, or the start of an array.
#[derive(Debug, PartialEq)]
pub(super) enum Item<'a> {
    Status(&'a [u8]),
    /// The whole line, as redis-rs parses it.
    Error(&'a [u8]),
    Int(i64),
    Bulk(&'a [u8]),
    Nil,
    Array(usize),
}

/// Takes an item off the front of `bytes`. `None` if not all of it is there.
pub(super) fn item<'a>(bytes: &mut &'a [u8]) -> Result<Option<Item<'a>>, Fault> {
    if bytes.first().is_some_and(|kind| !b"+-:$*".contains(kind)) {
        return Err(malformed());
    }
    let Some(end) = bytes.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
        return (bytes.len() < MAX_LINE)
            .then_some(None)
            .ok_or_else(malformed);
    };
    let (line, mut rest) = bytes.split_at(end + 1);
    let [kind, text @ .., b'\r', b'\n'] = line else {
        return Err(malformed());
    };
    let number = || number(text).ok_or_else(malformed);
    let item = match kind {
        b'+' => Item::Status(text),
        b'-' => Item::Error(line),
        b':' => Item::Int(number()?),
        b'*' => usize::try_from(number()?).map_or(Item::Nil, Item::Array),
        _ => match usize::try_from(number()?).map(|len| rest.split_at_checked(len)) {
            Err(_) => Item::Nil,
            Ok(Some((bulk, [b'\r', b'\n', after @ ..]))) => {
                rest = after;
                Item::Bulk(bulk)
            }
            Ok(Some((_, [_, _, ..]))) => return Err(malformed()),
            Ok(_) => return Ok(None),
        },
    };
    *bytes = rest;
    Ok(Some(item))
}

/// Reads decimal digits, with or without a minus. `str::parse` takes three times as long, and a
/// reply is mostly numbers.
pub(in crate::store::redis) fn number(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [] | [b'-'] => return None,
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    digits.iter().try_fold(0i64, |number, &byte| {
        let digit = i64::from(char::from(byte).to_digit(10)?);
        number.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// Takes a reply off the front of `bytes`, which hold all of it.
pub(super) fn value(bytes: &mut &[u8]) -> Result<Value, Fault> {
    nested(bytes, 0)
}

/// Takes `count` replies off the front of `bytes`.
pub(super) fn values(bytes: &mut &[u8], count: usize) -> Result<Vec<Value>, Fault> {
    array(bytes, count, 0)
}

fn nested(bytes: &mut &[u8], depth: usize) -> Result<Value, Fault> {
    Ok(match item(bytes)?.ok_or_else(malformed)? {
        Item::Status(b"OK") => Value::Okay,
        Item::Status(text) => Value::SimpleString(String::from_utf8_lossy(text).into_owned()),
        Item::Error(line) => redis::parse_redis_value(line)?,
        Item::Int(number) => Value::Int(number),
        Item::Bulk(bulk) => Value::BulkString(bulk.to_vec()),
        Item::Nil => Value::Nil,
        Item::Array(len) if depth < MAX_DEPTH => Value::Array(array(bytes, len, depth + 1)?),
        Item::Array(_) => return Err(malformed()),
    })
}

fn array(bytes: &mut &[u8], len: usize, depth: usize) -> Result<Vec<Value>, Fault> {
    let mut values = Vec::with_capacity(len.min(bytes.len()));
    for _ in 0..len {
        values.push(nested(bytes, depth)?);
    }
    Ok(values)
}

/// The message quotes nothing, since the bytes may be somebody's cached data.
fn malformed() -> Fault {
    Fault::new(Cause::Unreachable, "its reply is not in Redis's protocol")
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLIES: [&[u8]; 11] = [
        b"+OK\r\n",
        b"+PONG\r\n",
        b"-MOVED 7 cache:6379\r\n",
        b":-2\r\n",
        b":9223372036854775807\r\n",
        b"$-1\r\n",
        b"*-1\r\n",
        b"$0\r\n\r\n",
        b"$6\r\n\r\n+OK\n\r\n",
        b"*0\r\n",
        b"*3\r\n*1\r\n$1\r\n\xff\r\n-OOM full\r\n:1\r\n",
    ];

    #[test]
    fn a_command_is_written_as_it_is_in_redis_rs() {
        let (words, mut request) = (["GET", "", "caf\u{e9} au lait\r\n"], Request::default());
        request.push(words);
        assert_eq!(request.bytes, Request::of(Cmd::new().arg(&words)).bytes);
    }

    #[test]
    fn a_number_reads_as_it_does_in_std() {
        let [least, most] = [i64::MIN, i64::MAX].map(i128::from);
        let limits = [least - 1, least, most, most + 1].map(|it| it.to_string());
        let others = ["", "-", "0", "-0", "007", "--1", "1-", "1.0", "\u{b2}"];
        for text in limits.iter().map(String::as_str).chain(others) {
            assert_eq!(number(text.as_bytes()), text.parse().ok(), "{text}");
        }
    }

    #[test]
    fn a_reply_reads_as_it_does_in_redis_rs() {
        for reply in REPLIES {
            let both = [reply, b":7\r\n"].concat();
            let expected = [redis::parse_redis_value(reply).unwrap(), Value::Int(7)];
            assert_eq!(values(&mut &both[..], 2).unwrap(), expected);
        }
    }

    #[test]
    fn the_start_of_an_item_is_no_item_and_no_error() {
        for reply in REPLIES.iter().filter(|reply| !reply.starts_with(b"*3")) {
            for len in 0..reply.len() {
                let mut start = &reply[..len];
                assert_eq!((item(&mut start).unwrap(), start.len()), (None, len));
            }
        }
    }

    #[test]
    fn what_is_not_the_protocol_is_refused() {
        let (endless, deep) = (vec![b'+'; MAX_LINE], b"*1\r\n".repeat(100_000));
        for bytes in [&b"H"[..], b"+\n", b":x\r\n", b"$1\r\nabc", &endless] {
            assert_eq!(item(&mut &*bytes).unwrap_err().cause, Cause::Unreachable);
        }
        for bytes in [&b"*9223372036854775807\r\n"[..], &deep] {
            assert_eq!(value(&mut &*bytes).unwrap_err().cause, Cause::Unreachable);
        }
    }
}
