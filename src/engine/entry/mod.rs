//! What the cache holds: a result with its key, lifetime and tags.
//!
//! This file has an entry as a process keeps it, decoded and ready to serve. [`format`] turns it
//! into the bytes that processes share, and [`local`] keeps entries in memory.

pub(super) mod format;
pub(super) mod inherited;
pub(super) mod key;
pub(super) mod lifetime;
pub(super) mod local;
pub(super) mod tags;

use std::{
    any::Any,
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use self::{
    key::{Key, KeyHasher},
    lifetime::{Lifetime, Limit},
};
use super::Time;
use crate::{
    observe::Reason,
    policy::Policy,
    store::{KeyHash, Name, Stamp, Tag},
};

/// A protocol's result in the form it is served from.
pub(crate) trait Payload: Any + Send + Sync + Sized {
    /// `None` if the bytes are not a result of this type.
    fn decode(bytes: Bytes) -> Option<Self>;

    /// The memory it takes, given the length of its encoding.
    fn weight(&self, encoded_len: usize) -> usize;

    /// The name of its type, as its user knows it.
    fn type_name() -> &'static str {
        std::any::type_name::<Self>()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Value,
    Absent,
    /// A failure that the requests which waited for it get too. It is never stored.
    Error,
    /// A marker: results for this key are not shared, so callers need not wait for one another.
    Pass(Reason),
}

/// A [`Payload`] whose type only its protocol knows.
pub(super) struct Content {
    value: Box<dyn Any + Send + Sync>,
    weight: usize,
    type_name: fn() -> &'static str,
}

impl Content {
    pub fn value<V: Payload>(&self) -> Option<&V> {
        self.value.downcast_ref()
    }

    pub fn new<V: Payload>(value: V, encoded_len: usize) -> Self {
        Self {
            weight: size_of::<V>() + value.weight(encoded_len),
            value: Box::new(value),
            type_name: V::type_name,
        }
    }
}

type Weigher = Arc<dyn Fn(&dyn Any) -> Option<usize> + Send + Sync>;

/// The type of result that a caller asks for.
#[derive(Clone)]
pub(crate) struct Codec {
    decode: fn(Bytes) -> Option<Content>,
    is: fn(&dyn Any) -> bool,
    /// A second type that the caller accepts: the shared error of a load that it waited for.
    or_is: fn(&dyn Any) -> bool,
    weigher: Option<Weigher>,
    type_name: fn() -> &'static str,
}

impl Codec {
    pub fn of<V: Payload>() -> Self {
        Self {
            decode: |bytes| {
                let len = bytes.len();
                V::decode(bytes).map(|value| Content::new(value, len))
            },
            is: |value| value.is::<V>(),
            or_is: |_| false,
            weigher: None,
            type_name: V::type_name,
        }
    }

    pub(super) fn decode(&self, bytes: Bytes) -> Option<Content> {
        (self.decode)(bytes).map(|content| self.weighed(content))
    }

    pub(super) fn weighed(&self, mut content: Content) -> Content {
        if let Some(weigh) = &self.weigher {
            content.weight = weigh(&*content.value).unwrap_or(content.weight);
        }
        content
    }

    /// Whether the caller can use `entry`. Any caller can use a pass marker.
    pub(super) fn fits(&self, entry: &Entry) -> bool {
        let content = entry.content.as_ref();
        content.is_none_or(|it| (self.is)(&*it.value) || (self.or_is)(&*it.value))
    }

    /// The same, with one warning for each pair of types that meet on a key. Each replaces the
    /// other's entry, and nothing else would show why the key is never a hit.
    pub(super) fn fits_or_warns(&self, entry: &Entry) -> bool {
        static WARNED: Mutex<BTreeSet<[&str; 2]>> = Mutex::new(BTreeSet::new());
        let Some(content) = entry.content.as_ref().filter(|_| !self.fits(entry)) else {
            return true;
        };
        let (wanted, stored) = ((self.type_name)(), (content.type_name)());
        let pair = [wanted.min(stored), wanted.max(stored)];
        if WARNED.lock().insert(pair) {
            tracing::warn!(
                wanted,
                stored,
                "one key is used for two types, which evict each other"
            );
        }
        false
    }
}

#[cfg(feature = "serde")]
impl Codec {
    pub fn also_take<W: Payload>(&mut self) {
        self.or_is = |value| value.is::<W>();
    }

    /// Makes `weigh` the measure of how much heap memory a value takes.
    pub fn weigh_by<V: Payload>(&mut self, weigh: impl Fn(&V) -> usize + Send + Sync + 'static) {
        // Far more than any tier holds, and small enough to add up without overflow.
        let weigh = move |value: &V| size_of::<V>() + weigh(value).min(usize::MAX >> 8);
        self.weigher = Some(Arc::new(move |value| value.downcast_ref().map(&weigh)));
    }
}

/// Which requests an entry is for, when the result depends on more than the key.
///
/// With `Vary: accept`, the first response is stored under the plain key, with `names` set to
/// `accept`. A request with another `Accept` finds it there, adds its own value to the key, and
/// looks again. So no separate index of variants has to be written.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Variant {
    pub names: Box<str>,
    /// The hash of the key plus the values of `names` in the request that filled the entry.
    pub hash: KeyHash,
    /// The bytes behind `hash`, kept from the first request that matched. Later ones compare them,
    /// which is cheaper than hashing.
    key: OnceLock<Box<[u8]>>,
}

