//! A query that is slow, hangs or fails harms nobody but those who need it, and not for long.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, sleep, timeout},
};

use super::{
    client::{Client, Failure, Id, Origin, Protocol},
    database::{Database, Kind, Model, scripted},
    fleet::Fleet,
    for_each_protocol,
    load::{burst, failures, steady},
    ms, secs, simulate,
};
use crate::{Cache, Policy, settings::Settings};

const POLICY: Policy = Policy::mutex(secs(3600));
const FOREVER: Duration = secs(1_000_000);

fn taking(time: Duration) -> Origin {
    scripted(move |_, _| (time, Ok(())))
}

#[test]
fn a_hot_row_is_well_soon_after_a_slow_query() {
    for_each_protocol(|protocol| {
        simulate(async {
            let began = Instant::now();
            let origin = scripted(move |_, _| match began.elapsed() < ms(300) {
                true => (ms(1500), Ok(())),
                false => (ms(50), Ok(())),
            });
            let client = Client::new(protocol, &Cache::memory(), POLICY, "rows", origin);
            let replies = steady(200, secs(8), |_| client.ask_within(vec![7], secs(1))).await;
            let last = replies.iter().rfind(|reply| reply.answer.is_err());
            assert!(
                last.is_none_or(|it| it.sent + it.took <= secs(3)),
                "{last:?}"
            );
        });
    });
}

#[test]
fn a_route_that_hangs_leaves_room_for_the_others() {
    for_each_protocol(|protocol| {
        simulate(async {
            let cache = Cache::builder().max_origin_calls(64).build().unwrap();
            let hung = Client::new(protocol, &cache, POLICY, "reports", taking(FOREVER));
            let healthy = Client::new(protocol, &cache, POLICY, "shops", taking(ms(20)));
            tokio::spawn(steady(20, secs(80), move |id| hung.ask(vec![id])));
            sleep(secs(8)).await;
            // Long enough for two rounds of hung calls to outlive `fill_timeout`.
            let replies = steady(10, secs(65), |id| healthy.ask_within(vec![id], secs(2))).await;
            assert_eq!(failures(&replies), 0);
        });
    });
}

#[test]
fn a_key_that_hangs_leaves_room_for_its_own_route_and_the_others() {
    const HUNG: Id = Id::MAX;
    for_each_protocol(|protocol| {
        simulate(async {
            let builder = Cache::builder().max_origin_calls(20).fill_timeout(ms(100));
            let cache = builder.build().unwrap();
            let origin = scripted(|_, id| (if id == HUNG { FOREVER } else { ms(20) }, Ok(())));
            let routes = ["reports", "shops"]
                .map(|route| Client::new(protocol, &cache, POLICY, route, origin.clone()));
            let hung = routes[0].clone();
            tokio::spawn(steady(50, secs(20), move |_| hung.ask(vec![HUNG])));
            let ask = |id| routes[id as usize % 2].ask_within(vec![id], secs(2));
            assert_eq!(failures(&steady(20, secs(20), ask).await), 0);
        });
    });
}

#[test]
fn nobody_is_shed_while_a_good_fill_follows_two_refusals() {
    for_each_protocol(|protocol| {
        simulate(async {
            let origin = scripted(|call, _| match call {
                0 | 1 => (ms(100), Err(Failure::Refused)),
                _ => (ms(1500), Ok(())),
            });
            let client = Client::new(protocol, &Cache::memory(), POLICY, "rows", origin);
            let replies = burst(50, |_| client.ask(vec![7])).await;
            let failed = Vec::from_iter(replies.iter().filter_map(|it| it.answer.err()));
            assert_eq!(failed, [Failure::Refused; 2]);
        });
    });
}

#[test]
fn a_query_that_outlasts_every_caller_is_stored_all_the_same() {
    for protocol in [
        Protocol::Http,
        Protocol::Grpc,
        Protocol::Keyed,
        Protocol::Loader,
    ] {
        simulate(async {
            let client = Client::new(protocol, &Cache::memory(), POLICY, "rows", taking(secs(3)));
            let replies = steady(10, secs(6), |id| client.ask_within(vec![id % 5], secs(1))).await;
            assert_eq!(failures(&replies[35..]), 0);
        });
    }
}

