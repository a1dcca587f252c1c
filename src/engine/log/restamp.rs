//! Renews the stamps of entries in the store, so that trimming the log does not end those in use.
//!
//! The log forgets its oldest records, and an entry stamped before them is invalid. Each check that
//! an entry passes moves its stamp forward, but only in this process. So once the store's copy is
//! halfway to being forgotten, it is given the new stamp too.

use std::{
    collections::BTreeMap, convert::Infallible, mem, sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{
    engine::{Entry, entry::format},
    error::StoreError,
    store::{KeyHash, Name, Read, Stamp, Store},
};

/// The most entries that wait for a new stamp. One that finds no room is added at a later check.
const MAX_WAITING: usize = 10_000;
/// How many are restamped at once. Each is read whole, since its checksum covers the stamp.
const AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Restamps {
    waiting: Mutex<BTreeMap<KeyHash, (Name, Stamp)>>,
    wanted: Notify,
}

impl Restamps {
    /// Queues an entry that has just passed a check.
    #[cold]
    pub fn add(&self, entry: &Entry) {
        let (mut waiting, stamp) = (self.waiting.lock(), entry.stamp());
        if waiting.len() < MAX_WAITING {
            waiting.insert(entry.key, (entry.name(), stamp));
            entry.published.store(stamp.position, Relaxed);
            self.wanted.notify_one();
        }
    }

    /// Restamps the queued entries. After a failure, queues that entry again and waits for `pause`.
    pub async fn run(&self, store: &dyn Store, pause: Duration) -> Infallible {
        loop {
            self.wanted.notified().await;
            let line = Vec::from_iter(mem::take(&mut *self.waiting.lock()));
            for batch in line.chunks(AT_ONCE) {
                let attempts = batch.iter().map(async |&(key, wanted)| {
                    let failed = restamp(store, key, wanted).await.is_err();
                    if failed {
                        self.waiting.lock().entry(key).or_insert(wanted);
                        self.wanted.notify_one();
                    }
                    failed
                });
                if join_all(attempts).await.contains(&true) {
                    sleep(pause).await;
                }
                // Yields to the syncs in this task, since calls to a store in memory never do.
                tokio::task::consume_budget().await;
            }
        }
    }
}

async fn restamp(
    store: &dyn Store,
    key: KeyHash,
    (name, stamp): (Name, Stamp),
) -> Result<(), StoreError> {
    if let Read::Entry { bytes, .. } = store.read(key, None, None).await?
        && let Some(patch) = format::restamp(key, &bytes, name, stamp)
    {
        store.patch(key, patch).await?;
    }
    Ok(())
}
