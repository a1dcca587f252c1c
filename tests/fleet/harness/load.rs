//! Readers and writers on a fleet, with the check that invalidation is final.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use tokio::{task::JoinSet, time::sleep};
use tower_cache_aside::Cache;

use super::{MUTEX, ends, eventually, ms};

const ROWS: usize = 16;
const READERS_PER_CACHE: usize = 3;

/// Runs until it is stopped or dropped. A request that fails or hangs fails the test.
pub struct Load {
    history: Arc<History>,
    tasks: JoinSet<()>,
}

#[derive(Default)]
struct History {
    rows: [Row; ROWS],
    reads: AtomicU64,
    stale_reads: AtomicU64,
    invalidations: AtomicU64,
    stopped: AtomicBool,
}

#[derive(Default)]
struct Row {
    version: AtomicU64,
    /// The newest version whose invalidation has returned `Ok`.
    floor: AtomicU64,
}

impl Load {
    pub async fn start(caches: &[Cache]) -> Self {
        let (history, mut tasks) = (Arc::<History>::default(), JoinSet::new());
        for cache in caches {
            tasks.spawn(write(cache.clone(), history.clone()));
            for _ in 0..READERS_PER_CACHE {
                tasks.spawn(read(cache.clone(), history.clone()));
            }
        }
        let load = Self { history, tasks };
        load.goes_on().await;
        load
    }

    /// Waits for many more reads and confirmed invalidations.
    pub async fn goes_on(&self) {
        let history = &self.history;
        let reads = history.reads.load(SeqCst) + 300;
        let invalidations = history.invalidations.load(SeqCst) + 30;
        eventually("reads and invalidations go on", async || {
            history.reads.load(SeqCst) >= reads
                && history.invalidations.load(SeqCst) >= invalidations
        })
        .await;
    }

    /// Gives the reads that got a value older than an invalidation confirmed before they began.
    pub async fn stop(self) -> u64 {
        self.history.stopped.store(true, SeqCst);
        ends(self.tasks.join_all()).await;
        self.history.stale_reads.load(SeqCst)
    }
}

async fn read(cache: Cache, history: Arc<History>) {
    while !history.stopped.load(SeqCst) {
        let id = fastrand::usize(..ROWS);
        let floor = history.rows[id].floor.load(SeqCst);
        let database = history.clone();
        let load = async move || {
            let version = database.rows[id].version.load(SeqCst);
            // A write can commit while the old version is on its way.
            sleep(ms(fastrand::u64(..8))).await;
            Ok::<_, Infallible>((id, version))
        };
        let answer = ends(cache.get_or_load(format!("row:{id}"), MUTEX, load)).await;
        let (answered, version) = answer.expect("no request fails");
        assert_eq!(answered, id);
        history.reads.fetch_add(1, SeqCst);
        let stale = u64::from(version < floor);
        history.stale_reads.fetch_add(stale, SeqCst);
        sleep(ms(2)).await;
    }
}

async fn write(cache: Cache, history: Arc<History>) {
    while !history.stopped.load(SeqCst) {
        let id = fastrand::usize(..ROWS);
        let version = history.rows[id].version.fetch_add(1, SeqCst) + 1;
        let invalidation = ends(cache.invalidate_key(format!("row:{id}"))).await;
        if invalidation.is_ok() {
            history.rows[id].floor.fetch_max(version, SeqCst);
            history.invalidations.fetch_add(1, SeqCst);
        }
        sleep(ms(10)).await;
    }
}
