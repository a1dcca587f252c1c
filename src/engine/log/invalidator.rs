//! Invalidation across the fleet.
//!
//! One rule: an entry is valid unless one of its tags was invalidated after its fill began. Every
//! invalidation goes to a log in the store, and every process keeps a copy of the recent part, so
//! that a hit asks nobody. [`Log`] has that copy, and [`Background`] is the task that keeps it
//! current. This file has the calls that may have to wait for that task.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    Arrival, Log, Receipt, Verdict,
    background::{Background, STALLED},
};
use crate::{
    engine::{clock::Clock, entry::Entry},
    error::StoreError,
    observe::{Count, Meter},
    policy::Policy,
    settings::Settings,
    store::{Doorbell, Store, Tag},
};

pub(crate) struct Invalidator {
    log: Arc<Log>,
    background: Background,
    clock: Clock,
    meter: Arc<Meter>,
}

impl Invalidator {
    pub fn new(
        settings: &Settings,
        store: Arc<dyn Store>,
        log: Arc<Log>,
        doorbell: Doorbell,
        clock: Clock,
        meter: Arc<Meter>,
    ) -> Self {
        Self {
            background: Background::new(settings, store, log.clone(), doorbell, meter.clone()),
            log,
            clock,
            meter,
        }
    }

    /// Waits until the mirror is trusted, or the store is known to fail. A delay in this process is
    /// never taken for a failure of the store.
    pub async fn arrive(&self) -> Arrival {
        self.note_use();
        match self.log.arrival() {
            Some(arrival) => arrival,
            None => Box::pin(self.arrive_after_sync()).await,
        }
    }

    async fn arrive_after_sync(&self) -> Arrival {
        let came = self.clock.now();
        let mut sync = None;
        // A sync that began after the request came is good enough, however long it took.
        let arrival = || {
            let synced = self.await_sync(&mut sync);
            let late = || synced.map(|()| self.log.arrival_at(came));
            self.log.arrival().or_else(late)
        };
        let arrival = self.background.until(&self.log.synced, arrival).await;
        arrival.unwrap_or_else(|| self.log.arrival_without_sync(came))
    }

    /// `None` until a sync that began after the first call has ended. The first call sets `number`.
    fn await_sync(&self, number: &mut Option<u64>) -> Option<()> {
        let ended = number.and_then(|number| self.log.sync_outcome(number));
        if ended.is_none() {
            // Asked for anew each time, in case a shutdown came in between.
            number.get_or_insert(self.log.request_sync());
        }
        ended
    }

    /// Fetches from the store whatever the mirror lacks to judge `entry`. If that fails, the entry
    /// does not count as valid, and is not served.
    pub async fn examine(&self, entry: &Entry, policy: &Policy) {
        match self.log.check_for(entry, policy) {
            Verdict::Valid | Verdict::Invalid => {}
            open => Box::pin(self.inquire(entry, policy, open)).await,
        }
    }

    /// Asks the store at once about all that the mirror lacks for these entries.
    #[cfg(feature = "serde")]
    pub fn examine_all<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Option<Arc<Entry>>, &'a Policy)>,
    ) -> impl Future<Output = ()> + Send + '_ {
        let mut unknown = Vec::new();
        for (entry, policy) in entries {
            if let Some(entry) = entry
                && let Verdict::Unknown(tags) = self.log.check_for(entry, policy)
            {
                unknown.extend(tags);
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        async move { self.log.ask(&unknown).await }
    }

    async fn inquire(&self, entry: &Entry, policy: &Policy, mut verdict: Verdict) {
        if verdict == Verdict::OtherEpoch && !self.log.is_cut_off() {
            let mut sync = None;
            let ended = || self.await_sync(&mut sync);
            self.background.until(&self.log.synced, ended).await;
            verdict = self.log.check_for(entry, policy);
        }
        if let Verdict::Unknown(tags) = verdict {
            self.log.ask(&tags).await;
        }
    }

    /// Starts an invalidation. It applies in this process at once, and reaches the fleet unawaited.
    pub fn begin(&self, tags: &[Tag], clear: bool) -> Receipt {
        self.meter.count(Count::Invalidations);
        let receipt = self.log.invalidate(tags, clear);
        self.background.start();
        receipt
    }

    /// Waits until the invalidation is final.
    async fn settled(&self, receipt: Receipt) -> Result<(), StoreError> {
        self.background
            .until(&self.log.appended, || self.log.outcome(receipt))
            .await
            .unwrap_or_else(|| Err(StoreError::new(STALLED)))
    }

    pub async fn invalidate(&self, tags: &[Tag], clear: bool) -> Result<(), StoreError> {
        let span = tracing::info_span!("cache.invalidate", tags = tags.len(), clear);
        self.settled(self.begin(tags, clear)).instrument(span).await
    }

    /// Invalidates `tag`, and gives [the stamp for its new value](Log::overwrite), if there is one.
    #[cfg(feature = "serde")]
    pub async fn overwrite(
        &self,
        tag: Tag,
        tags: Vec<Tag>,
        called: Arrival,
    ) -> Result<Option<super::Moment>, StoreError> {
        let mut came = called.moment;
        // The mirror was behind at the call, so only the time tells what had been invalidated.
        if !called.is_informed() {
            came.stamp = self.log.stamp_at(called.time);
            self.log.ask(&tags).await;
        }
        self.meter.count(Count::Invalidations);
        let (receipt, mut stamp) = self.log.overwrite(tag, tags, came);
        let span = tracing::info_span!("cache.invalidate", tags = 1, clear = false);
        self.settled(receipt).instrument(span).await?;
        Ok(stamp.try_recv().ok())
    }

    /// Waits until every process has applied what the log holds now.
    pub async fn reach_fleet(&self) -> Result<(), StoreError> {
        self.settled(self.log.invalidate(&[], false)).await
    }

    /// Keeps the process in the fleet, which it leaves after `quiet_after` without any use.
    pub fn note_use(&self) {
        self.background.note_use();
    }

    /// Starts the background task, for a caller that uses the store without calling `arrive`.
    pub fn start(&self) {
        self.background.start();
    }

    /// Sends what is unsent and leaves the fleet, until the next use.
    pub async fn stop(&self) {
        self.background.stop().await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{sync::Notify, time::Instant};

    use crate::Cache;

    #[tokio::test(start_paused = true)]
    async fn a_wait_goes_on_for_as_long_as_the_background_task_is_run() {
        let invalidator = Cache::memory().engine.invalidator.clone();
        invalidator.arrive().await;
        let (late, signal) = (Instant::now() + Duration::from_secs(60), Notify::new());
        let outcome = || (Instant::now() >= late).then_some(());
        let waited = invalidator.background.until(&signal, outcome).await;
        assert_eq!(waited, Some(()));
    }
}
