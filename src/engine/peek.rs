//! Reading entries without a flight, for callers that wait for no fill.

use std::sync::Arc;

use super::{
    Engine,
    entry::Entry,
    fill::context::FillContext,
    hit::{Hit, Source},
    lookup::{Lookup, Request},
    tiers::Fetched,
};
use crate::store::{Epoch, Read};

impl Engine {
    /// What either tier has now for each lookup, with one read of the store for all of them.
    pub async fn peek(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Hit>> {
        let arrival = self.invalidator.arrive().await;
        let stored = self.fetch(lookups).await;
        let local = Vec::from_iter(lookups.iter().map(|it| self.local.get(&it.key)));
        self.examine_all(lookups, &local).await;
        let now = self.clock.now();
        let hits = lookups
            .iter()
            .zip(stored)
            .zip(local)
            .map(|((lookup, stored), local)| {
                let request = Request::new(lookup.clone(), arrival);
                let hit = |entry: Option<Arc<Entry>>, source| {
                    let entry = entry.filter(|it| lookup.suits(it, &()))?;
                    let source = request.takes(&entry, source)?;
                    FillContext::takes(self, &entry).then_some(Hit { entry, source, now })
                };
                hit(stored, Source::Shared).or_else(|| hit(local, Source::Local))
            });
        hits.collect()
    }

    /// The store's entry for each lookup, valid or not. `None` also where the read failed.
    pub(super) async fn fetch(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Arc<Entry>>> {
        if self.store.is_private() || self.log.moment().stamp.epoch == Epoch::NONE {
            return vec![None; lookups.len()];
        }
        let (keys, asked) = (
            Vec::from_iter(lookups.iter().map(|it| it.hash)),
            self.clock.now(),
        );
        let reads = lookups.iter().zip(self.store.peek(&keys).await);
        let entries = Vec::from_iter(reads.map(|(lookup, read)| match read {
            Ok(Read::Entry { bytes, left }) => self.decode(lookup, Fetched { bytes, left, asked }),
            _ => None,
        }));
        self.examine_all(lookups, &entries).await;
        for (lookup, entry) in lookups.iter().zip(&entries) {
            if let Some(entry) = entry {
                self.adopt(lookup, entry).await;
            }
        }
        entries
    }

    fn examine_all<'a>(
        &'a self,
        lookups: &'a [Arc<Lookup>],
        entries: &'a [Option<Arc<Entry>>],
    ) -> impl Future<Output = ()> + Send + 'a {
        let policies = lookups.iter().map(|it| &it.policy);
        self.invalidator.examine_all(entries.iter().zip(policies))
    }
}
