//! A process whose runtime lags by far more than any deadline, beside a Redis that is well.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    task::{JoinSet, yield_now},
    time::sleep,
};
use tower_cache_aside::Cache;

use crate::harness::*;

/// Tasks that block this runtime's workers between awaits, until they are dropped.
fn hog(tasks: usize, block: Duration) -> JoinSet<()> {
    let hog = move || async move {
        loop {
            thread::sleep(block);
            yield_now().await;
        }
    };
    (0..tasks).map(|_| hog()).collect()
}

/// Pairs of sockets that pass a byte back and forth, so that half of them are ready at any time.
/// Each byte blocks a worker for `block`.
fn chatter(pairs: usize, block: Duration) -> JoinSet<()> {
    let echo = move |mut socket: UnixStream| async move {
        while socket.write_u8(0).await.is_ok() && socket.read_u8().await.is_ok() {
            thread::sleep(block);
        }
    };
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let pair = |_| <[_; 2]>::from(UnixStream::pair().unwrap());
    (0..pairs).flat_map(pair).map(echo).collect()
}

fn assert_redis_is_not_blamed(cache: &Cache, logs: &Logs) {
    let stats = cache.stats();
    assert_eq!((stats.redis_errors, stats.open_breakers), (0, 0));
    assert_eq!(logs.lines_with("WARN"), [""; 0]);
    assert_eq!(logs.lines_with("ERROR"), [""; 0]);
}

#[derive(Default)]
struct Row {
    version: AtomicU64,
    /// The newest version whose invalidation has returned `Ok`.
    floor: AtomicU64,
    reads: AtomicU64,
    stopped: AtomicBool,
}

async fn read(cache: Cache, row: Arc<Row>) {
    while !row.stopped.load(SeqCst) {
        let (floor, database) = (row.floor.load(SeqCst), row.clone());
        let load = async move || Ok::<_, Infallible>(database.version.load(SeqCst));
        let version = cache.get_or_load("k", MUTEX, load).await.unwrap();
        assert!(version >= floor, "read {version} after {floor} was final");
        row.reads.fetch_add(1, SeqCst);
        yield_now().await;
    }
}

async fn write(cache: Cache, row: Arc<Row>) {
    let (began, reads) = (tokio::time::Instant::now(), row.reads.load(SeqCst));
    while began.elapsed() < ms(8000) || row.reads.load(SeqCst) < reads + 12 {
        let version = row.version.fetch_add(1, SeqCst) + 1;
        cache.invalidate_key("k").await.unwrap();
        row.floor.store(version, SeqCst);
        sleep(ms(200)).await;
    }
    row.stopped.store(true, SeqCst);
}

async fn no_read_is_stale(hog: impl FnOnce() -> JoinSet<()>) {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let [busy] = fleet(Cache::builder().redis(redis.url()));
    let (writer, row) = (Process::start(settings(redis.url())), Arc::<Row>::default());
    assert_eq!(get(&busy, "k", 0).await, 0);

    let hogs = hog();
    let readers: JoinSet<_> = (0..4).map(|_| read(busy.clone(), row.clone())).collect();
    writer.run(|cache| write(cache, row)).await;
    drop(hogs);
    ends(readers.join_all()).await;
    assert_redis_is_not_blamed(&busy, &logs);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_stale_beside_tasks_that_block_for_long() {
    no_read_is_stale(|| hog(40, ms(20))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_stale_beside_many_tasks_that_block() {
    no_read_is_stale(|| hog(200, ms(5))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_process_that_starts_overloaded_loads_nothing_that_redis_has() {
    let (logs, cluster) = (Logs::capture(), Cluster::start().await);
    let redis = RedisServer::start().await;
    for node in cluster.nodes() {
        node.run(&["CONFIG", "SET", "cluster-node-timeout", "60000"])
            .await;
    }
    for url in [redis.url(), cluster.url()] {
        let (filler, [busy]) = (cache(&url), fleet(Cache::builder().redis(&url)));
        let keys: Vec<_> = (0..127).map(|_| new_key()).collect();
        join_all(keys.iter().map(|key| get(&filler, key, 1))).await;
        filler.shutdown().await;

        let _hogs = hog(40, ms(20));
        let ask = |key: String| {
            let busy = busy.clone();
            async move { get(&busy, &key, 2).await }
        };
        let requests: JoinSet<_> = keys.into_iter().map(ask).collect();
        assert_eq!(requests.join_all().await, [1; 127]);
        assert_redis_is_not_blamed(&busy, &logs);
    }
}

#[tokio::test]
async fn a_runtime_that_is_blocked_during_its_calls_gets_their_answers() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let [a] = fleet(impatient(redis.url()).local_capacity(0));
    warm([&a], "k").await;
    let block = async {
        for _ in 0..4 {
            yield_now().await;
            thread::sleep(ms(700));
        }
    };
    assert_eq!(tokio::join!(get(&a, "k", 2), block).0, 1);
    assert_redis_is_not_blamed(&a, &logs);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_stale_beside_thousands_of_ready_sockets() {
    no_read_is_stale(|| chatter(2000, Duration::from_micros(200))).await;
}

/// The caller is on a thread of its own here, so its timers fire while the connection's task queues.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_caller_that_runs_sooner_than_the_runtimes_tasks_gets_its_answers() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let [a] = fleet(Cache::builder().redis(redis.url()).local_capacity(0));
    assert!(load_text(&cache(redis.url()), "k", 300_000).await);
    assert_eq!(get(&a, "k", 1).await, 1);

    let _chatter = chatter(2000, Duration::from_micros(200));
    // This one has to dial the connection for downloads.
    assert!(!load_text(&a, "k", 300_000).await);
    assert_eq!(get(&a, "k", 2).await, 1);
    assert_redis_is_not_blamed(&a, &logs);
}
