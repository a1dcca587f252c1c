//! Syncs: keeping the mirror current, and earning the right to trust it.

use std::{
    convert::Infallible,
    mem,
    sync::atomic::Ordering::{self, SeqCst},
};

use tokio::time::timeout;

use super::{
    Log,
    mirror::{Loss, Mirror},
};
use crate::{
    engine::clock::Time,
    error::StoreError,
    store::{Epoch, Follow, Token},
};

/// A process that is further behind than this skips to the head, so that every sync ends.
const MAX_PAGES: usize = 20;

impl Log {
    /// Asks for a sync that begins after this call, and gives its number.
    pub fn request_sync(&self) -> u64 {
        self.following.store(true, SeqCst);
        let number = self.syncs_begun.load(SeqCst) + 1;
        self.sync_wanted.notify_one();
        number
    }

    /// `None` until that sync or a later one has ended, well or not.
    pub fn sync_outcome(&self, number: u64) -> Option<()> {
        (self.syncs_ended.load(Ordering::Acquire) >= number).then_some(())
    }

    pub async fn follow(&self) -> Infallible {
        loop {
            while !self.following.load(SeqCst) {
                self.sync_wanted.notified().await;
            }
            let number = self.syncs_begun.fetch_add(1, SeqCst) + 1;
            let began = self.clock.now();
            let outcome = self.sync().await;
            if outcome.is_err() {
                // A busy process may hear of a failure long after the store is back. So it counts
                // from when the call should have ended, until the next sync has had its chance.
                let failed = self.clock.now().min(began + 2 * self.call_timeout);
                self.cut_off_until
                    .set(failed + self.heartbeat + self.call_timeout * 5 / 4);
            }
            self.syncs_ended.store(number, Ordering::Release);
            self.synced.notify_waiters();
            // A sync tells the store only what was applied before it, so news takes a second one.
            if !matches!(outcome, Ok(true)) {
                let _ = timeout(self.heartbeat, self.sync_wanted.notified()).await;
            }
        }
    }

    /// Catches up with the log, and says whether there was news.
    ///
    /// The pages are applied together. A tag moves when it is invalidated again, so the first pages
    /// alone may lack a tag that was invalidated within them.
    async fn sync(&self) -> Result<bool, StoreError> {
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
            let followers: Vec<_> = self
                .followers
                .lock()
                .iter()
                .filter_map(|(_, follower)| follower.upgrade())
                .collect();
            followers
                .iter()
                .for_each(|follower| follower.follow(records));
        }
        self.mirror.write().confirm(confirmed);
        self.contact.set(sent);
        self.trusted_until.set(sent + self.window);
        self.cut_off_until.set(Time::DAWN);
        Ok(news)
    }

    /// Sends what is unsent, gives up trust, and leaves the register.
    pub async fn leave(&self) {
        self.send_unsent().await;
        let sent = self.outbox.lock().sent;
        if self.moment().serial > sent {
            tracing::warn!("the cache is shutting down with invalidations that it could not send");
        }
        self.trusted_until.set(Time::DAWN);
        self.cut_off_until.set(Time::DAWN);
        self.contact.set(Time::DAWN);
        let view = self.view();
        self.change(Mirror::forget_log);
        if self.following.swap(false, SeqCst) {
            let process = mem::replace(&mut *self.process.lock(), Token(self.random.next()));
            // If this fails, the window runs out instead.
            let _ = self.store.leave(view, process).await;
        }
        self.synced.notify_waiters();
        self.appended.notify_waiters();
    }
}
