//! The leases that this process holds, and the task that keeps them alive.
//!
//! A fill cannot renew its own lease, since a handler may block its task for longer than that lasts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{
    engine::{Engine, clock::Time, task},
    store::{self, KeyHash, Token},
};

#[derive(Default)]
pub(in crate::engine) struct Leases {
    table: Mutex<Table>,
    /// Has a receiver for each lease that the store may have, from asking for it to releasing it.
    pub(super) open: watch::Sender<()>,
}

#[derive(Default)]
struct Table {
    held: BTreeMap<Token, Renewal>,
    /// The task that renews them, and when it should wake next.
    task: Option<(JoinHandle<()>, Time)>,
}

impl Drop for Table {
    fn drop(&mut self) {
        self.task.iter().for_each(|(task, _)| task.abort());
    }
}

struct Renewal {
    key: KeyHash,
    due: Time,
    /// The fill's deadline, after which the lease is left to run out.
    until: Time,
}

/// The fleet's right to fill a key. Dropping it releases it.
pub(in crate::engine) struct Lease {
    engine: Arc<Engine>,
    key: KeyHash,
    token: Token,
    is_held: bool,
    _open: watch::Receiver<()>,
}

impl Lease {
    pub fn new(engine: Arc<Engine>, key: KeyHash, token: Token) -> Self {
        Self {
            _open: engine.leases.open.subscribe(),
            engine,
            key,
            token,
            is_held: true,
        }
    }

    pub fn renew_until(&self, until: Time) {
        let (engine, key) = (&self.engine, self.key);
        let due = engine.clock.now() + engine.renewal_period();
        let new = Renewal { key, due, until };
        let mut table = engine.leases.table.lock();
        table.held.entry(self.token).or_insert(new).until = until;
        drop(table);
        engine.keep_renewing();
    }

    /// Keeps the lease for as long as `write` takes, which ends it. An upload may take long.
    pub async fn end_by<T>(lease: Option<Self>, write: impl Future<Output = T>) -> T {
        lease.iter().for_each(|it| it.renew_until(Time::DUSK));
        let written = write.await;
        lease.into_iter().for_each(|mut it| it.is_held = false);
        written
    }

    /// `failed` tells the processes that wait for it that the origin failed.
    pub fn release(mut self, failed: bool) -> impl Future<Output = ()> + Send + use<> {
        self.is_held = false;
        release(self.engine.clone(), self.key, self.token, failed)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.engine.leases.table.lock().held.remove(&self.token);
        if self.is_held {
            task::spawn(release(self.engine.clone(), self.key, self.token, false));
        }
    }
}

fn release(
    engine: Arc<Engine>,
    key: KeyHash,
    token: Token,
    failed: bool,
) -> impl Future<Output = ()> {
    let open = engine.leases.open.subscribe();
    async move {
        // If this fails, the lease runs out instead.
        let _ = engine.store.release(key, token, failed).await;
        // A request here may have met the lease, and should not depend on pub/sub to hear of its end.
        engine.flights.ring(key, false);
        drop(open);
    }
}

impl Engine {
    /// Waits up to a second for this process's leases to end, and releases those that have not.
    pub(in crate::engine) async fn end_leases(&self) {
        let limit = Duration::from_secs(1);
        if timeout(limit, self.leases.open.closed()).await.is_err() {
            let held = std::mem::take(&mut self.leases.table.lock().held);
            let release = |(token, it): (_, Renewal)| self.store.release(it.key, token, false);
            join_all(held.into_iter().map(release)).await;
        }
    }

    pub(in crate::engine) fn renewal_period(&self) -> Duration {
        self.settings.lease / 3
    }

    /// Starts the task that renews leases, unless it is running. One whose runtime has gone idle is
    /// replaced.
    pub(in crate::engine) fn keep_renewing(self: &Arc<Self>) {
        let (mut table, now) = (self.leases.table.lock(), self.clock.now());
        let is_running = |(task, wakes): &(JoinHandle<()>, Time)| {
            !task.is_finished() && now < *wakes + self.renewal_period() / 2
        };
        if table.held.is_empty() || table.task.as_ref().is_some_and(is_running) {
            return;
        }
        let engine = Arc::downgrade(self);
        let renew = async move {
            while let Some(engine) = engine.upgrade()
                && let Some(pause) = engine.renew_leases().await
            {
                drop(engine);
                sleep(pause).await;
            }
        };
        table.task.iter().for_each(|(old, _)| old.abort());
        table.task = task::spawn(renew).zip(Some(now));
    }

    /// Renews the leases that are due, and gives the time until more are; `None` if none is held.
    async fn renew_leases(&self) -> Option<Duration> {
        let (now, period, ttl) = (self.clock.now(), self.renewal_period(), self.settings.lease);
        let mut due = Vec::new();
        let wakes = {
            let mut table = self.leases.table.lock();
            table.held.retain(|_, it| now < it.until);
            // Those that are nearly due go too, so that they share a round trip.
            let soon = now + period / 4;
            for (&token, it) in table.held.iter_mut().filter(|(_, it)| it.due <= soon) {
                it.due = now + period;
                due.push((it.key, store::Lease { token, ttl }));
            }
            let wakes = table.held.values().map(|it| it.due).min();
            table.task = table.task.take().map(|(task, _)| task).zip(wakes);
            wakes?
        };
        join_all(due.iter().map(|&(key, lease)| self.store.renew(key, lease))).await;
        Some(wakes.since(self.clock.now()))
    }
}
