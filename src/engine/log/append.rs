//! Sends this process's invalidations, in batches, and finds out when each is final.
//!
//! An invalidation is final when every registered process has applied it, or has had its window run
//! out. Usually a pub/sub message (a ring) says so. The store is asked only if no ring has come for
//! a heartbeat, or a ring gave no position.

use std::{
    collections::VecDeque, convert::Infallible, ops::RangeInclusive,
    sync::atomic::Ordering::SeqCst, time::Duration,
};

use tokio::time::timeout;

use super::{Log, mirror::Mirror, overwrite::Overwrite};
use crate::{
    engine::clock::Time,
    error::StoreError,
    observe::Count,
    store::{Appended, Epoch, Record, Stamp, Tag, View},
};

/// The most records in one call, which keeps it short for the store's other clients.
const CHUNK: usize = 500;

/// The serial of an invalidation that has taken effect in this process, to ask for its outcome.
#[derive(Clone, Copy)]
pub(crate) struct Receipt(pub(super) u64);

/// How far this process's invalidations have got. They are numbered by serials, in order.
#[derive(Default)]
pub(super) struct Outbox {
    /// The last serial that is in the log.
    pub sent: u64,
    /// The last serial that is final: every process has applied it, or its window has run out.
    settled: u64,
    failed: Option<(RangeInclusive<u64>, StoreError)>,
    unsettled: VecDeque<Unsettled>,
    pub overwrites: Vec<Overwrite>,
    /// The log's head after the last append. A process that never syncs knows no other position.
    head: Stamp,
    /// How far the fleet has got, according to the rings since the last batch was sent. Kept
    /// because a ring can arrive before the reply to the append that it is about.
    heard: Stamp,
}

struct Unsettled {
    serial: u64,
    head: Stamp,
    final_at: Time,
}

impl Log {
    pub fn invalidate(&self, tags: &[Tag], clear: bool) -> Receipt {
        let serial = self.change(|mirror| mirror.invalidate(tags, clear));
        self.append_wanted.notify_one();
        Receipt(serial)
    }

    /// `None` while the invalidation is on its way.
    pub fn outcome(&self, Receipt(serial): Receipt) -> Option<Result<(), StoreError>> {
        let outbox = self.outbox.lock();
        match &outbox.failed {
            _ if serial <= outbox.settled => Some(Ok(())),
            Some((serials, error)) if serials.contains(&serial) => Some(Err(error.clone())),
            _ => None,
        }
    }

    /// Whether one of this process's invalidations is not final yet.
    pub fn is_appending(&self) -> bool {
        let serial = self.moment().serial;
        self.outbox.lock().settled < serial
    }

    pub async fn append(&self) -> Infallible {
        loop {
            let mut progress = self.send_unsent().await;
            if progress.is_none() && !self.outbox.lock().unsettled.is_empty() {
                progress = self.store.append(self.append_view(), &[], false).await.ok();
            }
            self.settle(progress.as_ref().and_then(Appended::reached_stamp));
            self.appended.notify_waiters();
            let woken = self.append_wanted.notified();
            match self.pause(progress.as_ref()) {
                Some(pause) => drop(timeout(pause, woken).await),
                None => woken.await,
            }
        }
    }

    pub(super) fn ask_progress_soon(&self) {
        self.append_wanted.notify_one();
    }

    /// Notes a ring's report that every process has applied the log up to `reached`.
    pub(super) fn hear_reached(&self, reached: Stamp) {
        let mut outbox = self.outbox.lock();
        if !outbox.heard.covers(reached) {
            outbox.heard = reached;
        }
        drop(outbox);
        if self.settle(None) {
            self.appended.notify_waiters();
        }
    }

