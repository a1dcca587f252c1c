//! Keeps the mirror current.
//!
//! A *sync* asks the store for the records that the mirror lacks, and lets the process trust its
//! mirror for one more window. There is one at every heartbeat. Between syncs, most appends arrive
//! by pub/sub with their records, and are applied without a call. If one is missing, a sync fetches
//! it.
//!
//! Writers wait until every process has applied their records, so each change is then acknowledged.

use std::{
    convert::Infallible,
    mem,
    pin::pin,
    sync::atomic::Ordering::{self, SeqCst},
};

use tokio::time::sleep;

use super::{
    Log,
    mirror::{Loss, Mirror},
};
use crate::{
    engine::clock::Time,
    error::StoreError,
    store::{Epoch, Follow, Growth, PAGE, Position, Record, Token},
};

/// A process that is further behind than this skips to the head, so that every sync ends.
const MAX_PAGES: usize = 20;

/// The announced appends and requests for a sync that the background task has yet to handle.
#[derive(Default)]
pub(super) struct Inbox {
    appends: Vec<Growth>,
    records: usize,
    needs_sync: bool,
}

impl Log {
    /// Asks for a sync that begins after this call, and gives its number.
    pub fn request_sync(&self) -> u64 {
        self.following.store(true, SeqCst);
        let number = self.syncs_begun.load(SeqCst) + 1;
        self.sync_soon();
        number
    }

    pub(super) fn sync_soon(&self) {
        self.inbox.lock().needs_sync = true;
        self.inbox_filled.notify_one();
    }

    /// Queues an announced append for the background task.
    pub(super) fn hear_growth(&self, growth: Growth) {
        if !self.following.load(SeqCst) {
            return;
        }
        let mut inbox = self.inbox.lock();
        // Rings keep coming while the task's runtime is blocked, so the queue needs a limit.
        if inbox.records > MAX_PAGES * PAGE {
            inbox.needs_sync = true;
        } else {
            inbox.records += growth.records.len();
            inbox.appends.push(growth);
        }
        drop(inbox);
        self.inbox_filled.notify_one();
    }

    /// `None` until sync `number` or a later one has ended, successfully or not.
    pub fn sync_outcome(&self, number: u64) -> Option<()> {
        (self.syncs_ended.load(Ordering::Acquire) >= number).then_some(())
    }

    pub async fn follow(&self) -> Infallible {
        loop {
            while !self.following.load(SeqCst) {
                self.inbox_filled.notified().await;
            }
            // The sync will fetch all that was announced so far.
            *self.inbox.lock() = Inbox::default();
            let number = self.syncs_begun.fetch_add(1, SeqCst) + 1;
            let began = self.clock.now();
            let outcome = self.sync().await;
            if outcome.is_err() {
                // A busy process may see this error long after the store is back. So the outage is
                // dated to when the call should have ended, and lasts until the next sync should.
                let failed = self.clock.now().min(began + 2 * self.call_timeout);
                self.cut_off_until
                    .set(failed + self.heartbeat + self.call_timeout * 5 / 4);
            }
            self.syncs_ended.store(number, Ordering::Release);
            self.synced.notify_waiters();
            self.follow_rings(outcome.is_ok()).await;
        }
    }

    /// Applies announced appends until it is time for a sync. After a failed sync, any ring is a
    /// sign that the store is back, and brings the next one forward.
    async fn follow_rings(&self, has_synced: bool) {
        let mut heartbeat = pin!(sleep(self.heartbeat));
        loop {
            tokio::select! {
                biased;
                () = &mut heartbeat => return,
                () = self.inbox_filled.notified() => {}
            }
            let inbox = mem::take(&mut *self.inbox.lock());
            let is_back = !has_synced && !inbox.appends.is_empty();
            if !self.apply_announced(inbox.appends) || inbox.needs_sync || is_back {
                return;
            }
        }
    }

    /// Applies the appends that follow on from the mirror's position. Gives `false` at a gap, which
    /// means that a ring was lost or a new epoch has begun.
    fn apply_announced(&self, appends: Vec<Growth>) -> bool {
        let (mut seen, mut is_unbroken) = (self.moment().stamp, true);
        let (mut records, mut last) = (Vec::new(), None);
        for mut growth in appends {
            if seen.epoch == growth.head.epoch && seen.position == growth.after {
                seen = growth.head;
                records.append(&mut growth.records);
                last = Some(growth);
            } else if !seen.covers(growth.head) {
                is_unbroken = false;
                break;
            }
        }
        if let Some(last) = last {
            self.change(|mirror| {
                mirror.apply(last.head, last.horizon, Some(&records));
                mirror.midpoint = last.midpoint;
            });
            self.tell_followers(Some(&records));
            self.confirm_applied();
            self.acknowledgement_wanted.notify_one();
        }
        is_unbroken
    }

