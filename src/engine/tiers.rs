//! The two places where entries are kept, this process's memory and the shared store, and the way
//! of an entry into and out of them.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    clock::{Clock, Time},
    entry::{
        Codec, Entry, Kind, format,
        key::{Key, KeyHasher},
        local::LocalTier,
    },
    log::{Invalidator, Log},
    random::Random,
};
use crate::{
    policy::Policy,
    store::{Claim, KeyHash, Store},
};

/// How far a TTL may be off by rounding, or between the clocks of a primary and its successor.
const SKEW: Duration = Duration::from_millis(20);

pub(super) struct Tiers {
    pub local: LocalTier,
    pub store: Arc<dyn Store>,
    pub log: Arc<Log>,
    pub invalidator: Arc<Invalidator>,
    pub hasher: KeyHasher,
    pub clock: Clock,
    pub random: Arc<Random>,
}

/// What the store gave for a key.
pub(super) struct Found {
    pub bytes: Bytes,
    /// The value's remaining TTL, if it has one.
    pub left: Option<Duration>,
    /// When the read was sent.
    pub asked: Time,
}

impl Tiers {
    /// `None` if what the store gave is not an entry of the type that `codec` reads, or its age
    /// cannot be told.
    pub fn decode(&self, hash: KeyHash, codec: &Codec, found: Found) -> Option<Arc<Entry>> {
        let (head, payload) = format::decode(hash, &found.bytes)?;
        let content = match head.kind {
            Kind::Pass(_) => None,
            _ => Some(codec.decode(payload)?),
        };
        // More than its whole life is left if the store's clock has stepped back.
        let left = found.left.filter(|&left| left <= head.life.total + SKEW)?;
        // Counted from before the read, so that this copy never outlives the store's.
        let stored = found.asked - head.life.total.saturating_sub(left);
        Some(Entry::new(head, hash, content, stored, 0))
    }

    /// Keeps an entry from the store in the local tier, if it is valid.
    pub async fn admit(&self, key: &Key, entry: &Arc<Entry>, policy: &Policy) {
        self.invalidator.examine(entry, policy).await;
        if self.log.is_valid(entry) {
            self.local.insert(key, entry);
        }
    }

    /// Puts a new entry into both tiers, or without a claim into the local tier alone. Gives
    /// `false`, and keeps nothing, if the store refuses the claim.
    pub async fn keep(
        &self,
        key: &Key,
        entry: &Arc<Entry>,
        payload: &[u8],
        claim: Option<Claim>,
    ) -> bool {
        let mut leased = false;
        if let Some(claim) = claim {
            let bytes = match self.store.is_private() {
                true => Bytes::new(),
                false => format::encode(entry.key, &entry.head, payload),
            };
            let write = self
                .store
                .write(entry.key, claim, bytes, entry.head.life.total);
            match write.await {
                Ok(false) => return false,
                written => leased = written.is_ok() && matches!(claim, Claim::Lease(_)),
            }
        }
        // Without the lease, another fill may have brought a value since this one began.
        let began = entry.stored - entry.head.cost;
        let is_newer = |held: Arc<Entry>| {
            held.stored > began && held.has_content() && self.log.is_valid(&held)
        };
        if leased || !self.local.get(key).is_some_and(is_newer) {
            self.local.insert(key, entry);
        }
        true
    }
}