    /// Sends everything unsent as one batch. What fails stays unsent, and so is replayed.
    pub(super) async fn send_unsent(&self) -> Option<Appended> {
        let sent = self.outbox.lock().sent;
        let batch = self.mirror.read().unsent(sent)?;
        // An earlier ring may be about a log that has been rolled back since.
        self.outbox.lock().heard = Stamp::default();
        match self.send(&batch.records, batch.clear).await {
            Ok(appended) => {
                let final_at = self.clock.now() + appended.final_in;
                let mut outbox = self.outbox.lock();
                outbox.unsettled.push_back(Unsettled {
                    serial: batch.serial,
                    head: appended.head,
                    final_at,
                });
                (outbox.sent, outbox.head) = (batch.serial, appended.head);
                let landed = outbox
                    .overwrites
                    .extract_if(.., |it| it.serial <= batch.serial);
                landed.for_each(|it| it.land(appended.head, &self.mirror.read()));
                drop(outbox);
                if !self.following.load(SeqCst) {
                    // This process has not synced yet. Its first sync will find the batch in the
                    // log.
                    self.mirror.write().confirm(batch.serial);
                } else if self.store.hears_rings() {
                    self.confirm_applied();
                } else {
                    self.sync_soon();
                }
                Some(appended)
            }
            Err(error) => {
                let earlier = self
                    .outbox
                    .lock()
                    .failed
                    .replace((sent + 1..=batch.serial, error));
                let counted = earlier.map_or(0, |(serials, _)| *serials.end()).max(sent);
                (counted..batch.serial).for_each(|_| self.meter.count(Count::FailedInvalidations));
                if self.mirror.read().overflows() {
                    tracing::warn!(
                        "too many invalidations wait for the store; the whole cache will be cleared instead"
                    );
                    self.change(Mirror::collapse_own);
                }
                None
            }
        }
    }

    async fn send(&self, records: &[Record], clear: bool) -> Result<Appended, StoreError> {
        let mut chunks = records.chunks(CHUNK);
        let last = chunks.next_back().unwrap_or_default();
        for chunk in chunks {
            self.store.append(self.append_view(), chunk, false).await?;
            // Shows those who wait behind a long batch that the task is still running.
            self.appended.notify_waiters();
        }
        self.store.append(self.append_view(), last, clear).await
    }

    /// Drops the mirror's separate record of own invalidations that it has read back from the log.
    /// That record would also hide the entries that other processes have filled again since.
    pub(super) fn confirm_applied(&self) {
        let applied = self.moment().stamp;
        let outbox = self.outbox.lock();
        let mut batches = outbox.unsettled.iter().rev();
        if let Some(batch) = batches.find(|batch| applied.covers(batch.head)) {
            self.mirror.write().confirm(batch.serial);
        }
    }

    /// Makes final the batches that the fleet has applied, by `reached` or by a ring, and those
    /// for which every window has run out. Says whether there were any.
    fn settle(&self, reached: Option<Stamp>) -> bool {
        let mut outbox = self.outbox.lock();
        let before = outbox.settled;
        while let Some(&Unsettled {
            serial,
            head,
            final_at,
        }) = outbox.unsettled.front()
        {
            let is_reached = outbox.heard.covers(head) || reached.is_some_and(|it| it.covers(head));
            if !is_reached && self.clock.now() < final_at {
                break;
            }
            if self.moment().stamp.covers(head) {
                self.mirror.write().confirm(serial);
            }
            outbox.settled = serial;
            outbox.unsettled.pop_front();
        }
        outbox.settled > before
    }

    /// How long to wait for a ring before asking the store, or before sending again what failed.
    /// `None` if nothing is left to do.
    fn pause(&self, progress: Option<&Appended>) -> Option<Duration> {
        let (serial, outbox) = (self.moment().serial, self.outbox.lock());
        let Some(first) = outbox.unsettled.front() else {
            return (serial > outbox.sent).then_some(self.heartbeat);
        };
        let moves_in = progress.map_or(self.heartbeat, |progress| progress.moves_in);
        let final_in = first.final_at.since(self.clock.now());
        let pause = moves_in.min(self.heartbeat).min(final_in);
        Some(pause.max(Duration::from_millis(1)))
    }

    /// The latest head that this process knows, by which the store notices a rollback.
    fn append_view(&self) -> View {
        let (view, head) = (self.view(), self.outbox.lock().head);
        let knows_more = view.seen.epoch == Epoch::NONE
            || (view.seen.epoch == head.epoch && view.seen.position < head.position);
        if knows_more {
            View { seen: head, ..view }
        } else {
            view
        }
    }
}
