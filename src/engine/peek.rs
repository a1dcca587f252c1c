//! Reading entries without a flight, for callers that wait for no fill.

use std::sync::Arc;

use super::{
    Engine,
    entry::Entry,
    fill::context::FillContext,
    hit::{Hit, Source},
    lookup::{Lookup, Request},
};

impl Engine {
    /// What either tier has now for each lookup, with one read of the store for all of them.
    pub async fn peek(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Hit>> {
        let came = self.log.arrive().await;
        let stored = self.fetch(lookups).await;
        let local = Vec::from_iter(lookups.iter().map(|it| self.local.get(&it.key)));
        self.examine_all(lookups, &local).await;
        let now = self.clock.now();
        let hits = lookups
            .iter()
            .zip(stored)
            .zip(local)
            .map(|((lookup, stored), local)| {
                let request = Request::new(lookup.clone(), came);
                let hit = |entry: Option<Arc<Entry>>, source| {
                    let entry = entry.filter(|it| lookup.suits(it, &()))?;
                    let source = request.takes(&entry, source)?;
                    FillContext::takes(self, &entry, &lookup.policy, now).then_some(Hit {
                        entry,
                        source,
                        now,
                    })
                };
                hit(stored, Source::Shared).or_else(|| hit(local, Source::Local))
            });
        hits.collect()
    }
}
