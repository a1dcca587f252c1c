//! This process's invalidations: sent in batches, and final once the fleet has them.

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

/// Stands for an invalidation that has taken effect in this process.
#[derive(Clone, Copy)]
pub(crate) struct Receipt(pub(super) u64);

/// How far the own invalidations have got, by their serials.
#[derive(Default)]
pub(super) struct Outbox {
    /// In the log.
    pub sent: u64,
    /// Final: every process has applied them, or has stopped trusting its mirror.
    settled: u64,
    failed: Option<(RangeInclusive<u64>, StoreError)>,
    unsettled: VecDeque<Unsettled>,
    pub overwrites: Vec<Overwrite>,
    /// The head after the last append: all that a process which never reads knows of the log.
    head: Stamp,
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

    pub async fn append(&self) -> Infallible {
        loop {
            let mut progress = self.send_unsent().await;
            if progress.is_none() && !self.outbox.lock().unsettled.is_empty() {
                progress = self.store.append(self.append_view(), &[], false).await.ok();
            }
            let pause = self.settle(progress.as_ref());
            self.appended.notify_waiters();
            match pause {
                Some(pause) => drop(timeout(pause, self.append_wanted.notified()).await),
                None => self.append_wanted.notified().await,
            }
        }
    }

    /// Sends everything unsent as one batch. What fails stays unsent, and so is replayed.
    pub(super) async fn send_unsent(&self) -> Option<Appended> {
        let sent = self.outbox.lock().sent;
        let batch = self.mirror.read().unsent(sent)?;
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
                if self.following.load(SeqCst) {
                    self.sync_wanted.notify_one();
                } else {
                    // The first sync is yet to begin, and will find them in the log.
                    self.mirror.write().confirm(batch.serial);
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
            // A sign of life, for those who wait behind a long batch.
            self.appended.notify_waiters();
        }
        self.store.append(self.append_view(), last, clear).await
    }

    /// Settles what the fleet has reached, or has had time to. Gives how long to wait for a ring
    /// before looking again, if anything is left to look for.
    fn settle(&self, progress: Option<&Appended>) -> Option<Duration> {
        let (now, applied) = (self.clock.now(), self.moment());
        let reached = progress.and_then(|progress| {
            Some(Stamp {
                position: progress.reached?,
                ..progress.head
            })
        });
        let covers = |stamp: Stamp, head: Stamp| {
            stamp.epoch == head.epoch && stamp.position >= head.position
        };
        let mut outbox = self.outbox.lock();
        while let Some(&Unsettled {
            serial,
            head,
            final_at,
        }) = outbox.unsettled.front()
        {
            if now < final_at && !reached.is_some_and(|reached| covers(reached, head)) {
                let moves_in = progress.map_or(self.heartbeat, |progress| progress.moves_in);
                return Some(
                    moves_in
                        .min(self.heartbeat)
                        .min(final_at.since(now))
                        .max(Duration::from_millis(1)),
                );
            }
            if covers(applied.stamp, head) {
                // Before the caller goes on, or it would distrust what other processes have refilled.
                self.mirror.write().confirm(serial);
            }
            outbox.settled = serial;
            outbox.unsettled.pop_front();
        }
        (applied.serial > outbox.sent).then_some(self.heartbeat)
    }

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
