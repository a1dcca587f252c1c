//! What a flight does about its lease while its fill runs.

use std::pin::pin;

use tokio::time::timeout;

use super::Flights;
use crate::{
    engine::{
        hit::Source,
        miss::{lookup::Lookup, queue::Queue},
        tiers::Found,
    },
    store::{KeyHash, Lease, Name, Read, Token},
};

impl Flights {
    /// Renews the lease regularly, and at once if a ring says it has ended. Returns once it is
    /// lost.
    pub(super) async fn renew_until_lost(&self, key: KeyHash, token: Token, queue: &Queue) {
        let lease = Lease {
            token,
            ttl: self.lease,
        };
        loop {
            let _ = timeout(self.lease / 3, queue.released.notified()).await;
            if matches!(self.tiers.store.renew(key, lease).await, Ok(false)) {
                return;
            }
        }
    }

    /// After the lease is lost, offers the waiters what its new holder stores. That holder, such as
    /// a `set`, may be done long before the fill here ends.
    pub(super) async fn await_successor(
        &self,
        lookup: &Lookup,
        mut rejected: Option<Name>,
        queue: &Queue,
    ) {
        let tiers = &*self.tiers;
        loop {
            let (released, asked) = (pin!(queue.released.notified()), tiers.clock.now());
            if let Ok(Read::Entry { bytes, left }) =
                tiers.store.read(lookup.hash, rejected, None).await
            {
                rejected = Some(Name::of(&bytes));
                if let Some(entry) =
                    tiers.decode(lookup.hash, &lookup.codec, Found { bytes, left, asked })
                {
                    tiers.admit(&lookup.key, &entry, &lookup.policy).await;
                    queue.offer(tiers, &entry, Source::Coalesced);
                }
            }
            let _ = timeout(self.lease / 3, released).await;
        }
    }
}
