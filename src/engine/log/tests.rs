use std::time::Duration;

use tokio::{sync::Notify, time::Instant};

use crate::{
    Cache, engine::Engine, observe::Meter, settings::Settings, store::memory::MemoryStore,
};

/// Two processes that share a store.
fn pair() -> [Cache; 2] {
    let settings = Settings::default();
    let store = std::sync::Arc::new(MemoryStore::new(&settings, 1 << 20));
    [1, 2].map(|seed| {
        Cache::of(Engine::new(
            settings.clone(),
            store.clone(),
            Meter::new("test"),
            seed,
        ))
    })
}

#[tokio::test(start_paused = true)]
async fn a_wait_goes_on_for_as_long_as_the_background_task_is_run() {
    let [cache, _] = pair();
    let log = &cache.engine.log;
    log.arrive().await;
    let (late, signal) = (Instant::now() + Duration::from_secs(60), Notify::new());
    let outcome = || (Instant::now() >= late).then_some(());
    assert_eq!(log.task.until(&signal, outcome).await, Some(()));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_ends_a_fill_of_a_process_that_does_not_follow_the_log() {
    use crate::engine::{Entry, Kind, Lifetime, entry::Head, key_tag};

    let [cache, _] = pair();
    let (mirror, tag) = (&cache.engine.mirror, key_tag("k"));
    let began = mirror.now();
    let head = Head {
        id: 1,
        kind: Kind::Value,
        stamp: began.stamp,
        life: Lifetime::fixed(Duration::from_secs(60)),
        cost: Duration::ZERO,
        variant: None,
        tags: [tag].into(),
    };
    let key = crate::store::KeyHash([0; 24]);
    let entry = Entry::new(head, key, None, began.time, began.serial);
    assert!(mirror.is_valid(&entry));
    cache.invalidate_key("k").await.unwrap();
    assert!(!mirror.is_valid(&entry));
}

#[cfg(feature = "serde")]
mod with_values {
    use std::{
        convert::Infallible,
        sync::{
            Arc,
            atomic::{AtomicUsize, Ordering::Relaxed},
        },
    };

    use futures_util::{future::join_all, stream};
    use tokio::{runtime::Builder, time::sleep};

    use super::*;
    use crate::Policy;

    const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

    /// The key's value, which is `row` if this call loads it.
    async fn get(cache: &Cache, row: u64, takes: Duration) -> u64 {
        let load = async move || {
            sleep(takes).await;
            Ok::<_, Infallible>(row)
        };
        let policy = Policy::mutex(2 * MONTH);
        cache.get_or_load("k", policy, load).await.unwrap()
    }

    #[test]
    fn a_cache_in_memory_never_wakes_its_runtime() {
        let builder = Cache::builder();
        let quiet = builder.clone().quiet_after(Duration::from_secs(1));
        for builder in [builder.clone(), builder.local_capacity(0), quiet] {
            let wakes = Arc::new(AtomicUsize::new(0));
            let counted = wakes.clone();
            let mut runtime = Builder::new_current_thread();
            runtime.enable_time().start_paused(true);
            runtime.on_thread_unpark(move || _ = counted.fetch_add(1, Relaxed));
            runtime.build().unwrap().block_on(async {
                let cache = builder.build().unwrap();
                let guard = cache.guard("rows", 100, 0.01).unwrap();
                let ids = stream::iter([Ok::<_, Infallible>(1)]);
                guard.rebuild(ids).await.unwrap();
                cache.invalidate_key("k").await.unwrap();
                assert_eq!(get(&cache, 1, Duration::ZERO).await, 1);

                wakes.store(0, Relaxed);
                sleep(MONTH).await;
                // A long sleep wakes by itself, once for each level of tokio's timer wheel.
                assert!(wakes.load(Relaxed) < 20, "{wakes:?} wake-ups");

                assert_eq!(get(&cache, 2, Duration::ZERO).await, 1);
                assert!(!guard.admits(2));
                guard.add(2).await.unwrap();
                assert!(guard.admits(2));
                cache.invalidate_key("k").await.unwrap();
                assert_eq!(get(&cache, 3, Duration::ZERO).await, 3);
            });
        }
    }

    #[tokio::test(start_paused = true)]
    async fn processes_that_read_a_key_and_keep_invalidating_it_starve_no_reader() {
        const FILL: Duration = Duration::from_millis(200);
        for pause in [1, 10].map(Duration::from_millis) {
            let caches = pair();
            let write = async {
                for cache in caches.iter().cycle() {
                    // Not awaited, as behind a layer: the read that follows finds it pending.
                    cache.engine.log.begin(&[crate::engine::key_tag("k")]);
                    sleep(pause).await;
                }
            };
            let read = async |number: u32| {
                sleep(number * Duration::from_millis(10)).await;
                let (cache, came) = (&caches[number as usize % 2], Instant::now());
                cache.engine.log.begin(&[crate::engine::key_tag("k")]);
                get(cache, number.into(), FILL).await;
                came.elapsed()
            };
            let waits = tokio::select! {
                () = write => unreachable!(),
                waits = join_all((0..400).map(read)) => waits,
            };
            let longest = waits.into_iter().max().unwrap();
            assert!(longest <= 3 * FILL + 3 * pause, "a read took {longest:?}");
        }
    }
}
