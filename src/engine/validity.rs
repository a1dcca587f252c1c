//! The engine's dealings with the log that may have to wait for it.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::{runtime::Handle, time::timeout};
use tracing::Instrument;

use super::{
    Engine,
    background::STALLED,
    entry::Entry,
    log::{Arrival, Ticket, Verdict},
};
use crate::{error::StoreError, observe::Count, store::Tag};

impl Engine {
    /// Waits until the mirror is trusted, or the process is known to be cut off.
    pub async fn arrive(&self) -> Arrival {
        match self.log.arrival() {
            Some(arrival) => arrival,
            None => Box::pin(self.arrive_after_sync()).await,
        }
    }

    async fn arrive_after_sync(&self) -> Arrival {
        let came = self.clock.now();
        let mut sync = None;
        let arrival = || {
            // Asked for anew each time, in case a shutdown came in between.
            let number = *sync.get_or_insert(self.log.request_sync());
            // A sync that began after the request came is good enough, however long it took.
            self.log.arrival().or_else(|| {
                self.log
                    .sync_outcome(number)
                    .map(|()| self.log.arrival_at(came))
            })
        };
        let arrival = self.background.until(&self.log.synced, arrival).await;
        arrival.unwrap_or_else(|| self.log.arrival_at(came))
    }

    /// Finds out what the mirror lacks for a verdict on `entry`. If that fails, there is none, and
    /// the entry is not served.
    pub(super) async fn examine(&self, entry: &Entry) {
        match self.log.check(entry) {
            Verdict::Valid | Verdict::Invalid => {}
            open => Box::pin(self.inquire(entry, open)).await,
        }
    }

    async fn inquire(&self, entry: &Entry, mut verdict: Verdict) {
        if verdict == Verdict::OtherEpoch && self.log.is_trusted() {
            let number = self.log.request_sync();
            let ended = || {
                self.log
                    .sync_outcome(number)
                    .or_else(|| (!self.log.is_trusted()).then_some(()))
            };
            self.background.until(&self.log.synced, ended).await;
            verdict = self.log.check(entry);
        }
        if let Verdict::Unknown(tags) = verdict {
            self.log.ask(&tags).await;
        }
    }

    /// Takes effect in this process at once, and goes to the fleet whether or not it is awaited.
    pub fn begin_invalidation(&self, tags: &[Tag], clear: bool) -> Ticket {
        self.meter.count(Count::Invalidations);
        let ticket = self.log.invalidate(tags, clear);
        self.background.start();
        ticket
    }

    /// Invalidates `tags` once `write` has ended, which nobody else waits for any more.
    pub fn invalidate_after(self: &Arc<Self>, write: impl Future + Send + 'static, tags: Vec<Tag>) {
        let (Ok(runtime), Some(slot)) = (Handle::try_current(), self.limits.orphan()) else {
            return;
        };
        let (engine, write) = (
            self.clone(),
            AssertUnwindSafe(write).catch_unwind().in_current_span(),
        );
        runtime.spawn(async move {
            drop(timeout(engine.settings.fill_timeout, write).await);
            engine.begin_invalidation(&tags, false);
            drop(slot);
        });
    }

    /// Waits until the invalidation is final.
    async fn settled(&self, ticket: Ticket) -> Result<(), StoreError> {
        self.background
            .until(&self.log.appended, || self.log.outcome(ticket))
            .await
            .unwrap_or_else(|| Err(StoreError::new(STALLED)))
    }

    pub async fn invalidate(&self, tags: &[Tag], clear: bool) -> Result<(), StoreError> {
        let span = tracing::info_span!("cache.invalidate", tags = tags.len(), clear);
        self.settled(self.begin_invalidation(tags, clear))
            .instrument(span)
            .await
    }

    /// Waits until every process has applied what the log holds now.
    pub async fn reach_fleet(&self) -> Result<(), StoreError> {
        self.settled(self.log.invalidate(&[], false)).await
    }

    /// For a use of the store that no request comes before.
    pub fn start(&self) {
        self.background.start();
    }
}
