//! The one task that a cache keeps running. It listens to pub/sub, follows the log, sends this
//! process's invalidations, and renews the stamps of entries in the store.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    task::JoinHandle,
};

use super::log::Log;
use crate::store::{Doorbell, Ring, Store};

pub(super) const STALLED: &str = "the cache's background task is not running: the runtime that first used the cache is idle or blocked";

pub(super) struct Background {
    store: Arc<dyn Store>,
    log: Arc<Log>,
    /// Wakes the requests that wait for a lease.
    doorbell: Doorbell,
    /// The longest that the task sleeps while somebody waits for it.
    patience: Duration,
    /// How often the task has been polled, which tells a slow runtime from one that is not running.
    polls: Arc<AtomicU64>,
    running: Mutex<Option<Task>>,
    /// Held by the task for its whole life, so that a new one waits for one that is leaving.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Task {
    /// Dropping it, as the last handle to the cache does, stops the task.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Background {
    pub fn new(
        store: Arc<dyn Store>,
        log: Arc<Log>,
        doorbell: Doorbell,
        patience: Duration,
    ) -> Self {
        Self {
            store,
            log,
            doorbell,
            patience,
            polls: Arc::default(),
            running: Mutex::default(),
            turn: Arc::default(),
        }
    }

    /// Starts the task on first use, and again after a shutdown or the end of its runtime.
    pub fn start(&self) {
        let mut running = self.running.lock();
        if running
            .as_ref()
            .is_some_and(|running| !running.task.is_finished())
        {
            return;
        }
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let (stop, stopped) = oneshot::channel();
        let (store, log, doorbell, turn) = (
            self.store.clone(),
            self.log.clone(),
            self.doorbell.clone(),
            self.turn.clone(),
        );
        let polls = self.polls.clone();
        let task = runtime.spawn(async move {
            let _turn = turn.lock().await;
            let mut run = pin!(run(&*store, &log, doorbell, stopped));
            poll_fn(|cx| {
                polls.fetch_add(1, Relaxed);
                run.as_mut().poll(cx)
            })
            .await;
        });
        *running = Some(Task { stop, task });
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
            let polls = self.polls.load(Relaxed);
            let signalled = tokio::time::timeout(self.patience, signalled).await;
            let silent = signalled.is_err() && self.polls.load(Relaxed) == polls;
            silences = if silent { silences + 1 } else { 0 };
        }
        tracing::error!("{STALLED}");
        None
    }
}

async fn run(
    store: &dyn Store,
    log: &Arc<Log>,
    doorbell: Doorbell,
    stopped: oneshot::Receiver<()>,
) {
    let bell = log.clone();
    let mut upkeep = store.run(Arc::new(move |ring| {
        if matches!(ring, Ring::Released { .. } | Ring::Missed) {
            doorbell(ring.clone());
        }
        bell.ring(ring);
    }));
    let work = async {
        tokio::select! {
            biased;
            _ = stopped => {}
            never = log.follow() => match never {},
            never = log.acknowledge() => match never {},
            never = log.append() => match never {},
            never = log.restamp() => match never {},
        }
        log.leave().await;
    };
    tokio::select! {
        biased;
        never = &mut upkeep => match never {},
        () = work => {}
    }
}
