//! The requests that wait for each key in this process.

use std::{
    collections::{VecDeque, hash_map},
    mem,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::{
    cap::Crowd,
    runner::Runner,
    waiter::{Seeker, Turn, Waiter},
};
use crate::{
    engine::{
        entry::Entry,
        hit::Source,
        random::{Map, hasher},
        tiers::Tiers,
    },
    store::{Doorbell, KeyHash, Ring},
};

const SHARDS: usize = 16;

/// A queue is in this table for as long as its flight runs.
pub(crate) struct Queues([Mutex<Map<KeyHash, Arc<Queue>>>; SHARDS]);

/// What a key's waiters share with its flight.
#[derive(Default)]
pub(super) struct Queue {
    pub runner: Arc<Runner>,
    waiters: Mutex<VecDeque<Waiter>>,
    progress: Mutex<Progress>,
    progressed: Notify,
    /// Apart from `progressed`, since every waiter listens for failures, and a herd should not be
    /// woken at each step.
    failed: Notify,
    /// The waiters that have a caller, which a background refresh has not.
    pub callers: Arc<Crowd>,
    /// Notified when a new waiter may change how the flight gets a permit: it or the waiter before
    /// it is a refresh or a nested fill.
    pub joined: Notify,
    /// The lease may have ended.
    pub released: Notify,
    /// The lease's holder said that the origin failed.
    pub failed_elsewhere: AtomicBool,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The last entry that the flight saw. Without a local tier, this is how a newcomer gets the
    /// stale value during its refresh.
    pub known: Option<(Arc<Entry>, Source)>,
    /// The fills that have failed since the flight began.
    failures: u64,
    /// Whether the last fill failed.
    pub failing: bool,
    /// Whether a newcomer would have to wait for a fill, here or in another process.
    pub busy: bool,
}

pub(super) struct Joined {
    pub queue: Arc<Queue>,
    pub turn: oneshot::Receiver<Turn>,
    /// Whether the queue is new, and needs a flight.
    pub is_first: bool,
}

impl Queues {
    pub fn new(seed: u64) -> Self {
        Self(std::array::from_fn(|_| {
            Mutex::new(Map::with_hasher(hasher(seed)))
        }))
    }

    fn shard(&self, key: KeyHash) -> MutexGuard<'_, Map<KeyHash, Arc<Queue>>> {
        self.0[usize::from(key.0[0]) % SHARDS].lock()
    }

    pub(super) fn has(&self, key: KeyHash) -> bool {
        self.shard(key).contains_key(&key)
    }

    /// Wakes the flights whose lease may have ended.
    pub fn doorbell(self: Arc<Self>) -> Doorbell {
        Arc::new(move |ring| match ring {
            Ring::Released { key, failed } => {
                if let Some(queue) = self.shard(key).get(&key) {
                    queue.failed_elsewhere.store(failed, Relaxed);
                    queue.released.notify_waiters();
                }
            }
            Ring::Missed => self.0.iter().for_each(|shard| {
                shard
                    .lock()
                    .values()
                    .for_each(|it| it.released.notify_waiters());
            }),
            Ring::Appended(_) | Ring::Reached(_) => {}
        })
    }

    /// Queues a request, unless the key's flight has an entry for it already. `seen` is the entry
    /// that the request has in hand, if any.
    pub(super) fn join(
        &self,
        tiers: &Tiers,
        seeker: &Seeker,
        seen: Option<&Arc<Entry>>,
    ) -> Result<Joined, Turn> {
        let mut shard = self.shard(seeker.lookup.hash);
        let slot = shard.entry(seeker.lookup.hash);
        let is_first = matches!(slot, hash_map::Entry::Vacant(_));
        let queue = slot.or_default().clone();
        match &mut queue.progress.lock().known {
            Some((entry, source)) => seeker.offer(tiers, entry, *source).map_or(Ok(()), Err)?,
            unknown => *unknown = seen.map(|entry| (entry.clone(), Source::Shared)),
        }
        let mut waiters = queue.waiters.lock();
        if waiters.len() == waiters.capacity() {
            // Drops callers who hung up before reallocating, so that they cannot grow the queue.
            waiters.retain(|waiter| !waiter.turn.is_closed());
            let len = waiters.len();
            waiters.reserve(len);
        }
        let is_plain = |it: &Seeker| it.context.is_none() && !it.lookup.role.refreshes();
        if !(is_plain(seeker) && waiters.back().is_none_or(|last| is_plain(&last.seeker))) {
            queue.joined.notify_waiters();
        }
        let ((sender, turn), seeker) = (oneshot::channel(), seeker.clone());
        waiters.push_back(Waiter {
            seeker,
            turn: sender,
        });
        drop(waiters);
        Ok(Joined {
            queue,
            turn,
            is_first,
        })
    }

    /// The request that has waited longest. If there is none, the queue is closed.
    pub(super) fn first_or_close(&self, key: KeyHash, queue: &Queue) -> Option<Seeker> {
        let mut shard = self.shard(key);
        let mut waiters = queue.waiters.lock();
        while let Some(waiter) = waiters.front() {
            if !waiter.turn.is_closed() {
                return Some(waiter.seeker.clone());
            }
            waiters.pop_front();
        }
        shard.remove(&key);
        None
    }

    /// Closes a queue whose flight was dropped with its runtime.
    pub(super) fn abandon(&self, key: KeyHash, queue: &Queue) {
        self.shard(key).remove(&key);
        queue.dismiss(|_| Some(Turn::Alone));
    }
}

