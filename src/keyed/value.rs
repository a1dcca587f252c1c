//! A serde value as an entry holds it, and its part of the stored format.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rmp_serde::encode::Error;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::digest;
use crate::engine::Payload;

/// Deeper than any sound value, and shallow enough for the stack.
const MAX_DEPTH: usize = 128;

/// A value that can be cached by key. Every type with these traits is one.
///
/// A local hit clones the value, so wrap a big one in an `Arc` (with serde's feature `rc`).
///
/// A field that serde does not serialize is not cached: it comes back as its default.
///
/// A value that does not deserialize to itself, such as one that holds `Some(None)` or has a
/// `skip_deserializing` field, is never served changed: other processes load it again, and a
/// warning names its type.
///
/// Needs the feature `serde`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    note = "a cached value needs `Serialize`, `Deserialize`, `Clone`, `Send` and `Sync`, and must own its data"
)]
pub trait CacheValue: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> CacheValue for T {}

pub(crate) struct Value<T>(pub T);

pub(crate) struct Encoded {
    pub bytes: Bytes,
    pub is_none: bool,
}

impl<T: CacheValue> Value<T> {
    /// The value's digest, then MessagePack with field names and human-readable forms, which is what
    /// untagged and flattened types expect to read.
    pub fn encode(value: &T) -> Result<Encoded, Error> {
        let digest = digest::of(value)?;
        let mut bytes = digest.to_be_bytes().to_vec();
        let writer = rmp_serde::Serializer::new(&mut bytes).with_struct_map();
        value.serialize(&mut writer.with_human_readable())?;
        Ok(Encoded {
            bytes: bytes.into(),
            is_none: digest == digest::of(&None::<()>)?,
        })
    }

    /// The value as another process will read it. If it cannot, the value still serves the process
    /// that loaded it, so nothing but a warning would show the fault.
    pub fn read_back(encoded: &Encoded) -> Option<Self> {
        static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let (value_type, decoded) = (Self::type_name(), Self::decode(encoded.bytes.clone()));
        if decoded.is_none() && WARNED.lock().insert(value_type) {
            tracing::warn!(
                value_type,
                "a value does not deserialize to itself, so each process has to load it"
            );
        }
        decoded
    }
}

impl<T: CacheValue> Payload for Value<T> {
    /// serde is lenient: it reads a list as a struct, drops unknown fields, defaults missing ones,
    /// and turns `Some(None)` into `None`. The digest makes each of those a miss.
    fn decode(mut bytes: Bytes) -> Option<Self> {
        let digest = bytes.try_get_u64().ok()?;
        let reader = || rmp_serde::Deserializer::from_read_ref(&bytes[..]).with_human_readable();
        // A pass of its own, because the limit does not count the variants of a typed enum.
        let mut shallow = reader();
        shallow.set_max_depth(MAX_DEPTH);
        IgnoredAny::deserialize(&mut shallow).ok()?;
        // A hand-written `Deserialize` may panic on an entry of an older shape.
        let decode = AssertUnwindSafe(|| {
            let value = T::deserialize(&mut reader()).ok()?;
            (digest::of(&value).ok()? == digest).then_some(Self(value))
        });
        catch_unwind(decode).ok()?
    }

    /// An estimate, since a value does not tell what it has allocated.
    fn weight(&self, encoded_len: usize) -> usize {
        2 * encoded_len
    }

    fn type_name() -> &'static str {
        std::any::type_name::<T>()
    }
}

#[cfg(test)]
mod tests;
