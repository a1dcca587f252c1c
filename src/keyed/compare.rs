//! How an audit compares two serde values, which need not implement `PartialEq`.
//!
//! Their encodings will not do, since a hash map or set writes its members in any order. Nor will
//! their digests, which do not see that two fields have swapped their values.

use std::fmt;

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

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
    if stored == fresh {
        return true;
    }
    let Some((ours, theirs)) = Outline::of(stored).zip(Outline::of(fresh)) else {
        return false;
    };
    // serde writes a set as it does a list. Only a set changes its order when it is read back.
    let reorders = |_| {
        let again = Value::<T>::decode(fresh.clone()).and_then(|Value(value)| encoding(&value));
        again
            .and_then(|again| Outline::of(&again))
            .is_some_and(|again| again.ordered != theirs.ordered)
    };
    ours.ordered == theirs.ordered
        || (ours.unordered == theirs.unordered && (0..SHUFFLES).any(reorders))
}

/// Two hashes of a value. Neither depends on the order of a map, and one not on that of a sequence.
#[derive(Clone, Copy)]
struct Outline {
    ordered: u64,
    unordered: u64,
}

impl Outline {
    fn of(encoded: &[u8]) -> Option<Self> {
        rmp_serde::from_slice(encoded.get(size_of::<u64>()..)?).ok()
    }

    fn leaf(kind: u8, bytes: &[u8]) -> Self {
        let hash = xxh3_64_with_seed(bytes, kind.into());
        Self {
            ordered: hash,
            unordered: hash,
        }
    }

    /// Joins two so that it matters which is which.
    fn then(self, next: Self) -> Self {
        Self {
            ordered: mix(self.ordered, next.ordered),
            unordered: mix(self.unordered, next.unordered),
        }
    }
}

fn mix(first: u64, second: u64) -> u64 {
    xxh3_64_with_seed(&second.to_be_bytes(), first)
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outliner)
    }
}

struct Outliner;

macro_rules! leaves {
    ($($method:ident($value:ident: $type:ty) = $kind:literal, $bytes:expr;)*) => {$(
        fn $method<E: Error>(self, $value: $type) -> Result<Outline, E> {
            Ok(Outline::leaf($kind, $bytes))
        }
    )*};
}

impl<'de> Visitor<'de> for Outliner {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves! {
        visit_bool(value: bool) = b'b', &[value.into()];
        visit_i64(value: i64) = b'i', &value.to_be_bytes();
        visit_u64(value: u64) = b'u', &value.to_be_bytes();
        visit_f64(value: f64) = b'f', &value.to_be_bytes();
        visit_str(value: &str) = b's', value.as_bytes();
        visit_bytes(value: &[u8]) = b'y', value;
    }

    fn visit_unit<E: Error>(self) -> Result<Outline, E> {
        Ok(Outline::leaf(b'n', &[]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Outline, A::Error> {
        let mut whole = Outline::leaf(b'[', &[]);
        while let Some(item) = items.next_element::<Outline>()? {
            whole.ordered = mix(whole.ordered, item.ordered);
            whole.unordered = whole.unordered.wrapping_add(mix(0, item.unordered));
        }
        Ok(whole)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Outline, A::Error> {
        let mut whole = Outline::leaf(b'{', &[]);
        while let Some((key, value)) = pairs.next_entry::<Outline, Outline>()? {
            let pair = key.then(value);
            whole.ordered = whole.ordered.wrapping_add(pair.ordered);
            whole.unordered = whole.unordered.wrapping_add(pair.unordered);
        }
        Ok(whole)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn same<T: CacheValue>(stored: T, fresh: T) -> bool {
        is_same::<T>(&encoding(&stored).unwrap(), &encoding(&fresh).unwrap())
    }

    #[test]
    fn the_order_of_a_map_or_a_set_is_no_difference() {
        let map = || HashMap::<_, _>::from_iter((0..20).map(|key| (key, Some(-key))));
        assert!(same(map(), map()));
        let sets = || vec![HashSet::<_>::from_iter(0..20), HashSet::from_iter(5..25)];
        assert!(same(sets(), sets()));
    }

    #[test]
    fn the_order_of_a_list_is_one_and_so_are_swapped_values() {
        assert!(!same(vec![1, 2], vec![2, 1]));
        assert!(!same(
            HashMap::from([(1, 'a'), (2, 'b')]),
            HashMap::from([(1, 'b'), (2, 'a')])
        ));
        assert!(!same(HashSet::from([1, 2]), HashSet::from([1, 3])));
        assert!(!same(None, Some(0)));
    }
}
