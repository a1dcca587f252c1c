//! Keeps the mirror current.
//!
//! A *sync* asks the store for the records that the mirror lacks, and lets the process trust its
//! mirror for one more window. There is one at every heartbeat. Between syncs, most appends arrive
//! by pub/sub with their records, and are applied without a call. If one is missing, a sync fetches
//! it. Writers wait until every process has applied their records, so each change is acknowledged.
//!
//! A cache that shares its store with nobody misses nothing. It has no heartbeat, and its window
//! never ends.

use std::{
    any::Any,
    convert::Infallible,
    mem,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::{OptionFuture, join};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::mirror::{Loss, Mirror};
use crate::{
    error::StoreError,
    policy::FOREVER,
    settings::Settings,
    store::{Announcement, Epoch, GuardId, PAGE, Position, Record, Store, Tag, Token},
};

/// A process that is further behind than this skips to the head, so that every sync ends.
const MAX_PAGES: usize = 20;

/// State besides the mirror that is kept current through the log, such as the copy of a guard.
pub(crate) trait Subscriber: Any + Send + Sync {
    /// Called before the records are acknowledged. `None` means that some were skipped.
    fn follow(&self, records: Option<&[(Record, Position)]>);
}

pub(super) struct Follower {
    pub store: Arc<dyn Store>,
    pub mirror: Arc<Mirror>,
    window: Duration,
    heartbeat: Option<Duration>,
    call_timeout: Duration,
    state: Mutex<State>,
    subscribers: Mutex<Vec<(GuardId, Weak<dyn Subscriber>)>>,
    inbox_filled: Notify,
    mirror_moved: Notify,
    pub synced: Notify,
}

#[derive(Default)]
struct State {
    /// This process's name on the register; `None` while it does not read, and so need not follow.
    /// It takes a new name when it leaves, so that a call to leave that arrives late cannot remove
    /// it after it has joined again.
    process: Option<Token>,
    syncs_begun: u64,
    syncs_ended: u64,
    inbox: Inbox,
}

/// The announced appends and requests for a sync that the background task has yet to handle.
#[derive(Default)]
struct Inbox {
    appends: Vec<Announcement>,
    records: usize,
    needs_sync: bool,
}

impl Follower {
    pub fn new(settings: &Settings, store: Arc<dyn Store>, mirror: Arc<Mirror>) -> Self {
        let is_shared = store.is_shared();
        Self {
            store,
            mirror,
            window: if is_shared { settings.window } else { FOREVER },
            heartbeat: is_shared.then_some(settings.heartbeat),
            call_timeout: settings.redis_timeout,
            state: Mutex::default(),
            subscribers: Mutex::default(),
            inbox_filled: Notify::new(),
            mirror_moved: Notify::new(),
            synced: Notify::new(),
        }
    }

    pub fn is_following(&self) -> bool {
        self.process().is_some()
    }

    fn process(&self) -> Option<Token> {
        self.state.lock().process
    }

    /// Gives a test of whether a sync that began after this call has ended, well or not. Until then
    /// each test asks for one, in case a shutdown came in between.
    pub fn next_sync(&self) -> impl FnMut() -> bool + Send {
        let begun = self.state.lock().syncs_begun;
        move || {
            let mut state = self.state.lock();
            let has_ended = state.syncs_ended > begun;
            if !has_ended {
                (state.process).get_or_insert_with(|| Token(self.mirror.random.next()));
                state.inbox.needs_sync = true;
                self.inbox_filled.notify_one();
            }
            has_ended
        }
    }

    /// Queues an announced append for the background task, or without one a sync.
    pub fn hear(&self, announcement: Option<Announcement>) {
        let State { process, inbox, .. } = &mut *self.state.lock();
        // Rings keep coming while the task's runtime is blocked, so the queue needs a limit.
        match announcement.filter(|_| process.is_some() && inbox.records <= MAX_PAGES * PAGE) {
            Some(announcement) => {
                inbox.records += announcement.records.len();
                inbox.appends.push(announcement);
            }
            None => inbox.needs_sync = true,
        }
        self.inbox_filled.notify_one();
    }

    pub async fn run(&self) -> Infallible {
        // However this ends, as with its runtime, nobody keeps the mirror current any more.
        let _distrust = DistrustOnDrop(&self.mirror);
        // Side by side, so that a store which is slow to take an acknowledgement delays no sync.
        join(self.follow(), self.acknowledge()).await.0
    }

    async fn follow(&self) -> Infallible {
        loop {
            let Some(process) = self.begin_sync() else {
                self.inbox_filled.notified().await;
                continue;
            };
            let began = self.mirror.clock.now();
            let has_synced = self.sync(process).await.is_ok();
            if !has_synced {
                // A busy process may see this error long after the store is back. So the outage is
                // dated to when the call should have ended, and lasts until the next sync should.
                let failed = self.mirror.clock.now().min(began + 2 * self.call_timeout);
                let next = self.heartbeat.unwrap_or_default() + self.call_timeout * 5 / 4;
                self.mirror.cut_off(failed + next);
            }
            self.end_sync();
            self.follow_rings(has_synced).await;
        }
    }

    fn begin_sync(&self) -> Option<Token> {
        let mut state = self.state.lock();
        let process = state.process?;
        // The sync will fetch all that was announced so far.
        state.inbox = Inbox::default();
        state.syncs_begun += 1;
        Some(process)
    }

    fn end_sync(&self) {
        let mut state = self.state.lock();
        state.syncs_ended = state.syncs_begun;
        drop(state);
        self.synced.notify_waiters();
    }

    /// Applies announced appends until it is time for a sync. After a failed sync, any ring is a
    /// sign that the store is back, and brings the next one forward.
    async fn follow_rings(&self, has_synced: bool) {
        let mut heartbeat = pin!(OptionFuture::from(self.heartbeat.map(sleep)));
        loop {
            tokio::select! {
                biased;
                Some(()) = &mut heartbeat => return,
                () = self.inbox_filled.notified() => {}
            }
            let inbox = mem::take(&mut self.state.lock().inbox);
            let is_back = !has_synced && !inbox.appends.is_empty();
            if !self.apply_announced(inbox.appends) || inbox.needs_sync || is_back {
                return;
            }
        }
    }

    /// Applies the appends that follow on from the mirror's position. Gives `false` at a gap, which
    /// means that a ring was lost or a new epoch has begun.
    fn apply_announced(&self, appends: Vec<Announcement>) -> bool {
        let (mut seen, mut is_unbroken) = (self.mirror.stamp(), true);
        let (mut records, mut last) = (Vec::new(), None);
        for mut announcement in appends {
            if seen.epoch == announcement.head.epoch && seen.position == announcement.after {
                seen = announcement.head;
                records.append(&mut announcement.records);
                last = Some(announcement);
            } else if !seen.covers(announcement.head) {
                is_unbroken = false;
                break;
            }
        }
        if let Some(last) = last {
            let mut known = self.mirror.change();
            known.apply(last.head, last.horizon, Some(&records));
            known.midpoint = last.midpoint;
            drop(known);
            self.tell_subscribers(Some(&records));
            self.mirror_moved.notify_one();
        }
        is_unbroken
    }

    /// Tells the store how far the mirror has got, each time that it moves.
    async fn acknowledge(&self) -> Infallible {
        loop {
            self.mirror_moved.notified().await;
            if let Some(process) = self.process()
                && let Err(_) = self.store.acknowledge(self.mirror.view(), process).await
            {
                // A sync reports the position too.
                self.hear(None);
            }
        }
    }

    /// Catches up with the log.
    ///
    /// The pages are applied together. A tag moves to the end of the log when it is invalidated
    /// again, so the first pages alone may lack a tag that was invalidated within their span.
    async fn sync(&self, process: Token) -> Result<(), StoreError> {
        let (mirror, clock) = (&*self.mirror, self.mirror.clock);
        let (in_log, _) = mirror.records().pending.last_sent();
        let (seen, mut pages, mut records) = (mirror.stamp(), 1, Vec::new());
        let mut after = Some(seen.position);
        let (sent, page) = loop {
            let sent = clock.now();
            let mut page = self.store.sync(mirror.view(), process, after).await?;
            records.extend(page.records.iter_mut().flat_map(mem::take));
            if page.more.is_none() {
                break (sent, page);
            }
            after = page.more.filter(|_| pages < MAX_PAGES);
            pages += 1;
        };

        let is_lost = ![page.head.epoch, Epoch::NONE].contains(&seen.epoch);
        if is_lost {
            tracing::warn!(
                "the store was flushed or rolled back, or evicted the log: no earlier entry can be verified"
            );
        }
        mirror.amend().epoch_began = clock.now() - page.age;
        if page.head != seen || page.records.is_none() {
            let records = page.records.is_some().then_some(&records[..]);
            let mut known = mirror.change();
            if is_lost {
                let (contact, noticed) = (mirror.contact(), clock.now());
                known.lose_log(Loss { contact, noticed });
            }
            known.apply(page.head, page.horizon, records);
            known.midpoint = page.midpoint;
            drop(known);
            self.tell_subscribers(records);
        }
        // The register may have the position from before these records.
        if page.head != seen {
            self.mirror_moved.notify_one();
        }
        mirror.amend().pending.confirm(in_log);
        mirror.trust(sent, self.window);
        Ok(())
    }

    /// Asks the store when these tags were last invalidated, and tells the mirror.
    pub async fn ask(&self, tags: &[Tag]) {
        let view = self.mirror.view();
        match self.store.ask(view, tags).await {
            Ok((epoch, positions)) if epoch == view.seen.epoch => {
                (self.mirror.amend()).learn(view.seen, tags.iter().copied().zip(positions));
            }
            Ok(_) => self.hear(None),
            Err(_) => {}
        }
    }

    /// Leaves the register, so that no writer waits for this process. The next sync goes on from
    /// the mirror, as it would after a pause.
    pub async fn leave(&self) {
        let renamed = |name: &mut Token| mem::replace(name, Token(self.mirror.random.next()));
        let process = self.state.lock().process.as_mut().map(renamed);
        if let Some(process) = process {
            // If this fails, the window runs out instead.
            let _ = self.store.leave(self.mirror.view(), process).await;
        }
    }

    /// Leaves, and forgets the log.
    pub async fn stop(&self) {
        self.leave().await;
        self.mirror.reset();
        self.state.lock().process = None;
        self.synced.notify_waiters();
    }

    pub fn subscriber<S: Subscriber>(&self, guard: GuardId, make: impl FnOnce() -> S) -> Arc<S> {
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|(_, it)| it.strong_count() > 0);
        let held = subscribers.iter().filter(|(other, _)| *other == guard);
        let mut held = held.filter_map(|(_, it)| Some(it.upgrade()? as Arc<dyn Any + Send + Sync>));
        held.find_map(|it| it.downcast().ok()).unwrap_or_else(|| {
            let subscriber = Arc::new(make());
            subscribers.push((guard, Arc::downgrade(&subscriber) as Weak<dyn Subscriber>));
            subscriber
        })
    }

    fn tell_subscribers(&self, records: Option<&[(Record, Position)]>) {
        let live = Vec::from_iter((self.subscribers.lock().iter()).filter_map(|it| it.1.upgrade()));
        live.iter().for_each(|it| it.follow(records));
    }
}

struct DistrustOnDrop<'a>(&'a Mirror);

impl Drop for DistrustOnDrop<'_> {
    fn drop(&mut self) {
        self.0.distrust();
    }
}
