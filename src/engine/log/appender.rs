//! Sends this process's invalidations, in batches, and finds out when each is final.
//!
//! An invalidation is final when every registered process has applied it, or has had its window run
//! out. Usually a pub/sub message (a ring) says so. The store is asked only if no ring has come for
//! a heartbeat, or a ring gave no position.

use std::{
    collections::VecDeque, convert::Infallible, ops::RangeInclusive, sync::Arc, time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

use super::{
    follower::Follower,
    mirror::{Mirror, Moment, Verdict},
};
use crate::{
    engine::Time,
    error::StoreError,
    observe::{Count, Level, Meter, Timed},
    settings::Settings,
    store::{Appended, Epoch, Record, Stamp, Tag},
};

/// The most records in one call, which keeps it short for the store's other clients.
const CHUNK: usize = 500;

pub(super) struct Appender {
    mirror: Arc<Mirror>,
    pub follower: Arc<Follower>,
    pub meter: Arc<Meter>,
    heartbeat: Duration,
    /// Locked before the mirror's records, where both are.
    state: Mutex<State>,
    wanted: Notify,
    pub progressed: Notify,
}

/// How far this process's invalidations have got, by their serials.
#[derive(Default)]
struct State {
    /// The last one that is final.
    settled: u64,
    failed: Option<(RangeInclusive<u64>, StoreError)>,
    unsettled: VecDeque<Unsettled>,
    overwrites: Vec<Overwrite>,
    /// How far the fleet has got, according to the rings since the last batch was sent. Kept
    /// because a ring can arrive before the reply to the append that it is about.
    heard: Stamp,
}

/// A batch that is in the log.
#[derive(Clone, Copy)]
struct Unsettled {
    serial: u64,
    head: Stamp,
    sent_at: Time,
    final_at: Time,
}

/// An [overwrite](Appender::overwrite) that waits to learn its place in the log.
struct Overwrite {
    serial: u64,
    tags: Vec<Tag>,
    stamp: oneshot::Sender<Stamp>,
}

impl Appender {
    pub fn new(settings: &Settings, follower: Arc<Follower>, meter: Arc<Meter>) -> Self {
        Self {
            mirror: follower.mirror.clone(),
            follower,
            meter,
            heartbeat: settings.heartbeat,
            state: Mutex::default(),
            wanted: Notify::new(),
            progressed: Notify::new(),
        }
    }

    /// Applies an invalidation in this process, queues it for the log, and gives its serial.
    pub fn invalidate(&self, tags: &[Tag]) -> u64 {
        let now = self.mirror.clock.now();
        let serial = self.mirror.change().pending.add(tags, now);
        self.wanted.notify_one();
        serial
    }

    /// Invalidates `tag` to make way for a value that the caller has in hand, as `Values::set` does.
    ///
    /// The receiver gets that value's stamp, the position of its own invalidation, so any later one
    /// ends it. But the log keeps only a tag's last invalidation, so this one may hide another
    /// writer's. If one of the value's `tags` was invalidated after the caller `came`, the receiver
    /// gets nothing, and the value must not be stored.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub fn overwrite(
        &self,
        tag: Tag,
        tags: Vec<Tag>,
        came: &Moment,
    ) -> (u64, oneshot::Receiver<Stamp>) {
        let (stamp, receiver) = oneshot::channel();
        let (mut state, mut records) = (self.state.lock(), self.mirror.change());
        let is_overtaken = records.judge_since(came, &tags) != Verdict::Valid;
        let serial = records.pending.add(&[tag], self.mirror.clock.now());
        if !is_overtaken {
            // Those whose callers have left with an error would pile up in an outage.
            state.overwrites.retain(|it| !it.stamp.is_closed());
            state.overwrites.push(Overwrite {
                serial,
                tags,
                stamp,
            });
        }
        self.wanted.notify_one();
        (serial, receiver)
    }

    /// `None` while the invalidation is on its way.
    pub fn outcome(&self, serial: u64) -> Option<Result<(), StoreError>> {
        let state = self.state.lock();
        match &state.failed {
            _ if serial <= state.settled => Some(Ok(())),
            Some((serials, error)) if serials.contains(&serial) => Some(Err(error.clone())),
            _ => None,
        }
    }

    /// Whether one of this process's invalidations is not final yet.
    pub fn is_busy(&self) -> bool {
        self.state.lock().settled < self.mirror.records().pending.serial
    }

    /// Notes a ring's report that every process has applied the log up to `reached`. Without a
    /// position, it has the store asked.
    pub fn hear(&self, reached: Option<Stamp>) {
        let Some(reached) = reached else {
            return self.wanted.notify_one();
        };
        let mut state = self.state.lock();
        if !state.heard.covers(reached) {
            state.heard = reached;
        }
        drop(state);
        if self.settle(None) {
            self.progressed.notify_waiters();
        }
    }

    pub async fn run(&self) -> Infallible {
        loop {
            let mut progress = self.send_unsent().await;
            if progress.is_none() && !self.state.lock().unsettled.is_empty() {
                progress = self.append(&[], false).await.ok();
            }
            self.settle(progress.as_ref().and_then(Appended::reached_stamp));
            self.progressed.notify_waiters();
            match self.pause(progress.as_ref()) {
                Some(pause) => drop(timeout(pause, self.wanted.notified()).await),
                None => self.wanted.notified().await,
            }
        }
    }

    /// Sends what is unsent, for the last time before a shutdown.
    pub async fn flush(&self) {
        self.send_unsent().await;
        if self.mirror.records().pending.unsent().is_some() {
            tracing::warn!("the cache is shutting down with invalidations that it could not send");
        }
        self.progressed.notify_waiters();
    }

    /// Sends everything unsent as one batch. What fails stays unsent, and so is replayed.
    async fn send_unsent(&self) -> Option<Appended> {
        let batch = self.mirror.records().pending.unsent()?;
        // An earlier ring may be about a log that has been rolled back since.
        self.state.lock().heard = Stamp::default();
        let sent_at = self.mirror.clock.now();
        let sent = (self.send(&batch.records, batch.clear).await)
            .inspect(|appended| self.note_sent(batch.serial, sent_at, appended))
            .map_err(|error| self.note_failed(batch.serial, error));
        self.meter.level(Level::UnsentInvalidations, || {
            let pending = &self.mirror.records().pending;
            (pending.serial - pending.last_sent().0) as f64
        });
        sent.ok()
    }

    async fn send(&self, records: &[Record], clear: bool) -> Result<Appended, StoreError> {
        let mut chunks = records.chunks(CHUNK);
        let last = chunks.next_back().unwrap_or_default();
        for chunk in chunks {
            self.append(chunk, false).await?;
        }
        self.append(last, clear).await
    }

    async fn append(&self, records: &[Record], clear: bool) -> Result<Appended, StoreError> {
        // The store notices a rollback by the latest head that this process knows. One that never
        // syncs knows only those of its own appends.
        let mut view = self.mirror.view();
        let (_, head) = self.mirror.records().pending.last_sent();
        if view.seen.epoch == Epoch::NONE || head.covers(view.seen) {
            view.seen = head;
        }
        self.follower.store.append(view, records, clear).await
    }

    fn note_sent(&self, serial: u64, sent_at: Time, &Appended { head, final_in, .. }: &Appended) {
        let (mut state, mut records) = (self.state.lock(), self.mirror.amend());
        let final_at = self.mirror.clock.now() + final_in;
        state.unsettled.push_back(Unsettled {
            serial,
            head,
            sent_at,
            final_at,
        });
        for overwrite in state.overwrites.extract_if(.., |it| it.serial <= serial) {
            if !records.pending.reaches(overwrite.serial, &overwrite.tags) {
                let _ = overwrite.stamp.send(head);
            }
        }
        records.pending.note_sent(serial, head);
        records.confirm_applied();
        if !self.follower.is_following() {
            // The process's first sync will find the batch in the log. Until then nothing would end
            // the result of a fill that outlived a shutdown, so all such results end now.
            records.pending.confirm(serial);
            records.forget_log();
        } else if !self.follower.store.hears_rings() {
            self.follower.hear(None);
        }
    }

    fn note_failed(&self, serial: u64, error: StoreError) {
        let (sent, _) = self.mirror.records().pending.last_sent();
        let earlier = self.state.lock().failed.replace((sent + 1..=serial, error));
        let counted = earlier.map_or(0, |(serials, _)| *serials.end()).max(sent);
        (counted..serial).for_each(|_| self.meter.count(Count::FailedInvalidations));
        if self.mirror.change().pending.collapse() {
            tracing::warn!(
                "too many invalidations wait for the store; the whole cache will be cleared instead"
            );
        }
    }

    /// Makes final the batches that the fleet has applied, by `reached` or by a ring, and those
    /// for which every window has run out. Says whether there were any.
    fn settle(&self, reached: Option<Stamp>) -> bool {
        let (mut state, now) = (self.state.lock(), self.mirror.clock.now());
        let reports = [state.heard, reached.unwrap_or_default()];
        let is_final =
            |it: &&Unsettled| now >= it.final_at || reports.iter().any(|at| at.covers(it.head));
        let done = state.unsettled.iter().take_while(is_final).count();
        let time = |it: &Unsettled| self.meter.time(Timed::Invalidation, now.since(it.sent_at));
        let last = state.unsettled.drain(..done).inspect(time).last();
        state.settled = last.map_or(state.settled, |it| it.serial);
        done > 0
    }

    /// How long to wait for a ring before asking the store, or before sending again what failed.
    /// `None` if nothing is left to do.
    fn pause(&self, progress: Option<&Appended>) -> Option<Duration> {
        let Some(first) = self.state.lock().unsettled.front().copied() else {
            return self.is_busy().then_some(self.heartbeat);
        };
        let moves_in = progress.map_or(self.heartbeat, |progress| progress.moves_in);
        let now = self.mirror.clock.now();
        let longest = moves_in.min(self.heartbeat).min(first.final_at.since(now));
        let pause = self.follower.store.pause(now.since(first.sent_at), longest);
        Some(pause.max(Duration::from_millis(1)))
    }
}