impl Variant {
    pub fn new(names: Box<str>, hash: KeyHash) -> Box<Self> {
        Box::new(Self {
            names,
            hash,
            key: OnceLock::new(),
        })
    }

    pub fn is(&self, selected: &Key, hasher: &KeyHasher) -> bool {
        if let Some(key) = self.key.get() {
            return **key == *selected.as_bytes();
        }
        let same = hasher.hash(selected) == self.hash;
        if same {
            let _ = self.key.set(selected.as_bytes().into());
        }
        same
    }
}

/// The metadata that is stored with a result.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub id: u64,
    pub kind: Kind,
    /// Where the log stood when the fill began. A later invalidation of any tag ends the entry.
    pub stamp: Stamp,
    pub life: Lifetime,
    /// How long the fill took.
    pub cost: Duration,
    pub variant: Option<Box<Variant>>,
    pub tags: Box<[Tag]>,
}

pub(crate) struct Entry {
    pub(super) head: Head,
    pub(super) key: KeyHash,
    /// `None` in a pass marker.
    content: Option<Content>,
    pub(super) stored: Time,
    pub(super) fresh_until: Time,
    /// How many invalidations this process had made when the fill began. Its own invalidations
    /// apply before they have a position in the log, so the stamp cannot be compared with them.
    pub(super) serial: u64,
    /// The position in the log up to which the entry is known to be valid. It starts at the
    /// stamp's, and moves forward with each check, so that trimming the log does not end an entry
    /// in use.
    position: AtomicU64,
    /// The mirror's version at the last check. While that stays the same, a hit need not check
    /// again.
    pub(super) checked: AtomicU64,
    /// The stamp's position in the store's copy, or the one that this process is about to write
    /// there. Used to tell when that copy needs a newer stamp.
    pub(super) published: AtomicU64,
}

impl Entry {
    pub(super) fn new(
        head: Head,
        key: KeyHash,
        content: Option<Content>,
        stored: Time,
        serial: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            fresh_until: stored + head.life.fresh,
            position: AtomicU64::new(head.stamp.position),
            checked: AtomicU64::new(0),
            published: AtomicU64::new(head.stamp.position),
            head,
            key,
            content,
            stored,
            serial,
        })
    }

    #[inline]
    pub fn value<V: Payload>(&self) -> Option<&V> {
        self.content.as_ref()?.value.downcast_ref()
    }

    pub fn is_value(&self) -> bool {
        self.head.kind == Kind::Value
    }

    pub fn fresh_for(&self) -> Duration {
        self.head.life.fresh
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        self.head.tags.iter().copied()
    }

    /// Whether it holds a result, which a pass marker does not.
    pub(super) fn has_content(&self) -> bool {
        self.content.is_some()
    }

    /// Whether any caller that can use `other` can use this entry too.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let type_of = |it: &Self| it.content.as_ref().map(|it| (*it.value).type_id());
        !other.has_content() || type_of(self) == type_of(other)
    }

    pub(super) fn name(&self) -> Name {
        self.head.name()
    }

    pub(super) fn stamp(&self) -> Stamp {
        Stamp {
            epoch: self.head.stamp.epoch,
            position: self.position.load(Relaxed),
        }
    }

    pub(super) fn advance(&self, position: u64) {
        self.position.fetch_max(position, Relaxed);
    }

    pub(super) fn kept_until(&self) -> Time {
        self.stored + self.head.life.total
    }

    /// How long whatever is built from it may live, if it is read under `policy`.
    pub(super) fn limit(&self, policy: &Policy) -> Option<Limit<Time>> {
        let life = &self.head.life;
        let is_result = matches!(self.head.kind, Kind::Value | Kind::Absent);
        let own = (is_result && policy.propagate_expiry).then(|| life.as_limit(policy));
        Limit::earlier(life.limit, own).map(|it| it.map(|span| self.stored + span))
    }

    /// Whether a result that is built from it at `now` would be expired at once.
    pub(super) fn is_spent(&self, policy: &Policy, now: Time) -> bool {
        self.limit(policy).is_some_and(|it| it.fresh <= now)
    }

    /// Whether it may be served at `now`, fresh or stale, given that it expires at `expiry`.
    #[inline]
    pub(super) fn is_servable(&self, policy: &Policy, expiry: Time, now: Time) -> bool {
        now < expiry || now < expiry + self.head.life.stale_limit(policy)
    }

    /// The memory it takes under a key of `key_len` bytes.
    pub(super) fn weight(&self, key_len: usize) -> usize {
        // The local tier's slot and index, and the allocator's overhead for each allocation.
        const OVERHEAD: usize = 208;
        // A variant keeps a longer key of its own.
        let names = self.head.variant.as_ref().map(|it| it.names.len());
        let variant = names.map_or(0, |names| 2 * names + key_len + 192);
        let content = self.content.as_ref().map_or(0, |content| content.weight);
        OVERHEAD + size_of::<Self>() + key_len + size_of_val(&*self.head.tags) + variant + content
    }
}
