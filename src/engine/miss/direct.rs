//! Reading and writing entries without a flight, for callers that wait for no fill.

use std::sync::Arc;

use futures_util::future::{join, join_all};

use super::{
    Misses,
    context::FillContext,
    decide::Ending,
    lookup::Lookup,
    outcome::Outcome,
    ticket::{Destination, Miss, Ticket},
    waiter::{Seeker, Turn},
};
use crate::{
    engine::{
        entry::Entry,
        hit::{Hit, Source},
        tiers::Found,
    },
    error::StoreError,
    policy::Policy,
    store::{Epoch, Lease, Read, Tag},
};

impl Misses {
    /// What either tier has now for each lookup, with one read of the store for all of them.
    pub async fn peek(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Hit>> {
        let tiers = &*self.flights.tiers;
        let mut arrival = tiers.invalidator.arrive().await;
        arrival.is_nested = FillContext::is_inside(tiers);
        let stored = self.read(lookups).await;
        let local: Vec<_> = lookups.iter().map(|it| tiers.local.get(&it.key)).collect();
        tiers
            .invalidator
            .examine_all(local.iter().zip(policies(lookups)))
            .await;
        let hit = |lookup: &Arc<Lookup>, entry: Option<Arc<Entry>>, source| {
            let seeker = Seeker::new(lookup.clone(), arrival);
            let Turn::Serve(entry, source) = seeker.offer(tiers, &entry?, source)? else {
                return None;
            };
            let now = tiers.clock.now();
            (entry.has_content() && FillContext::takes(tiers, &entry)).then_some(Hit {
                entry,
                source,
                now,
            })
        };
        let found = lookups.iter().zip(stored).zip(local);
        let hits = found.map(|((lookup, stored), local)| {
            hit(lookup, stored, Source::Shared).or_else(|| hit(lookup, local, Source::Local))
        });
        hits.collect()
    }

    /// Replaces an entry in the whole fleet: invalidates its `tag`, and stores what `make` gives.
    ///
    /// The lease is taken first, from whoever has it. So a running fill cannot store its older
    /// value, and no fill begins before the new value is there.
    pub fn set<M: FnOnce(&mut Ticket) -> Outcome>(
        &self,
        lookup: Arc<Lookup>,
        tag: Tag,
        make: M,
    ) -> impl Future<Output = Result<(), StoreError>> + use<M> {
        // Taken at the call, so that an invalidation which comes right after it counts as later.
        let (this, tiers) = (self.clone(), &self.flights.tiers);
        let called = tiers.log.arrival_at(tiers.clock.now());
        async move {
            let tiers = &*this.flights.tiers;
            let arrival = tiers.invalidator.arrive().await;
            // The lease must outlast the invalidation, which may take a window.
            let lease = Lease::new(tiers.random.next(), this.flights.lease + this.window);
            let lookups = [lookup.clone()];
            let (seized, mut stored) =
                join(tiers.store.seize(lookup.hash, lease), this.read(&lookups)).await;
            let stored = stored
                .pop()
                .flatten()
                .or_else(|| tiers.local.get(&lookup.key));
            let tags = stored
                .iter()
                .flat_map(|it| it.tags())
                .chain([tag])
                .collect();
            let stamp = tiers.invalidator.overwrite(tag, tags, called).await;

            let seeker = Seeker::new(lookup, arrival);
            let destination = Destination::Lease(lease.token);
            let mut ticket = this
                .flights
                .ticket(seeker, Miss::Invalidated, None, destination);
            let outcome = match (&stamp, seized) {
                (&Ok(Some(moment)), Ok(())) => {
                    (ticket.moment, ticket.stored, ticket.stamped) = (moment, stored, None);
                    ticket.tags.also([tag]);
                    make(&mut ticket)
                }
                _ => Outcome::Unshared(Ending::Abandoned),
            };
            ticket.complete(outcome).await;
            stamp.map(drop)
        }
    }

    /// The store's entry for each lookup, valid or not. `None` also where the read failed.
    async fn read(&self, lookups: &[Arc<Lookup>]) -> Vec<Option<Arc<Entry>>> {
        let tiers = &*self.flights.tiers;
        if tiers.log.moment().stamp.epoch == Epoch::NONE {
            return vec![None; lookups.len()];
        }
        let (keys, asked) = (
            Vec::from_iter(lookups.iter().map(|it| it.hash)),
            tiers.clock.now(),
        );
        let reads = lookups.iter().zip(tiers.store.peek(&keys).await);
        let entries = Vec::from_iter(reads.map(|(lookup, read)| match read {
            Ok(Read::Entry { bytes, left }) => {
                tiers.decode(lookup.hash, &lookup.codec, Found { bytes, left, asked })
            }
            _ => None,
        }));
        tiers
            .invalidator
            .examine_all(entries.iter().zip(policies(lookups)))
            .await;
        let found = lookups
            .iter()
            .zip(&entries)
            .filter_map(|(lookup, entry)| Some((lookup, entry.as_ref()?)));
        let mut doubtful = Vec::new();
        for (lookup, entry) in found {
            match tiers.log.is_valid(entry) {
                true => tiers.local.insert(&lookup.key, entry),
                false => doubtful.push(tiers.admit(&lookup.key, entry, &lookup.policy)),
            }
        }
        join_all(doubtful).await;
        entries
    }
}

fn policies(lookups: &[Arc<Lookup>]) -> impl Iterator<Item = &Policy> {
    lookups.iter().map(|lookup| &lookup.policy)
}
