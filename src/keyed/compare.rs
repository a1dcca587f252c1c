//! How an audit compares two serde values, which need not implement `PartialEq`.
//!
//! Their encodings will not do, since a hash map or set writes its members in any order. Nor will
//! their digests, which do not see that two fields have swapped their values.

use bytes::Bytes;
use rmp::{
    Marker::{Array16, Array32, FixArray, FixMap, Map16, Map32},
    decode::{read_array_len, read_map_len},
};
use serde::de::IgnoredAny;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::value::{CacheValue, Value};
use crate::engine::{Comparer, Difference, Payload};

/// A set of two members comes out in the same order this often in a row once in a million times.
const SHUFFLES: usize = 20;

pub(crate) fn comparer<T: CacheValue>() -> Comparer {
    Comparer::new(None, |Value(stored): &Value<T>, Value(fresh)| {
        let [stored, fresh] = [stored, fresh].map(encoding);
        (!is_same::<T>(&stored?, &fresh?)).then_some(Difference::Value)
    })
}

fn encoding<T: CacheValue>(value: &T) -> Option<Bytes> {
    Some(Value::<T>::encode(value).ok()?.bytes)
}

fn is_same<T: CacheValue>(stored: &Bytes, fresh: &Bytes) -> bool {
    let of = |encoded: &[u8], as_sets| outline(&mut encoded.get(size_of::<u64>()..)?, as_sets);
    let matches = |as_sets| of(stored, as_sets).is_some_and(|it| Some(it) == of(fresh, as_sets));
    // serde writes a set as it does a list. Only a set changes its order when it is read back.
    let reorders = |_| {
        let again = Value::<T>::decode(fresh.clone()).and_then(|Value(value)| encoding(&value));
        again.is_some_and(|again| of(&again, false) != of(fresh, false))
    };
    stored == fresh || matches(false) || (matches(true) && (0..SHUFFLES).any(reorders))
}

/// Takes a value off `input`, which is MessagePack, and hashes it so that the order of a map makes
/// no difference. With `as_sets`, nor does that of a list.
fn outline(input: &mut &[u8], as_sets: bool) -> Option<u64> {
    let start = *input;
    let (kind, count, width) = match rmp::Marker::from_u8(*start.first()?) {
        FixMap(_) | Map16 | Map32 => (b'{', read_map_len(input).ok()?, 2),
        FixArray(_) | Array16 | Array32 if as_sets => (b'[', read_array_len(input).ok()?, 1),
        FixArray(_) | Array16 | Array32 => (b'[', 1, read_array_len(input).ok()?),
        _ => {
            rmp_serde::from_read::<_, IgnoredAny>(&mut *input).ok()?;
            return Some(hash(&start[..start.len() - input.len()], 0));
        }
    };
    // It has `count` members in any order, each of `width` values in a fixed one.
    let mut then = |before: u64, _| Some(hash(&outline(input, as_sets)?.to_be_bytes(), before));
    let add = |sum: u64, _| Some(sum.wrapping_add((0..width).try_fold(0, &mut then)?));
    (0..count).try_fold(kind.into(), add)
}

#[cfg(test)]
mod tests;
