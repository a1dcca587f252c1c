//! The one task that a cache keeps running. It listens to pub/sub, follows the log, sends this
//! process's invalidations, and renews the stamps of entries in the store.

use std::{
    future::{pending, poll_fn},
    mem,
    ops::ControlFlow,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{appender::Appender, follower::Follower};
use crate::{
    policy::FOREVER,
    settings::Settings,
    store::{Doorbell, Ring},
};

pub(super) const STALLED: &str = "the cache's background task is not running: the runtime that first used the cache is idle or blocked";

pub(crate) struct Task {
    work: Arc<Work>,
    /// The longest that a healthy task goes unpolled while somebody waits for it.
    patience: Duration,
    /// Dropping the sender stops the task. That also happens with the cache's last handle.
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

struct Work {
    follower: Arc<Follower>,
    appender: Arc<Appender>,
    /// Wakes the requests that wait for a lease.
    doorbell: Doorbell,
    settings: Settings,
    /// Notified by each use of the cache that needs the task.
    needed: Notify,
    /// How often the task has been polled, which tells a slow runtime from one that is not running.
    polls: AtomicU64,
    /// Held by the task for its whole life, so that a new task waits until the old one has left.
    turn: tokio::sync::Mutex<()>,
}

impl Task {
    pub(super) fn new(settings: &Settings, appender: Arc<Appender>, doorbell: Doorbell) -> Self {
        Self {
            work: Arc::new(Work {
                follower: appender.follower.clone(),
                appender,
                doorbell,
                settings: settings.clone(),
                needed: Notify::new(),
                polls: AtomicU64::new(0),
                turn: tokio::sync::Mutex::default(),
            }),
            patience: settings.window + 4 * settings.redis_timeout,
            running: Mutex::default(),
        }
    }

    /// Starts the task on first use, and again after a shutdown or the end of its runtime. Wakes it
    /// if it has gone quiet.
    pub fn start(&self) {
        let mut running = self.running.lock();
        if running.as_ref().is_some_and(|(_, it)| !it.is_finished()) {
            return self.note_use();
        }
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let ((stop, stopped), work) = (oneshot::channel(), self.work.clone());
        let task = runtime.spawn(async move {
            let _turn = work.turn.lock().await;
            let mut run = pin!(work.run(stopped));
            poll_fn(|cx| {
                work.polls.fetch_add(1, Relaxed);
                run.as_mut().poll(cx)
            })
            .await;
        });
        *running = Some((stop, task));
    }

    /// Keeps the process in the fleet, which it leaves after `quiet_after` without any use.
    pub fn note_use(&self) {
        self.work.needed.notify_one();
    }

    /// Sends what is unsent and leaves the fleet, until the next use.
    pub async fn stop(&self) {
        let running = self.running.lock().take();
        if let Some((stop, task)) = running {
            drop(stop);
            let _ = timeout(self.patience, task).await;
        }
    }

    /// Waits until `outcome` gives something, and asks it again each time that the task notifies
    /// `signal`. `None` if the task's runtime has stopped polling it.
    pub(super) async fn until<T>(
        &self,
        signal: &Notify,
        mut outcome: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        // After a pause of the whole process, the timer may fire before the task is polled again.
        // So it takes three silent waits in a row to give up.
        let mut silences = 0;
        while silences < 3 {
            let signalled = pin!(signal.notified());
            if let Some(outcome) = outcome() {
                return Some(outcome);
            }
            self.start();
            let polls = self.work.polls.load(Relaxed);
            let signalled = timeout(self.patience, signalled).await;
            let silent = signalled.is_err() && self.work.polls.load(Relaxed) == polls;
            silences = if silent { silences + 1 } else { 0 };
        }
        tracing::error!("{STALLED}");
        None
    }
}

impl Work {
    async fn run(self: &Arc<Self>, stopped: oneshot::Receiver<()>) {
        let stopped = stopped.shared();
        while self.take_part(stopped.clone()).await.is_continue() {
            // A stop also runs the loop once more, to send an invalidation made just before it.
            tokio::select! {
                biased;
                () = self.needed.notified() => {}
                _ = stopped.clone() => {}
            }
        }
    }

    /// Takes part in the fleet until the cache is `stopped` or idle, and then leaves it.
    async fn take_part(self: &Arc<Self>, stopped: impl Future) -> ControlFlow<()> {
        let (follower, this) = (&*self.follower, self.clone());
        let (store, restamps) = (&*follower.store, &follower.mirror.restamps);
        let rings = store.run(Arc::new(move |ring| this.hear(ring)));
        let work = async {
            tokio::select! {
                biased;
                _ = stopped => {
                    self.appender.flush().await;
                    follower.stop().await;
                    return ControlFlow::Break(());
                }
                never = follower.run() => match never {},
                never = self.appender.run() => match never {},
                never = restamps.run(store, self.settings.window) => match never {},
                () = self.idle() => follower.leave().await,
            }
            ControlFlow::Continue(())
        };
        tokio::select! {
            biased;
            never = rings => match never {},
            flow = work => flow,
        }
    }

    fn hear(&self, ring: Ring) {
        match ring {
            Ring::Appended(announcement) => self.follower.hear(announcement),
            Ring::Reached(reached) => self.appender.hear(reached),
            Ring::Missed => {
                (self.doorbell)(ring);
                self.follower.hear(None);
                self.appender.hear(None);
            }
            Ring::Released { .. } => (self.doorbell)(ring),
        }
    }

    /// Ends once the cache has not been used for `quiet_after`, and has nothing left to send.
    async fn idle(&self) {
        const LOOKS: u32 = 4;
        if self.settings.quiet_after >= FOREVER || !self.follower.store.is_shared() {
            return pending().await;
        }
        let (mut hits, mut idle_looks) = (self.appender.meter.quick_hits(), 0);
        while idle_looks < LOOKS {
            sleep(self.settings.quiet_after / LOOKS).await;
            // A local hit is spared `note_use`, and shows in the counts instead.
            let before = mem::replace(&mut hits, self.appender.meter.quick_hits());
            let was_needed = self.needed.notified().now_or_never().is_some();
            let is_used = was_needed || hits != before || self.appender.is_busy();
            idle_looks = if is_used { 0 } else { idle_looks + 1 };
        }
    }
}
