//! Pacing sheds nobody, and slows nobody whom the origin could have served sooner.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    client::{Answer, Client, Id, Origin},
    database::{Database, Kind, Model, scripted},
    for_each_protocol,
    load::{Reply, burst, failures, steady},
    ms, secs, simulate,
};
use crate::{Cache, Policy};

/// Plays `load` with pacing and without, through each protocol, and compares the replies.
fn costs_nothing(origin: fn() -> Origin, load: impl AsyncFn(Client) -> Vec<Reply> + Sync) {
    for_each_protocol(|protocol| {
        let [paced, unpaced] = [true, false].map(|pacing| {
            simulate(async {
                let cache = Cache::builder().pacing(pacing).build().unwrap();
                let policy = Policy::mutex(secs(3600));
                load(Client::new(protocol, &cache, policy, "rows", origin())).await
            })
        });
        let shed = (failures(&paced), failures(&unpaced));
        assert!(shed.0 <= shed.1, "shed with pacing, and without: {shed:?}");
        for (name, figure) in [("mean", mean as fn(&_) -> _), ("longest", longest)] {
            let waits = (figure(&paced[..]), figure(&unpaced[..]));
            let is_level = waits.0 <= waits.1.mul_f64(1.05);
            assert!(is_level, "{name} wait with pacing, and without: {waits:?}");
        }
    });
}

fn mean(replies: &[Reply]) -> Duration {
    replies.iter().map(|it| it.took).sum::<Duration>() / replies.len() as u32
}

fn longest(replies: &[Reply]) -> Duration {
    replies.iter().map(|it| it.took).max().unwrap()
}

fn pool() -> Origin {
    let model = Model {
        kind: Kind::Server,
        width: 10,
        per_row: ms(50),
    };
    Database::start(model).1
}

fn slow_and_wide() -> Origin {
    scripted(|_, _| (secs(3), Ok(())))
}

/// A quiet time, in which the cache sees the origin at its best, and then three bursts of new keys.
async fn bursts(client: Client, size: usize) -> Vec<Reply> {
    steady(5, secs(5), |id| client.ask(vec![id])).await;
    let mut replies = Vec::new();
    for round in 1..=3 {
        replies.extend(burst(size, |id| client.ask(vec![round * 10_000 + id])).await);
    }
    replies
}

async fn new_keys(client: Client) -> Vec<Reply> {
    steady(100, secs(15), |id| client.ask(vec![id])).await
}

#[test]
fn bursts_of_patient_callers_at_a_small_pool() {
    costs_nothing(pool, async |client| bursts(client, 400).await);
}

#[test]
fn bursts_that_pass_the_cap() {
    costs_nothing(pool, async |client| bursts(client, 800).await);
}

#[test]
fn bursts_at_a_slow_origin_with_room_to_spare() {
    costs_nothing(slow_and_wide, async |client| bursts(client, 400).await);
}

#[test]
fn a_steady_load_on_a_slow_origin_with_room_to_spare() {
    costs_nothing(slow_and_wide, new_keys);
}

#[test]
fn a_route_with_fast_and_slow_keys() {
    let origin = || scripted(|_, id| (if id % 4 == 0 { secs(2) } else { ms(10) }, Ok(())));
    costs_nothing(origin, new_keys);
}

#[test]
fn an_origin_that_becomes_slow_and_keeps_its_room() {
    let origin = || {
        let began = Instant::now();
        scripted(move |_, _| match began.elapsed() < secs(5) {
            true => (ms(50), Ok(())),
            false => (ms(500), Ok(())),
        })
    };
    costs_nothing(origin, new_keys);
}

/// Between a half and one and a half times `mean`.
fn scattered(mean: Duration, id: Id) -> (Duration, Answer) {
    let share = 0.5 + fastrand::Rng::with_seed(id.into()).f64();
    (mean.mul_f64(share), Ok(()))
}

#[test]
fn a_slow_origin_whose_latency_is_scattered() {
    costs_nothing(|| scripted(|_, id| scattered(secs(1), id)), new_keys);
}

#[test]
fn an_origin_whose_latency_is_scattered_and_becomes_slow() {
    let origin = || scripted(|_, id| scattered(ms(if id < 500 { 50 } else { 1000 }), id));
    costs_nothing(origin, new_keys);
}

#[test]
fn a_burst_of_slow_keys_some_time_after_the_route_was_paced() {
    let origin = || -> Origin {
        let (pool, slow) = (pool(), slow_and_wide());
        Arc::new(move |ids| {
            if ids[0] < 90_000 {
                pool(ids)
            } else {
                slow(ids)
            }
        })
    };
    costs_nothing(origin, async |client| {
        bursts(client.clone(), 400).await;
        sleep(secs(2)).await;
        burst(400, |id| client.ask(vec![90_000 + id])).await
    });
}
