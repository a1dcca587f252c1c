//! A flight: the one task per key and process that reads, takes the lease, elects a leader and
//! stores the result. It belongs to no caller, so no hang-up or panic strands its waiters.

mod elect;
mod gate;
mod patience;

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::timeout;

use self::patience::Patience;
use super::{
    Engine,
    clock::Time,
    entry::{Entry, Kind},
    fetch::Lookup,
    flights::Bell,
    format,
    hit::Source,
    waiter::{Role, Signal},
};
use crate::store::{Epoch, KeyHash, Lease, Name, Read, Token};

pub(super) struct Flight {
    engine: Arc<Engine>,
    key: KeyHash,
    bell: Arc<Bell>,
    /// Set once the gate is gone; a later flight may have put up its own.
    landed: bool,
    /// The stored value that the waiters have no use for.
    rejected: Option<Name>,
    patience: Patience,
}

impl Flight {
    pub fn new(engine: Arc<Engine>, key: KeyHash, bell: Arc<Bell>) -> Self {
        Self {
            engine,
            key,
            bell,
            landed: false,
            rejected: None,
            patience: Patience::default(),
        }
    }

    pub async fn fly(mut self) {
        while let Some(lookup) = self.first_lookup() {
            if !self.offer_at_hand(&lookup).await {
                self.consult_store(&lookup).await;
            }
        }
    }

    /// Offers what the process has without asking the store, and says whether anybody took it.
    async fn offer_at_hand(&mut self, lookup: &Lookup) -> bool {
        let local = self
            .engine
            .local
            .get(&lookup.key)
            .map(|entry| (entry, Source::Local));
        let usable = |(entry, _): &(Arc<Entry>, Source)| {
            lookup.codec.fits(entry) && self.engine.clock.now() < entry.kept_until()
        };
        let newest = local
            .into_iter()
            .chain(self.known())
            .filter(usable)
            .max_by_key(|(entry, _)| entry.stored);
        let Some((entry, source)) = newest else {
            return false;
        };
        self.rejected.get_or_insert(entry.name());
        self.engine.examine(&entry).await;
        self.offer(entry, source) > 0
    }

    async fn consult_store(&mut self, lookup: &Lookup) {
        let (engine, bell) = (self.engine.clone(), self.bell.clone());
        let lease = Lease {
            token: Token(engine.random.next()),
            ttl: engine.settings.lease,
        };
        let lease = Some(lease).filter(|_| lookup.role != Role::Peek);
        // Listening starts before the read, or a release right after it would go unheard.
        let released = pin!(bell.released.notified());
        bell.failed.store(false, Relaxed);
        let asked = engine.clock.now();
        // A process that has never synced can neither judge entries nor stamp its own.
        let read = if engine.log.moment().stamp.epoch == Epoch::NONE {
            None
        } else {
            engine.store.read(self.key, self.rejected, lease).await.ok()
        };
        match read {
            Some(Read::Granted) => Box::pin(self.fill(lease)).await,
            Some(Read::Entry { bytes, left }) => {
                if !self.take_stored(lookup, &bytes, left, asked).await
                    && self.patience.has_read_enough()
                {
                    Box::pin(self.fill(None)).await;
                }
            }
            Some(Read::Held { holder, left }) => {
                let Some(wait) =
                    self.patience
                        .wait_for(holder, asked, 2 * engine.settings.fill_timeout)
                else {
                    return Box::pin(self.fill(None)).await;
                };
                let rang = Box::pin(timeout(left.min(wait), released)).await.is_ok();
                if rang && bell.failed.load(Relaxed) {
                    self.fall_back(|waiter| {
                        matches!(waiter.lookup.role, Role::Refresh(_)).then_some(Signal::GiveUp)
                    });
                }
            }
            None if lease.is_some() => Box::pin(self.fill(None)).await,
            None | Some(Read::Missing) => self.dismiss_peekers(),
        }
    }

    /// Offers a value that was read at `asked`, and says whether anybody took it.
    async fn take_stored(
        &mut self,
        lookup: &Lookup,
        bytes: &Bytes,
        left: Option<Duration>,
        asked: Time,
    ) -> bool {
        self.rejected = Some(Name::of(bytes));
        let waited = self.patience.read();
        let Some(entry) = left.and_then(|left| self.decode(lookup, bytes, left, asked)) else {
            tracing::debug!(
                layer = lookup.meter.name(),
                "an entry is unreadable, and will be replaced"
            );
            return false;
        };
        self.engine.examine(&entry).await;
        if self.engine.log.is_valid(&entry) {
            self.engine.local.insert(&lookup.key, &entry);
        }
        let source = if waited {
            Source::Coalesced
        } else {
            Source::Shared
        };
        let taken = self.offer(entry, source);
        if taken > 1 {
            // The key is hot. Requests that are ready to run find the entry at the gate, and so
            // need no read of their own.
            tokio::task::yield_now().await;
        }
        taken > 0
    }

    fn decode(
        &self,
        lookup: &Lookup,
        bytes: &Bytes,
        left: Duration,
        asked: Time,
    ) -> Option<Arc<Entry>> {
        let (head, payload) = format::decode(self.key, bytes)?;
        let content = match head.kind {
            Kind::Pass(_) => None,
            _ => Some((lookup.codec.decode)(payload)?),
        };
        // Counted from before the read, so that this copy never outlives the store's.
        let stored = asked - head.life.total.saturating_sub(left);
        Some(Entry::new(head, self.key, content, stored, 0))
    }
}