#[test]
fn a_best_latency_that_was_seen_under_load_is_measured_again() {
    simulate(async {
        let (database, origin) = Database::start(Model {
            kind: Kind::Contended,
            width: 10,
            per_row: ms(20),
        });
        let client = Client::new(Protocol::Keyed, &Cache::memory(), POLICY, "rows", origin);
        let first = client.clone();
        tokio::spawn(burst(512, move |id| first.ask(vec![1_000_000 + id])));
        tokio::spawn(steady(700, secs(20), move |id| client.ask(vec![id])));
        sleep(secs(15)).await;
        database.lock().take_backlog();
        sleep(secs(1)).await;
        let backlog = database.lock().take_backlog();
        assert!(backlog < 100, "{backlog} queries at once");
    });
}

#[test]
fn a_hot_key_keeps_its_place_in_the_queue_while_its_callers_come_and_go() {
    for protocol in [Protocol::Http, Protocol::Values] {
        simulate(async {
            let cache = Cache::builder().max_origin_calls(1).queue_wait(secs(20));
            let origin = scripted(|call, _| (if call == 0 { secs(5) } else { ms(100) }, Ok(())));
            let client = Client::new(protocol, &cache.build().unwrap(), POLICY, "rows", origin);
            let cold = client.clone();
            tokio::spawn(steady(50, secs(9), move |id| cold.ask(vec![100 + id])));
            sleep(secs(1)).await;
            let replies = steady(200, secs(6), |_| client.ask_within(vec![7], secs(1))).await;
            let served = replies.iter().find(|it| it.answer.is_ok()).unwrap();
            assert!(served.sent + served.took < ms(4200), "{served:?}");
        });
    }
}

#[test]
fn requests_that_queue_and_are_no_longer_polled_hold_up_nobody() {
    for_each_protocol(|protocol| {
        simulate(async {
            let cache = Cache::builder().max_origin_calls(2).build().unwrap();
            let client = Client::new(protocol, &cache, POLICY, "rows", taking(ms(100)));
            let mut parked = [1, 2, 3, 4].map(|id| client.ask(vec![id]));
            let began = timeout(ms(50), join_all(&mut parked)).await;
            assert!(began.is_err());
            let (first, last) = parked.split_at_mut(2);
            assert_eq!(join_all(first).await, [Ok(()); 2]);
            assert_eq!(client.ask(vec![5]).await, Ok(()));
            assert_eq!(client.ask(vec![3]).await, Ok(()));
            sleep(secs(5)).await;
            assert_eq!(join_all(last).await, [Ok(()); 2]);
        });
    });
}

#[test]
fn stale_after_holds_for_a_request_that_queues() {
    for_each_protocol(|protocol| {
        simulate(async {
            let cache = Cache::builder().max_origin_calls(1).build().unwrap();
            let policy = Policy::mutex(secs(1)).stale_if_error(secs(60));
            let origin = scripted(|_, id| (if id == 7 { ms(10) } else { FOREVER }, Ok(())));
            let client = Client::new(protocol, &cache, policy.stale_after(ms(50)), "rows", origin);
            client.ask(vec![7]).await.unwrap();
            tokio::spawn(client.ask(vec![8]));
            sleep(secs(2)).await;
            assert_eq!(client.ask_within(vec![7], ms(60)).await, Ok(()));
        });
    });
}

#[test]
fn a_request_waits_on_for_a_permit_if_its_stale_value_ends_before_stale_after() {
    for_each_protocol(|protocol| {
        simulate(async {
            let cache = Cache::builder().max_origin_calls(1).build().unwrap();
            let policy = Policy::mutex(secs(1)).jitter(0.0);
            let policy = policy.stale_if_error(ms(100)).stale_after(ms(200));
            let origin = scripted(|_, id| (if id == 7 { ms(1) } else { ms(300) }, Ok(())));
            let client = Client::new(protocol, &cache, policy, "rows", origin);
            client.ask(vec![7]).await.unwrap();
            sleep(secs(1)).await;
            tokio::spawn(client.ask(vec![8]));
            sleep(ms(10)).await;
            assert_eq!(client.ask(vec![7]).await, Ok(()));
        });
    });
}