    /// Tells the store how far the mirror has got, each time that it moves. This runs beside the
    /// syncs, so that a store which is slow to answer it delays no heartbeat.
    pub async fn acknowledge(&self) -> Infallible {
        loop {
            self.acknowledgement_wanted.notified().await;
            let (view, process) = (self.view(), *self.process.lock());
            if self.store.acknowledge(view, process).await.is_err() {
                // A sync reports the position too.
                self.sync_soon();
            }
        }
    }

    fn tell_followers(&self, records: Option<&[(Record, Position)]>) {
        let followers: Vec<_> = (self.followers.lock().iter())
            .filter_map(|(_, follower)| follower.upgrade())
            .collect();
        for follower in followers {
            follower.follow(records);
        }
    }

    /// Catches up with the log.
    ///
    /// The pages are applied together. A tag moves to the end of the log when it is invalidated
    /// again, so the first pages alone may lack a tag that was invalidated within their span.
    async fn sync(&self) -> Result<(), StoreError> {
        let confirmed = self.outbox.lock().sent;
        let (seen, mut pages, mut records) = (self.view().seen, 1, Vec::new());
        let (process, mut after) = (*self.process.lock(), Some(seen.position));
        let (sent, page) = loop {
            let sent = self.clock.now();
            let mut page = self
                .store
                .sync(self.view(), Follow { process, after })
                .await?;
            page.records
                .iter_mut()
                .for_each(|page| records.append(page));
            if page.more.is_none() {
                break (sent, page);
            }
            after = page.more.filter(|_| pages < MAX_PAGES);
            pages += 1;
        };

        let loss = (![page.head.epoch, Epoch::NONE].contains(&seen.epoch)).then(|| Loss {
            contact: self.contact.get(),
            noticed: self.clock.now(),
        });
        if loss.is_some() {
            tracing::warn!(
                "the store was flushed or rolled back, or evicted the log: no earlier entry can be verified"
            );
        }
        self.epoch_began.set(self.clock.now() - page.age);
        let news = page.head != seen;
        if news || page.records.is_none() {
            let records = page.records.is_some().then_some(&records[..]);
            self.change(|mirror| {
                if let Some(loss) = loss {
                    mirror.lose_log(loss);
                }
                mirror.apply(page.head, page.horizon, records);
                mirror.midpoint = page.midpoint;
            });
            self.tell_followers(records);
        }
        // The sync reported the position from before its records, so they need acknowledging. In a
        // new epoch they do not, since the store registered the process at the head.
        if news && page.head.epoch == seen.epoch {
            self.acknowledgement_wanted.notify_one();
        }
        self.mirror.write().confirm(confirmed);
        self.confirm_applied();
        self.contact.set(sent);
        self.trusted_until.set(sent + self.window);
        self.cut_off_until.set(Time::DAWN);
        Ok(())
    }

    /// Stops trusting the mirror, and leaves the register so that no writer waits for this process.
    /// The next sync goes on from the mirror, as it would after a pause.
    pub async fn step_out(&self) {
        self.trusted_until.set(Time::DAWN);
        self.cut_off_until.set(Time::DAWN);
        if self.following.load(SeqCst) {
            let process = mem::replace(&mut *self.process.lock(), Token(self.random.next()));
            // If this fails, the window runs out instead.
            let _ = self.store.leave(self.view(), process).await;
        }
    }

    /// Sends the unsent invalidations, steps out, and forgets the log.
    pub async fn leave(&self) {
        self.send_unsent().await;
        let sent = self.outbox.lock().sent;
        if self.moment().serial > sent {
            tracing::warn!("the cache is shutting down with invalidations that it could not send");
        }
        self.step_out().await;
        self.contact.set(Time::DAWN);
        self.change(Mirror::forget_log);
        self.following.store(false, SeqCst);
        self.synced.notify_waiters();
        self.appended.notify_waiters();
    }
}
