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
    follower::Follower as LogFollower,
    mirror::Verdict,
    task::{STALLED, Task},
};
pub(crate) use self::{
    follower::Subscriber as Follower,
    mirror::{Arrival, Mirror, Moment},
};
use crate::{
    engine::{
        clock::{Clock, Time},
        entry::Entry,
        random::Random,
    },
    error::StoreError,
    observe::{Count, Meter},
    policy::Policy,
    settings::Settings,
    store::{Doorbell, PAGE, Store, Tag, bitmap::GuardId},
};

pub(crate) struct Log {
    pub mirror: Arc<Mirror>,
    follower: Arc<LogFollower>,
    appender: Arc<Appender>,
    task: Task,
    meter: Arc<Meter>,
    replica_lag: Duration,
}

impl Log {
    pub fn new(
        settings: &Settings,
        store: Arc<dyn Store>,
        meter: Arc<Meter>,
        clock: Clock,
        random: Arc<Random>,
    ) -> Self {
        let mirror = Arc::new(Mirror::new(settings.outage_ttl, clock, random));
        let follower = Arc::new(LogFollower::new(settings, store, mirror.clone()));
        let appender = Arc::new(Appender::new(settings, follower.clone(), meter.clone()));
        Self {
            task: Task::new(settings, follower.clone(), appender.clone(), meter.clone()),
            replica_lag: settings.replica_lag,
            mirror,
            follower,
            appender,
            meter,
        }
    }

    /// Waits until the mirror is trusted, or the store is known to fail. A delay in this process is
    /// never taken for a failure of the store.
    pub async fn arrive(&self) -> Arrival {
        self.note_use();
        match self.mirror.arrival() {
            Some(arrival) => arrival,
            None => Box::pin(self.arrive_after_sync()).await,
        }
    }

    async fn arrive_after_sync(&self) -> Arrival {
        let (came, mut has_synced) = (self.mirror.clock.now(), self.follower.next_sync());
        // A sync that began after the request came is good enough, however long it took.
        let arrival = || {
            let synced = has_synced();
            let late = || synced.then(|| self.mirror.arrival_at(came));
            self.mirror.arrival().or_else(late)
        };
        let arrival = self.task.until(&self.follower.synced, arrival).await;
        arrival.unwrap_or_else(|| self.mirror.arrival_without_sync(came))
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
    #[cfg(feature = "serde")]
    pub fn examine_all<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Option<Arc<Entry>>, &'a Policy)>,
    ) -> impl Future<Output = ()> + Send + '_ {
        let mut unknown = Vec::new();
        for (entry, policy) in entries {
            if let Some(entry) = entry
                && let Verdict::Unknown(tags) = self.mirror.check_for(entry, policy)
            {
                unknown.extend(tags);
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        async move { self.ask(&unknown).await }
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
    pub fn begin(&self, tags: &[Tag], clear: bool) -> u64 {
        self.meter.count(Count::Invalidations);
        let serial = self.appender.invalidate(tags, clear);
        self.task.start();
        serial
    }

    pub async fn invalidate(&self, tags: &[Tag], clear: bool) -> Result<(), StoreError> {
        let span = tracing::info_span!("cache.invalidate", tags = tags.len(), clear);
        self.settled(self.begin(tags, clear)).instrument(span).await
    }

    /// Invalidates `tag`, and gives [the stamp for its new value](Appender::overwrite), if there is
    /// one.
    #[cfg(feature = "serde")]
    pub async fn overwrite(
        &self,
        tag: Tag,
        tags: Vec<Tag>,
        called: Arrival,
    ) -> Result<Option<Moment>, StoreError> {
        let mut came = called.moment;
        // The mirror was behind at the call, so only the time tells what had been invalidated.
        if !called.is_informed() {
            came.stamp = self.mirror.stamp_at(called.time);
            self.ask(&Vec::from_iter(tags.iter().flat_map(|&it| [it, it.soft()])))
                .await;
        }
        self.meter.count(Count::Invalidations);
        let (serial, mut stamp) = self.appender.overwrite(tag, tags, came);
        let span = tracing::info_span!("cache.invalidate", tags = 1, clear = false);
        self.settled(serial).instrument(span).await?;
        Ok(stamp.try_recv().ok())
    }

    /// Waits until every process has applied what the log holds now.
    pub async fn reach_fleet(&self) -> Result<(), StoreError> {
        self.settled(self.appender.invalidate(&[], false)).await
    }

    /// Waits until the invalidation with this serial is final.
    async fn settled(&self, serial: u64) -> Result<(), StoreError> {
        let outcome = || self.appender.outcome(serial);
        let outcome = self.task.until(&self.appender.progressed, outcome).await;
        outcome.unwrap_or_else(|| Err(StoreError::new(STALLED)))
    }

    /// The process's subscriber for `guard`. `make` creates it if there is none.
    pub fn follower<S: Follower>(&self, guard: GuardId, make: impl FnOnce() -> S) -> Arc<S> {
        self.follower.subscriber(guard, make)
    }

    /// Keeps the process in the fleet, which it leaves after `quiet_after` without any use.
    pub fn note_use(&self) {
        self.task.note_use();
    }

    /// Starts the background task, for a caller that uses the store without calling `arrive`.
    pub fn start(&self) {
        self.task.start();
    }

    /// Sends what is unsent and leaves the fleet, until the next use.
    pub async fn stop(&self) {
        self.task.stop().await;
    }
}

impl std::ops::Deref for Log {
    type Target = Mirror;

    fn deref(&self) -> &Mirror {
        &self.mirror
    }
}

/// The [`Log`], once its task has a doorbell to ring.
pub(crate) struct Invalidator(Arc<Log>);

impl Invalidator {
    pub fn new(
        _: &Settings,
        _: Arc<dyn Store>,
        log: Arc<Log>,
        doorbell: Doorbell,
        _: Clock,
        _: Arc<Meter>,
    ) -> Self {
        log.task.set_doorbell(doorbell);
        Self(log)
    }
}

impl std::ops::Deref for Invalidator {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.0
    }
}

#[cfg(test)]
mod tests;
