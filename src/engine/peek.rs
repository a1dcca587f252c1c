//! Reading entries without a flight, for callers that wait for no fill.

use std::{iter::zip, sync::Arc};

use super::{Engine, Entry, FillContext, Hit, Lookup, Request, Source};

impl Engine {
    /// What either tier has now for each lookup, with one read of the store for all of them.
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
}
