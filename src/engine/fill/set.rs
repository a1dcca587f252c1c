//! Storing a value that its caller has in hand.

use std::sync::Arc;

use futures_util::future::join;

use super::{Grant, Miss, Purpose, outcome::Outcome, ticket::Ticket};
use crate::{
    engine::{ANY_TAG, Lookup, Request, flight::Lease},
    error::StoreError,
    store::{self, Claim, Tag},
    tenant::with_confined,
};

impl Lookup {
    /// Replaces an entry in the whole fleet: invalidates its `tag`, and stores what `make` gives.
    ///
    /// The new entry has the `given` tags and those of the old one. With neither to go by, any
    /// invalidation ends it.
    ///
    /// The lease is taken first, from whoever has it. So a running fill cannot store its older
    /// value, and no fill begins before the new value is there.
    pub fn set<M: FnOnce(&mut Ticket) -> Outcome>(
        self: Arc<Self>,
        tag: Tag,
        given: Option<Vec<String>>,
        make: M,
    ) -> impl Future<Output = Result<(), StoreError>> + use<M> {
        // Taken at the call, so that an invalidation which comes right after it counts as later.
        let engine = self.engine.clone();
        let (called, write) = (engine.mirror.now(), engine.begin_write());
        async move {
            let (_write, mut tags, tenant) = (write, self.tags.clone(), self.key.tenant());
            tags.extend(given.iter().flatten());
            let came = engine.log.arrive().await;
            // The lease must outlast the invalidation, which may take a window.
            let ttl = engine.settings.lease + engine.settings.window;
            let lease = store::Lease::new(engine.random.next(), ttl);
            let seize = async {
                if engine.store.is_private() {
                    return Ok(None);
                }
                let held = Lease::new(engine.clone(), self.hash, lease.token);
                let seized = engine.store.seize(self.hash, lease).await;
                seized.map(|()| Some(held))
            };
            let (seized, mut stored) = join(seize, engine.fetch(std::slice::from_ref(&self))).await;
            let local = || engine.local.get(&self.key);
            let earlier = stored.pop().flatten().or_else(local);
            if given.is_none() && !earlier.as_ref().is_some_and(|it| it.is_value()) {
                tags.also([ANY_TAG]);
            }
            let all = earlier.iter().flat_map(|it| it.tags()).chain(tags.iter());
            let all = with_confined(all.collect(), tenant);
            let stamp = engine.log.overwrite(tag.of(tenant), all, called).await?;
            let (Some(start), Ok(held)) = (stamp, seized) else {
                return Ok(());
            };
            let purpose = Purpose::Set(Claim::Lease(lease.token), held);
            let request = Request::new(self, came);
            let grant = Grant::new(request, Miss::Invalidated, purpose, earlier);
            let (context, selector) = (grant.context(), Arc::new(()));
            let mut ticket = Ticket::new(grant, start, context, selector);
            *ticket.tags() = tags;
            let outcome = make(&mut ticket);
            ticket.complete(outcome).await;
            Ok(())
        }
    }
}
