//! One call of `read.lua`, and what its reply says.

use std::time::Duration;

use redis::Value;

use crate::store::{
    KeyHash, Lease, Name, Read, Token,
    redis::{
        codec::{self, Keys},
        fault::{Cause, Fault},
        script::{self, Call},
    },
};

#[derive(Clone, Copy)]
pub(in crate::store::redis) struct Wanted {
    pub key: KeyHash,
    pub rejected: Option<Name>,
    pub lease: Option<Lease>,
}

/// What a call does about one read. Only a slot that is migrating needs the steps apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// The script gives the entry, or tries for the lease.
    Whole,
    EntryOnly,
    LeaseOnly,
}

pub(super) enum Found {
    Read(Read),
    Large {
        name: Name,
        len: usize,
        left: Option<Duration>,
    },
}

pub(super) type Outcome = Result<Found, Fault>;

/// Builds the call. For a value longer than `longest`, the script gives only its name and length.
pub(super) fn call(keys: &Keys, reads: &[(Wanted, Step)], longest: usize) -> Call {
    let keys_of = |(wanted, step): &(Wanted, Step)| match (step, keys.entry(wanted.key)) {
        (Step::EntryOnly, [entry, _]) => [entry.clone(), entry],
        (Step::LeaseOnly, [_, lease]) => [lease.clone(), lease],
        (_, both) => both,
    };
    let keys: Vec<_> = reads.iter().map(keys_of).collect();
    let mut call = script::READ.call(keys.as_flattened()).divisible();
    for (wanted, step) in reads {
        call = call.arg(match step {
            Step::LeaseOnly => b"*",
            _ => wanted.rejected.as_ref().map_or(&[][..], Name::as_bytes),
        });
        call = match wanted.lease.filter(|_| *step != Step::EntryOnly) {
            Some(lease) => call
                .arg(codec::hex(lease.token.0))
                .arg(codec::millis(lease.ttl)),
            None => call.arg("").arg(""),
        };
    }
    call.arg(longest)
}

/// One outcome for each of the call's `reads`.
pub(super) fn parse(reads: usize, reply: Value) -> Vec<Outcome> {
    let mut items = reply.into_sequence().unwrap_or_default().into_iter();
    Vec::from_iter((0..reads).map(|_| parse_one(items.next(), items.next())))
}

fn parse_one(what: Option<Value>, left: Option<Value>) -> Outcome {
    let Some(Value::Int(left)) = left else {
        return Err(Cause::Unexpected.into());
    };
    let left = u64::try_from(left).ok().map(Duration::from_millis);
    Ok(Found::Read(match what {
        Some(Value::BulkString(bytes)) => Read::Entry {
            bytes: bytes.into(),
            left,
        },
        Some(Value::Int(0)) => Read::Missing,
        Some(Value::Int(1)) => Read::Granted,
        Some(Value::Array(items)) => match &items[..] {
            [Value::BulkString(name), Value::Int(len)] => {
                let (name, len) = (Name::of(name), usize::try_from(*len).unwrap_or(0));
                return Ok(Found::Large { name, len, left });
            }
            [Value::BulkString(holder)] => Read::Held {
                holder: Token(codec::from_hex(holder).unwrap_or(0)),
                // Redis rounds down, and a waiter that comes back early would have to ask again.
                left: left.unwrap_or_default() + Duration::from_millis(1),
            },
            _ => return Err(Cause::Unexpected.into()),
        },
        Some(Value::ServerError(error)) => return Err(redis::RedisError::from(error).into()),
        _ => return Err(Cause::Unexpected.into()),
    }))
}
