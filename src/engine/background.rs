//! The one task that a cache keeps running: the doorbell, the syncs and the appends.

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    task::JoinHandle,
};

use super::{flights::Flights, log::Log};
use crate::store::{Ring, Store};

pub(super) struct Background {
    store: Arc<dyn Store>,
    log: Arc<Log>,
    flights: Arc<Flights>,
    /// How often a waiter makes sure that the task is still there.
    patience: Duration,
    running: Mutex<Option<Running>>,
    /// Held by the task for its whole life, so that a new one waits for one that is leaving.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Running {
    /// Dropping it, as the last handle to the cache does, stops the task.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Background {
    pub fn new(
        store: Arc<dyn Store>,
        log: Arc<Log>,
        flights: Arc<Flights>,
        patience: Duration,
    ) -> Self {
        Self {
            store,
            log,
            flights,
            patience,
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
        let (store, log, flights, turn) = (
            self.store.clone(),
            self.log.clone(),
            self.flights.clone(),
            self.turn.clone(),
        );
        let task = runtime.spawn(async move {
            let _turn = turn.lock().await;
            run(&*store, &log, flights, stopped).await;
        });
        *running = Some(Running { stop, task });
    }

    pub async fn stop(&self) {
        let running = self.running.lock().take();
        if let Some(Running { stop, task }) = running {
            drop(stop);
            let _ = task.await;
        }
    }

    /// Waits for something that the task brings about, and tells of through `signal`.
    pub async fn until<T>(&self, signal: &Notify, mut outcome: impl FnMut() -> Option<T>) -> T {
        loop {
            let signalled = pin!(signal.notified());
            if let Some(outcome) = outcome() {
                return outcome;
            }
            self.start();
            let _ = tokio::time::timeout(self.patience, signalled).await;
        }
    }
}

async fn run(
    store: &dyn Store,
    log: &Arc<Log>,
    flights: Arc<Flights>,
    stopped: oneshot::Receiver<()>,
) {
    let bell = log.clone();
    let mut upkeep = store.run(Arc::new(move |ring| {
        match ring {
            Ring::Released { key, failed } => flights.ring(key, failed),
            Ring::Missed => flights.ring_all(),
            Ring::Appended | Ring::Reached => {}
        }
        bell.ring(ring);
    }));
    let work = async {
        tokio::select! {
            biased;
            _ = stopped => {}
            never = log.follow() => match never {},
            never = log.append() => match never {},
        }
        log.leave().await;
    };
    tokio::select! {
        biased;
        never = &mut upkeep => match never {},
        () = work => {}
    }
}
