//! Every option with every other, held to one rule: an answer, once decoded and joined, is what the
//! origin would have given that very request, at a version that the promises allow.
//!
//! Each seed draws options, layers around the cache, an awkward origin, clients and changes. It uses
//! the public API alone, except to put several caches on one store under paused time.
//! `MODEL_SEED=7` runs one seed and prints its story; `MODEL_SEEDS=0..100000` sets which are run.

mod draw;
mod grpc;
mod rows;
mod setup;
mod web;
mod world;

use std::{collections::BTreeMap, env, ops::Range, sync::Arc};

use tokio::runtime;

use self::world::World;

const USUAL_SEEDS: Range<u64> = 0..640;

fn play(seed: u64, tells: bool) -> Arc<World> {
    // Jitter, early refreshes and audits draw from this thread's generator.
    fastrand::seed(seed);
    let mut runtime = runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, tells);
        match seed % 8 {
            0 => rows::run(&world).await,
            1 => grpc::run(&world).await,
            _ => web::run(&world).await,
        }
        world
    })
}

fn seeds() -> Range<u64> {
    let number = |text: &str| text.trim().parse::<u64>().expect("a seed is a number");
    match (env::var("MODEL_SEED"), env::var("MODEL_SEEDS")) {
        (Ok(seed), _) => number(&seed)..number(&seed) + 1,
        (_, Ok(range)) => {
            let (from, to) = range.split_once("..").unwrap_or(("0", &range));
            number(from)..number(to)
        }
        _ => USUAL_SEEDS,
    }
}

#[test]
fn two_batches_do_not_pass_a_key_and_a_permit_back_and_forth() {
    assert!(play(387_176, false).tally.lock().wrong.is_empty());
}

#[test]
fn every_answer_is_the_origins_own_at_a_version_that_is_allowed() {
    let (seeds, mut wrong, mut seen) = (seeds(), Vec::new(), BTreeMap::<_, u64>::new());
    for seed in seeds.clone() {
        let world = play(seed, seeds.end - seeds.start == 1);
        let tally = world.tally.lock();
        if let Some(first) = tally.wrong.first() {
            println!("seed {seed}: {first}");
            wrong.push(seed);
        }
        for kind in &tally.seen {
            *seen.entry(*kind).or_default() += 1;
        }
    }
    println!("seeds {seeds:?}: {seen:?}");
    assert!(wrong.is_empty(), "{} seeds failed: {wrong:?}", wrong.len());

    // A cache that passed everything on would keep the rule too.
    if seeds == USUAL_SEEDS {
        for kind in web::KINDS.iter().chain(&rows::KINDS).chain(&grpc::KINDS) {
            assert!(seen.get(kind) >= Some(&10), "too few of {kind}: {seen:?}");
        }
    }
}
