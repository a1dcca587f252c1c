//! The two places where entries are kept, this process's memory and the shared store, and the way
//! of an entry into and out of them.

use std::{iter::zip, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Engine, Entry, FillContext, Hit, Key, Kind, Lookup, Request, Source, Time, entry::format,
};
use crate::store::{Claim, Epoch, Read};

/// How far a TTL may be off by rounding, or between the clocks of a primary and its successor.
const SKEW: Duration = Duration::from_millis(20);

impl Engine {
    /// The entry that a read which was sent at `asked` gave, with the TTL that it had `left`. `None`
    /// if it is not an entry of the lookup's type, or its age cannot be told.
    pub(super) fn decode(
        &self,
        lookup: &Lookup,
        bytes: &Bytes,
        left: Option<Duration>,
        asked: Time,
    ) -> Option<Arc<Entry>> {
        let (mut head, payload) = format::decode(lookup.hash, bytes)?;
        lookup.tags.complete(&mut head.tags);
        let content = match head.kind {
            Kind::Pass(_) => None,
            _ => Some(lookup.codec.decode(payload)?),
        };
        // More than its whole life is left if the store's clock has stepped back.
        let left = left.filter(|&left| left <= head.life.total + SKEW)?;
        // Counted from before the read, so that this copy never outlives the store's.
        let stored = asked - head.life.age(left);
        Some(Entry::new(head, lookup.hash, content, stored, 0))
    }

    /// What either tier has now for each lookup, with one read of the store for all of them.
    /// It joins no flight, and so waits for no fill.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub async fn peek(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Hit>> {
        let came = self.log.arrive().await;
        let stored = self.fetch(lookups).await;
        let local = Vec::from_iter(lookups.iter().map(|it| self.local.get(&it.key)));
        self.log.examine_all(lookups, &local).await;
        let now = self.clock.now();
        let hit = |lookup: &Arc<Lookup>, entry: Option<Arc<Entry>>, source| {
            let entry = entry.filter(|it| lookup.suits(it, &()))?;
            let source = Request::new(lookup.clone(), came).takes(&entry, source)?;
            let is_allowed = FillContext::takes(self, &entry, &lookup.policy, now);
            is_allowed.then_some(Hit { entry, source, now })
        };
        let either = |(lookup, (stored, local))| {
            hit(lookup, stored, Source::Shared).or_else(|| hit(lookup, local, Source::Local))
        };
        zip(lookups, zip(stored, local)).map(either).collect()
    }

    /// The store's entry for each lookup, valid or not. `None` also where the read failed.
    pub(super) async fn fetch(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Arc<Entry>>> {
        if self.store.is_private() || self.mirror.stamp().epoch == Epoch::NONE {
            return vec![None; lookups.len()];
        }
        let keys = Vec::from_iter(lookups.iter().map(|it| it.hash));
        let asked = self.clock.now();
        let reads = lookups.iter().zip(self.store.peek(&keys).await);
        let entries = Vec::from_iter(reads.map(|(lookup, read)| match read {
            Read::Entry { bytes, left } => self.decode(lookup, &bytes, left, asked),
            _ => None,
        }));
        self.log.examine_all(lookups, &entries).await;
        for (lookup, entry) in lookups.iter().zip(&entries) {
            if let Some(entry) = entry {
                self.adopt(lookup, entry).await;
            }
        }
        entries
    }

    /// Keeps an entry from the store in the local tier, if it is valid.
    pub(super) async fn adopt(&self, lookup: &Lookup, entry: &Arc<Entry>) {
        self.log.examine(entry, &lookup.policy).await;
        if self.mirror.is_valid(entry) {
            self.keep_locally(&lookup.key, entry, entry.stored);
        }
    }

    /// Puts a new entry into both tiers, or without a claim into the local tier alone. Gives
    /// `false`, and keeps nothing, if the store refuses the claim.
    pub(super) async fn keep(
        &self,
        key: &Key,
        entry: &Arc<Entry>,
        payload: &[u8],
        claim: Option<Claim>,
    ) -> bool {
        let mut is_latest = matches!(claim, Some(Claim::Lease(_)));
        if let Some(claim) = claim.filter(|_| !self.store.is_private()) {
            let bytes = format::encode(entry.key, &entry.head, payload);
            let ttl = entry.head.life.total;
            match self.store.write(entry.key, claim, bytes, ttl).await {
                Ok(false) => return false,
                written => is_latest &= written.is_ok(),
            }
        }
        match is_latest {
            true => self.local.insert(key, entry),
            false => self.keep_locally(key, entry, entry.stored - entry.head.cost),
        }
        true
    }

    /// Puts an entry that was the latest at some `time` into the local tier, unless a better one
    /// has come since.
    fn keep_locally(&self, key: &Key, entry: &Arc<Entry>, time: Time) {
        let is_better = |held: Arc<Entry>| {
            (held.stored > time || !self.mirror.is_valid(entry))
                && held.has_content()
                && held.is_like(entry)
                && self.clock.now() < held.fresh_until
                && self.mirror.is_current(&held)
        };
        if !self.local.get(key).is_some_and(is_better) {
            self.local.insert(key, entry);
        }
    }
}

#[cfg(all(test, feature = "serde"))]
mod tests;
