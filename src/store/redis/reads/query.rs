//! One call of `read.lua`, and what its reply says.

use std::{mem, time::Duration};

use redis::Value::{self, BulkString, Int, SimpleString};

use super::time_left;
use crate::store::{
    KeyHash, Lease, Name, Read, Token,
    redis::{
        call::Call,
        codec::{Keys, from_hex, hex, millis},
        script,
    },
};

#[derive(Clone, Copy)]
pub(in crate::store::redis) struct Query {
    pub key: KeyHash,
    pub rejected: Option<Name>,
    pub lease: Option<Lease>,
}

/// What a call does about a read. Only a slot that is migrating needs the steps apart.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The script gives the entry, or tries for the lease.
    Whole,
    EntryOnly,
    LeaseOnly,
}

impl Query {
    pub(super) fn peek(key: KeyHash) -> Self {
        Self {
            key,
            rejected: None,
            lease: None,
        }
    }

    /// For a value longer than `longest`, the script gives only its name and length.
    pub(super) fn call(&self, keys: &Keys, step: Step, longest: usize) -> Call {
        let [entry, lease] = &keys.entry(self.key);
        let rejected = self.rejected.as_ref().map_or(&[][..], Name::as_bytes);
        let (keys, rejected, lease) = match step {
            Step::Whole => ([entry, lease], rejected, self.lease),
            Step::EntryOnly => ([entry, entry], rejected, None),
            Step::LeaseOnly => ([lease, lease], &b"*"[..], self.lease),
        };
        let lease = lease.map(|lease| (hex(lease.token.0), millis(lease.ttl)));
        let call = script::READ.call(&keys).divisible().arg(rejected);
        call.arg(lease.unwrap_or_default()).arg(longest)
    }
}

pub(super) enum Answer {
    Read(Read),
    Large {
        name: Name,
        len: usize,
        left: Option<Duration>,
    },
}

impl Answer {
    pub fn parse(reply: Value) -> Option<Self> {
        let mut items = match reply {
            Int(0) => return Some(Self::Read(Read::Missing)),
            Int(1) => return Some(Self::Read(Read::Granted)),
            reply => reply.into_sequence().ok()?,
        };
        Some(match &mut items[..] {
            [BulkString(value), Int(left)] => Self::Read(Read::Entry {
                bytes: mem::take(value).into(),
                left: time_left(*left),
            }),
            [BulkString(name), Int(left), Int(len)] => Self::Large {
                name: Name::of(name),
                len: usize::try_from(*len).ok()?,
                left: time_left(*left),
            },
            [SimpleString(_), Int(left), BulkString(holder)] => Self::Read(Read::Held {
                holder: Token(from_hex(holder).unwrap_or(0)),
                // Redis rounds down, and a waiter that comes back early would have to ask again.
                left: time_left(*left)? + Duration::from_millis(1),
            }),
            _ => return None,
        })
    }
}