impl Queue {
    /// Makes `entry` the known one, and gives the number of waiters that took it.
    pub fn offer(&self, tiers: &Tiers, entry: &Arc<Entry>, source: Source) -> usize {
        self.advance(|it| it.known = Some((entry.clone(), source)));
        self.dismiss(|it| it.offer(tiers, entry, source))
    }

    /// Ends the wait of each request that `decide` has a turn for, and gives their number.
    pub fn dismiss(&self, mut decide: impl FnMut(&Seeker) -> Option<Turn>) -> usize {
        // The waiters are taken out of the lock, so that a long queue does not block new requests.
        let (mut staying, mut dismissed) = (VecDeque::new(), 0);
        let waiters = mem::take(&mut *self.waiters.lock());
        for waiter in waiters {
            match decide(&waiter.seeker) {
                Some(turn) => {
                    drop(waiter.turn.send(turn));
                    dismissed += 1;
                }
                None => staying.push_back(waiter),
            }
        }
        if !staying.is_empty() {
            let mut waiters = self.waiters.lock();
            staying.append(&mut waiters);
            *waiters = staying;
        }
        dismissed
    }

    /// Calls `visit` for each waiter that could fill the key.
    pub fn candidates(&self, mut visit: impl FnMut(&Seeker)) {
        let waiters = self.waiters.lock();
        waiters
            .iter()
            .filter(|it| it.can_fill())
            .for_each(|it| visit(&it.seeker));
    }

    /// Takes out the first request that can fill the key and `suits`.
    pub fn elect(&self, suits: impl Fn(&Seeker) -> bool) -> Option<Waiter> {
        let mut waiters = self.waiters.lock();
        let at = waiters
            .iter()
            .position(|it| it.can_fill() && suits(&it.seeker))?;
        waiters.remove(at)
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    pub fn known(&self) -> Option<Arc<Entry>> {
        Some(self.progress().known.as_ref()?.0.clone())
    }

    pub fn advance(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress());
        self.progressed.notify_waiters();
    }

    /// Counts one more failed fill, if the last one failed.
    pub fn count_failure(&self) {
        let mut progress = self.progress();
        if progress.failing {
            progress.failures += 1;
            drop(progress);
            self.failed.notify_waiters();
        }
    }

    /// Waits until `more` further fills have failed.
    pub async fn until_failures(&self, more: u64) {
        let total = self.progress().failures + more;
        self.watch(&self.failed, |it| (it.failures >= total).then_some(()))
            .await;
    }

    /// Waits until `check` finds something in the flight's progress.
    pub async fn until<T>(&self, check: impl Fn(&Progress) -> Option<T>) -> T {
        self.watch(&self.progressed, check).await
    }

    async fn watch<T>(&self, signal: &Notify, check: impl Fn(&Progress) -> Option<T>) -> T {
        loop {
            let signalled = pin!(signal.notified());
            if let Some(found) = check(&self.progress()) {
                return found;
            }
            signalled.await;
        }
    }
}