#[test]
fn a_request_that_queues_is_not_shed_once_another_process_has_filled_its_key() {
    for protocol in [Protocol::Http, Protocol::Values] {
        simulate(async {
            let settings = Settings {
                max_origin_calls: 1,
                ..Settings::default()
            };
            let origin = scripted(|_, id| (if id == 7 { ms(10) } else { FOREVER }, Ok(())));
            let client = |cache| Client::new(protocol, cache, POLICY, "rows", origin.clone());
            let fleet = Fleet::with(2, settings);
            let [busy, idle] = [0, 1].map(|at| client(&fleet.caches[at]));
            tokio::spawn(busy.ask(vec![8]));
            sleep(ms(10)).await;
            let queued = tokio::spawn(busy.ask(vec![7]));
            sleep(ms(10)).await;
            idle.ask(vec![7]).await.unwrap();
            assert_eq!(queued.await.unwrap(), Ok(()));
        });
    }
}

/// One cache that is alone, and one that takes leases.
fn caches() -> [Cache; 2] {
    [Cache::memory(), Fleet::new(1, true).caches.remove(0)]
}

/// Has a second runtime begin a query for a row and then go idle, with its tasks still in it.
/// Callers on the main runtime must get the row all the same.
///
/// Each runtime would pause a clock of its own, so this takes real time.
fn outlasts_an_idle_runtime(cache: Cache, protocol: Protocol, refreshes: bool) {
    let runtime = || -> Runtime { Builder::new_current_thread().enable_time().build().unwrap() };
    let (main, second) = (runtime(), runtime());
    let policy = Policy::logical_expire(ms(20))
        .stale_for(ms(300))
        .fill_timeout(ms(200));
    let quick = Client::new(protocol, &cache, policy, "rows", taking(ms(1)));
    let began = Arc::new(tokio::sync::Notify::new());
    let notifier = began.clone();
    let hangs = scripted(move |_, _| {
        notifier.notify_one();
        (FOREVER, Ok(()))
    });
    let stuck = Client::new(protocol, &cache, policy, "rows", hangs);

    main.block_on(async {
        quick
            .ask(vec![if refreshes { 7 } else { 8 }])
            .await
            .unwrap();
        sleep(ms(30)).await;
    });
    second.block_on(async {
        tokio::spawn(stuck.ask(vec![7]));
        tokio::spawn(stuck.ask(vec![7]));
        began.notified().await;
        tokio::task::yield_now().await;
    });
    main.block_on(async {
        // So that no stale row can stand in.
        sleep(ms(350)).await;
        let ask = |_| quick.ask_within(vec![7], secs(10));
        let first = burst(5, ask).await;
        let hung = first.iter().find(|it| it.answer == Err(Failure::TimedOut));
        assert!(hung.is_none(), "{hung:?}");
        assert_eq!(failures(&burst(5, ask).await), 0);
    });
}

#[test]
fn a_fill_on_a_runtime_that_goes_idle_hangs_nobody() {
    for_each_protocol(|protocol| {
        for cache in caches() {
            outlasts_an_idle_runtime(cache, protocol, false);
        }
    });
}

#[test]
fn a_refresh_on_a_runtime_that_goes_idle_hangs_nobody() {
    for_each_protocol(|protocol| {
        for cache in caches() {
            outlasts_an_idle_runtime(cache, protocol, true);
        }
    });
}

#[test]
fn processes_that_keep_invalidating_what_they_read_starve_nobody() {
    const FILL: Duration = ms(200);
    for (size, rate) in [(2, 100), (2, 1000), (4, 100), (4, 1000)] {
        simulate(async {
            let caches = Fleet::new(size, true).caches;
            let client = |it| Client::new(Protocol::Http, it, POLICY, "page", taking(FILL));
            let clients = Vec::from_iter(caches.iter().map(client));
            tokio::spawn(steady(rate, secs(6), move |number| {
                let cache = caches[number as usize % size].clone();
                Box::pin(async move {
                    cache
                        .invalidate_path("/page/7")
                        .await
                        .or(Err(Failure::Shed))
                })
            }));
            let read = |number| clients[number as usize % size].ask(vec![7]);
            let replies = steady(100, secs(5), read).await;
            let slowest = replies.iter().map(|it| it.took).max().unwrap();
            assert_eq!(failures(&replies), 0);
            assert!(slowest <= 3 * FILL, "{size} at {rate}: {slowest:?}");
        });
    }
}
