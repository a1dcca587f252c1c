//! Invalidation across the fleet.
//!
//! One rule: an entry is valid unless one of its tags was invalidated after its fill began. Every
//! invalidation goes to a log in the store, and every process keeps a copy of the recent part, so
//! that a hit asks nobody.
//!
//! The [`Mirror`] is that copy. The [`Follower`] keeps it current, the [`Appender`] sends this
//! process's invalidations, and one background [`Task`] runs both. [`Log`] has the calls that may
//! have to wait for them. `store/log.rs` explains stamps, epochs, the horizon and the register.

mod appender;
mod follower;
mod mirror;
mod restamp;
mod task;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tracing::Instrument;

use self::{
    appender::Appender,
    follower::Follower,
    mirror::Verdict,
    task::{STALLED, Task},
};
pub(crate) use self::{
    follower::Subscriber,
    mirror::{Mirror, Moment},
};
use crate::{
    engine::{Entry, Lookup, Time},
    error::StoreError,
    observe::{Count, Meter},
    policy::Policy,
    settings::Settings,
    store::{Doorbell, GuardId, PAGE, Store, Tag},
};

pub(crate) struct Log {
    mirror: Arc<Mirror>,
    follower: Arc<Follower>,
    appender: Arc<Appender>,
    pub task: Task,
    replica_lag: Duration,
}

impl Log {
    pub fn new(
        settings: &Settings,
        store: &Arc<dyn Store>,
        meter: &Arc<Meter>,
        mirror: &Arc<Mirror>,
        doorbell: Doorbell,
    ) -> Self {
        let follower = Arc::new(Follower::new(settings, store.clone(), mirror.clone()));
        let appender = Arc::new(Appender::new(settings, follower.clone(), meter.clone()));
        Self {
            task: Task::new(settings, appender.clone(), doorbell),
            replica_lag: settings.replica_lag,
            mirror: mirror.clone(),
            follower,
            appender,
        }
    }

    /// Waits until the mirror is trusted, or the store is known to fail. A delay in this process is
    /// never taken for a failure of the store.
    pub async fn arrive(&self) -> Moment {
        self.task.note_use();
        match self.mirror.now_if_synced() {
            Some(moment) => moment,
            None => Box::pin(self.arrive_after_sync()).await,
        }
    }

    async fn arrive_after_sync(&self) -> Moment {
        let (came, mut has_synced) = (self.mirror.clock.now(), self.follower.next_sync());
        // A sync that began after the request came is good enough, however long it took.
        let moment = || {
            let synced = has_synced();
            let late = || synced.then(|| self.mirror.moment_at(came));
            self.mirror.now_if_synced().or_else(late)
        };
        let moment = self.task.until(&self.follower.synced, moment).await;
        moment.unwrap_or_else(|| self.mirror.moment_without_sync(came))
    }

    /// Fetches from the store whatever the mirror lacks to judge `entry`. If that fails, the entry
    /// does not count as valid, and is not served.
    pub async fn examine(&self, entry: &Entry, policy: &Policy) {
        match self.mirror.check_for(entry, policy) {
            Verdict::Valid | Verdict::Expired | Verdict::Invalid => {}
            open => Box::pin(self.inquire(entry, policy, open)).await,
        }
    }

