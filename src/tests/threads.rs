//! The log on real threads, where a hit reads its atomics while a sync changes them.
//!
//! The processes share a store in memory, so that a sync takes microseconds and races are many.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, stream};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Cache, Policy, engine::Engine, observe::Meter, settings::Settings, store::memory::MemoryStore,
};

const WINDOW: Duration = Duration::from_millis(10);
const POLICY: Policy = Policy::logical_expire(Duration::from_secs(3600)).stale_if_unverified();

/// Two processes. Their window is so short that trust runs out whenever a thread is preempted.
fn pair() -> [Cache; 2] {
    let settings = Settings {
        window: WINDOW,
        heartbeat: Duration::from_millis(3),
        redis_timeout: Duration::from_millis(10),
        log_capacity: 16,
        ..Settings::default()
    };
    let store = Arc::new(MemoryStore::new(&settings, 1 << 20));
    [1, 2].map(|seed| {
        Cache::of(Engine::new(
            settings.clone(),
            store.clone(),
            Meter::new("test"),
            seed,
        ))
    })
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

async fn get(cache: &Cache, row: &Arc<AtomicU64>) -> u64 {
    let row = row.clone();
    let load = async move || Ok::<_, Infallible>(row.load(SeqCst));
    cache.get_or_load("k", POLICY, load).await.unwrap()
}

/// Calls `write` with 1, 2, 3 and so on, while three threads call `check` with the last number whose
/// write had returned. `reader`'s background task has a thread of its own, which stalls now and then.
fn race(reader: &Cache, write: impl AsyncFn(u64), check: impl AsyncFn(u64) + Sync) {
    let workers = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_time()
        .build();
    let workers = workers.unwrap();
    workers.block_on(reader.engine.log.arrive());
    let (floor, checks, done) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        // A thread that never waits is there at the very moment when a sync restores trust.
        let read = |waits| {
            let _inside = workers.enter();
            while !done.load(SeqCst) {
                let check = check(floor.load(SeqCst));
                match waits {
                    true => workers.block_on(check),
                    false => _ = check.now_or_never(),
                }
                checks.fetch_add(1, SeqCst);
                thread::yield_now();
            }
        };
        let readers = [true, true, false].map(|waits| scope.spawn(move || read(waits)));
        runtime().block_on(async {
            let (began, mut number) = (Instant::now(), 0);
            while (began.elapsed().as_secs() < 2 || number < 50 || checks.load(SeqCst) < 1000)
                && !readers.iter().any(|reader| reader.is_finished())
            {
                number += 1;
                if number % 8 == 1 {
                    workers.spawn(async { thread::sleep(WINDOW * 3 / 2) });
                }
                write(number).await;
                floor.store(number, SeqCst);
            }
        });
        done.store(true, SeqCst);
    });
}

#[test]
fn no_hit_is_older_than_an_invalidation_that_has_returned() {
    let ([reader, writer], row) = (pair(), Arc::new(AtomicU64::new(0)));
    let write = async |version| {
        row.store(version, SeqCst);
        // Another tag first, so that hits are checking the entry anew when its own comes.
        while writer.invalidate_tag(version.to_string()).await.is_err() {}
        let invalidator = if version % 4 == 0 { &reader } else { &writer };
        while invalidator.invalidate_key("k").await.is_err() {}
    };
    race(&reader, write, async |floor| {
        let version = get(&reader, &row).await;
        assert!(version >= floor, "read {version} after {floor} was final");
    });
    assert!(reader.stats().local_hits > 0);
}

#[test]
fn no_id_is_rejected_once_its_addition_has_returned() {
    let [reader, writer] = pair();
    let [reads, writes] = [&reader, &writer].map(|it| it.guard("rows", 100_000, 0.01).unwrap());
    let write = async |id| {
        if id == 1 {
            let rows = || stream::iter([Ok::<_, Infallible>(0)]);
            while writes.rebuild(rows()).await.is_err() {}
        }
        while writes.add(id).await.is_err() {}
    };
    race(&reader, write, async |floor| {
        assert!(reads.admits(floor), "{floor} was rejected");
        reads.admits(format_args!("not {floor}"));
    });
    assert!(reader.stats().guard_rejections > 0);
}

#[test]
fn a_process_whose_background_task_is_not_run_serves_nothing_that_it_had() {
    let ([reader, writer], row) = (pair(), Arc::new(AtomicU64::new(1)));
    let idle = runtime();
    assert_eq!(idle.block_on(get(&reader, &row)), 1);

    runtime().block_on(async {
        for version in [2, 3] {
            row.store(version, SeqCst);
            writer.invalidate_key("k").await.unwrap();
            assert_eq!(get(&reader, &row).await, version);
        }
    });
}
