//! The one task that a cache keeps running. It listens to pub/sub, follows the log, sends this
//! process's invalidations, and renews the stamps of entries in the store.

use std::{
    future::poll_fn,
    mem,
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

use super::Log;
use crate::{
    observe::Meter,
    policy::FOREVER,
    settings::Settings,
    store::{Doorbell, Ring, Store},
};

pub(super) const STALLED: &str = "the cache's background task is not running: the runtime that first used the cache is idle or blocked";

pub(super) struct Background {
    chores: Arc<Chores>,
    /// The longest that a healthy task goes unpolled while somebody waits for it.
    patience: Duration,
    running: Mutex<Option<Task>>,
}

/// What the task works with.
struct Chores {
    store: Arc<dyn Store>,
    log: Arc<Log>,
    /// Wakes the requests that wait for a lease.
    doorbell: Doorbell,
    meter: Arc<Meter>,
    quiet_after: Duration,
    /// Notified by each use of the cache that needs the task.
    needed: Notify,
    /// How often the task has been polled, which tells a slow runtime from one that is not running.
    polls: AtomicU64,
    /// Held by the task for its whole life, so that a new task waits until the old one has left.
    turn: tokio::sync::Mutex<()>,
}

/// Why the task has left the fleet.
#[derive(PartialEq, Eq)]
enum Departure {
    Stopped,
    Idle,
}

struct Task {
    /// Dropping this stops the task. That also happens when the cache's last handle is dropped.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Background {
    pub fn new(
        settings: &Settings,
        store: Arc<dyn Store>,
        log: Arc<Log>,
        doorbell: Doorbell,
        meter: Arc<Meter>,
    ) -> Self {
        Self {
            chores: Arc::new(Chores {
                store,
                log,
                doorbell,
                meter,
                quiet_after: settings.quiet_after.min(FOREVER),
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
        if running.as_ref().is_some_and(|it| !it.task.is_finished()) {
            return self.note_use();
        }
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let ((stop, stopped), chores) = (oneshot::channel(), self.chores.clone());
        let task = runtime.spawn(async move {
            let _turn = chores.turn.lock().await;
            let mut run = pin!(chores.run(stopped));
            poll_fn(|cx| {
                chores.polls.fetch_add(1, Relaxed);
                run.as_mut().poll(cx)
            })
            .await;
        });
        *running = Some(Task { stop, task });
    }

    /// Keeps a running task from going quiet, or wakes it if it has.
    pub fn note_use(&self) {
        self.chores.needed.notify_one();
    }

    pub async fn stop(&self) {
        let running = self.running.lock().take();
        if let Some(Task { stop, task }) = running {
            drop(stop);
            let _ = task.await;
        }
    }

    /// Waits until `outcome` gives something, and asks it again each time that the task notifies
    /// `signal`. `None` if the task's runtime has stopped polling it.
    pub async fn until<T>(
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
            let polls = self.chores.polls.load(Relaxed);
            let signalled = timeout(self.patience, signalled).await;
            let silent = signalled.is_err() && self.chores.polls.load(Relaxed) == polls;
            silences = if silent { silences + 1 } else { 0 };
        }
        tracing::error!("{STALLED}");
        None
    }
}

impl Chores {
    async fn run(&self, stopped: oneshot::Receiver<()>) {
        let stopped = stopped.shared();
        while self.work_until(stopped.clone()).await == Departure::Idle {
            // A stop also runs the loop once more, to send an invalidation made just before it.
            tokio::select! {
                biased;
                () = self.needed.notified() => {}
                _ = stopped.clone() => {}
            }
        }
    }

    /// Takes part in the fleet until the cache is `stopped` or idle, and then leaves it.
    async fn work_until(&self, stopped: impl Future) -> Departure {
        let (log, bell, doorbell) = (&self.log, self.log.clone(), self.doorbell.clone());
        let mut upkeep = self.store.run(Arc::new(move |ring| {
            if matches!(ring, Ring::Released { .. } | Ring::Missed) {
                doorbell(ring.clone());
            }
            bell.ring(ring);
        }));
        let work = async {
            let departure = tokio::select! {
                biased;
                _ = stopped => Departure::Stopped,
                never = log.follow() => match never {},
                never = log.acknowledge() => match never {},
                never = log.append() => match never {},
                never = log.restamp() => match never {},
                () = self.idle() => Departure::Idle,
            };
            match departure {
                Departure::Stopped => log.leave().await,
                Departure::Idle => log.step_out().await,
            }
            departure
        };
        tokio::select! {
            biased;
            never = &mut upkeep => match never {},
            departure = work => departure,
        }
    }

    /// Ends once the cache has not been used for `quiet_after`, and has nothing left to send.
    async fn idle(&self) {
        const LOOKS: u32 = 4;
        let (mut hits, mut idle_looks) = (self.meter.quick_hits(), 0);
        while idle_looks < LOOKS {
            sleep(self.quiet_after / LOOKS).await;
            // A local hit is spared `note_use`, and shows in the counts instead.
            let before = mem::replace(&mut hits, self.meter.quick_hits());
            let was_needed = self.needed.notified().now_or_never().is_some();
            let is_used = was_needed || hits != before || self.log.is_appending();
            idle_looks = if is_used { 0 } else { idle_looks + 1 };
        }
    }
}
