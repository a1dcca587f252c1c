//! A fleet of real caches under random load and faults, whose history is held to the promises.
//!
//! On the memory store and under paused time, a run depends on nothing but its seed.
//! `SIM_SEED=7` runs one seed and prints its history; `SIM_SEEDS=100000` sets how many are run.

mod bounds;
mod fleet;
mod history;
mod link;
mod one_fill;
mod origin;
mod plan;
mod promises;
mod rare;
#[cfg(feature = "redis")]
mod real_redis;
#[cfg(feature = "serde")]
mod rows;
mod stale;
mod workload;

use std::{collections::BTreeMap, env, panic, sync::Arc, thread};

use tokio::runtime;

use self::{
    fleet::{Backend, Part, World},
    history::{Answer, History},
    plan::Plan,
    promises::Violation,
};
use crate::store::{Store, memory::MemoryStore};

impl Backend for Arc<MemoryStore> {
    fn connect(&self) -> Arc<dyn Store> {
        self.clone()
    }

    async fn lose(&self, part: Part) {
        let mut state = self.state.lock();
        match part {
            Part::Entries => state.entries.values.clear(),
            Part::Leases => state.entries.leases.clear(),
            Part::Log => state.log.current = None,
            Part::Bitmaps => state.bitmaps.live.clear(),
        }
    }

    async fn leftovers(&self) -> usize {
        let state = self.state.lock();
        let registered = state.log.current.iter().map(|it| it.register.len());
        state.entries.leases.len() + registered.sum::<usize>()
    }
}

fn simulate(seed: u64) -> (Plan, History) {
    play(Plan::draw(seed))
}

fn play(plan: Plan) -> (Plan, History) {
    // Jitter and early refresh draw from this thread's generator.
    fastrand::seed(plan.seed);
    let runtime = runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let store = || match plan.is_in_memory {
        true => Arc::new(MemoryStore::unshared(&plan.settings)),
        false => Arc::new(MemoryStore::new(&plan.settings, 16 << 20)),
    };
    let history = runtime.block_on(async {
        #[cfg_attr(not(feature = "serde"), expect(unused_mut))]
        let mut history = workload::run(World::new(plan.clone()), store()).await;
        #[cfg(feature = "serde")]
        {
            let world = World::new(plan.clone());
            rows::run(world.clone(), store()).await;
            world.record(|rows, _| history.violations.append(&mut rows.violations));
        }
        history
    });
    (plan, history)
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

fn violations(draw: fn(u64) -> Plan, seed: u64) -> Vec<Violation> {
    panic::catch_unwind(|| {
        let (plan, history) = play(draw(seed));
        if setting("SIM_SEED").is_some() {
            println!("{plan:?}\n{history}");
        }
        promises::check(&plan, &history)
    })
    .unwrap_or_else(|_| vec![Violation::new("no panic", "see the output above")])
}

#[test]
fn every_seed_keeps_the_promises() {
    check_seeds(Plan::draw, 1000);
}

#[test]
fn a_cache_in_memory_keeps_the_promises() {
    check_seeds(Plan::draw_in_memory, 400);
}

fn check_seeds(draw: fn(u64) -> Plan, count: u64) {
    let seeds = match setting("SIM_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=setting("SIM_SEEDS").unwrap_or(count).max(1),
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let failures: BTreeMap<_, _> = thread::scope(|scope| {
        let share = |first| {
            let seeds = seeds.clone().skip(first).step_by(threads);
            let runs = seeds.map(move |seed| (seed, violations(draw, seed)));
            scope.spawn(|| Vec::from_iter(runs.filter(|(_, found)| !found.is_empty())))
        };
        let shares: Vec<_> = (0..threads).map(share).collect();
        let results = shares.into_iter().map(|share| share.join().unwrap());
        results.flatten().collect()
    });

    let mut by_promise = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (seed, found) in &failures {
        for Violation { promise, evidence } in found {
            let seeds = by_promise.entry(promise).or_default();
            seeds.entry(seed).or_insert(evidence);
        }
    }
    for (promise, seeds) in by_promise {
        println!("\"{promise}\" is broken by {} seeds, such as", seeds.len());
        for (seed, evidence) in seeds.iter().take(3) {
            println!("  SIM_SEED={seed}: {evidence}");
        }
    }
    let first: Vec<_> = failures.keys().take(20).collect();
    assert!(
        failures.is_empty(),
        "{} seeds failed; rerun one of {first:?} with SIM_SEED",
        failures.len()
    );
}

#[test]
fn a_seed_repeats_its_history() {
    let history = |seed| simulate(seed).1.to_string();
    for seed in 1..=20 {
        let elsewhere = thread::spawn(move || history(seed)).join().unwrap();
        assert!(
            history(seed) == elsewhere,
            "seed {seed} took another course"
        );
    }
    assert!(history(1) != history(2));
}

/// A check that nothing reaches passes for the wrong reason.
#[test]
fn the_workload_reaches_every_way_to_answer() {
    let mut missing = vec![
        "hit",
        "hit; detail=shared",
        "hit; detail=stale",
        "hit; detail=guard",
        "fwd=miss; collapsed",
        "fwd=uri-miss",
        "fwd=vary-miss",
        "fwd=stale",
        "detail=invalidated",
        "detail=set-cookie",
        "fwd=bypass; detail=status",
        "fwd=bypass; detail=streaming",
        "detail=credentials",
        "detail=overloaded",
    ];
    let mut answers = vec![Answer::HungUp, Answer::Rejected, Answer::Shed];
    for seed in 1..=300 {
        for read in simulate(seed).1.reads {
            missing.retain(|status| !read.status.ends_with(status));
            answers.retain(|&answer| read.answer != Some(answer));
        }
        if missing.is_empty() && answers.is_empty() {
            return;
        }
    }
    panic!("no read ended in {missing:?} or {answers:?}");
}