    /// Asks the store at once about all that the mirror lacks for these entries.
    pub async fn examine_all(&self, lookups: &[Arc<Lookup>], entries: &[Option<Arc<Entry>>]) {
        let mut unknown = Vec::new();
        for (lookup, entry) in lookups.iter().zip(entries) {
            if let Some(entry) = entry
                && let Verdict::Unknown(tags) = self.mirror.check_for(entry, &lookup.policy)
            {
                unknown.extend(tags);
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        self.ask(&unknown).await;
    }

    async fn inquire(&self, entry: &Entry, policy: &Policy, mut verdict: Verdict) {
        if verdict == Verdict::OtherEpoch && !self.mirror.is_cut_off() {
            let mut has_synced = self.follower.next_sync();
            let synced = || has_synced().then_some(());
            self.task.until(&self.follower.synced, synced).await;
            verdict = self.mirror.check_for(entry, policy);
        }
        if let Verdict::Unknown(tags) = verdict {
            self.ask(&tags).await;
        }
    }

    /// Whether it is certain that none of `tags` was invalidated after `moment`.
    pub async fn is_untouched(&self, moment: &Moment, tags: &[Tag]) -> bool {
        let judge = || self.mirror.records().judge_since(moment, tags);
        if let Verdict::Unknown(unknown) = judge() {
            self.ask(&unknown).await;
        }
        judge() == Verdict::Valid
    }

    /// Asks the store about tags that were last invalidated, if ever, before the mirror starts.
    async fn ask(&self, tags: &[Tag]) {
        // In parts, each of which keeps Redis busy for about a millisecond.
        join_all(tags.chunks(PAGE).map(|tags| self.follower.ask(tags))).await;
    }

    /// When an entry with these tags has to end, if its fill `began` so soon after one of them was
    /// invalidated that a replica may have given it the old data. The process that fills enforces
    /// this, so nothing depends on the writer staying alive.
    pub async fn lag_ends(&self, tags: &[Tag], began: Time) -> Option<Time> {
        if self.replica_lag.is_zero() {
            return None;
        }
        let tags = Vec::from_iter(tags.iter().flat_map(|&tag| [tag, tag.soft()]));
        let since = began - self.replica_lag;
        // A process that has only just begun to follow the log lacks its recent part.
        let unknown = self.mirror.records().unknown_since(since, &tags);
        Box::pin(self.ask(&unknown)).await;
        let made = self.mirror.records().first_since(since, began, &tags)?;
        Some(made + self.replica_lag)
    }

    /// Starts an invalidation, and gives its serial. It applies in this process at once, and
    /// reaches the fleet unawaited.
    pub fn begin(&self, tags: &[Tag]) -> u64 {
        self.appender.meter.count(Count::Invalidations);
        let serial = self.appender.invalidate(tags);
        self.task.start();
        serial
    }

    pub async fn invalidate(&self, tags: &[Tag]) -> Result<(), StoreError> {
        self.settled(self.begin(tags)).instrument(span(tags)).await
    }

    /// Invalidates `tag`, and gives [the stamp for its new value](Appender::overwrite), if there is
    /// one.
    #[cfg(feature = "serde")]
    pub async fn overwrite(
        &self,
        tag: Tag,
        tags: Vec<Tag>,
        mut came: Moment,
    ) -> Result<Option<Moment>, StoreError> {
        // The mirror was behind at the call, so only the time tells what had been invalidated.
        if !came.is_informed() {
            came.stamp = self.mirror.stamp_at(came.time);
            self.ask(&Vec::from_iter(tags.iter().flat_map(|&it| [it, it.soft()])))
                .await;
        }
        self.appender.meter.count(Count::Invalidations);
        let (serial, mut stamp) = self.appender.overwrite(tag, tags, &came);
        self.settled(serial).instrument(span(&[tag])).await?;
        Ok(stamp.try_recv().ok().map(|stamp| {
            let mut moment = self.mirror.now();
            (moment.stamp, moment.serial) = (stamp, serial);
            moment
        }))
    }

    /// Waits until every process has applied what the log holds now.
    pub async fn reach_fleet(&self) -> Result<(), StoreError> {
        self.settled(self.appender.invalidate(&[])).await
    }

    /// Waits until all of this process's invalidations are final. Those that failed are sent again.
    pub async fn settle(&self) -> Result<(), StoreError> {
        match self.appender.is_busy() {
            true => self.reach_fleet().await,
            false => Ok(()),
        }
    }

    /// Waits until the invalidation with this serial is final.
    async fn settled(&self, serial: u64) -> Result<(), StoreError> {
        let outcome = || self.appender.outcome(serial);
        let outcome = self.task.until(&self.appender.progressed, outcome).await;
        outcome.unwrap_or_else(|| Err(StoreError::new(STALLED)))
    }

    /// The process's subscriber for `guard`. `make` creates it if there is none.
    pub fn subscriber<S: Subscriber>(&self, guard: GuardId, make: impl FnOnce() -> S) -> Arc<S> {
        self.follower.subscriber(guard, make)
    }
}

fn span(tags: &[Tag]) -> tracing::Span {
    let clear = tags.contains(&Tag::ALL);
    let tags = tags.len() - usize::from(clear);
    tracing::info_span!("cache.invalidate", tags, clear)
}

#[cfg(test)]
mod tests;
