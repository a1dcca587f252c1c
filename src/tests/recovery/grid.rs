//! Every origin, blow, size of fleet, kind of client, spread of keys and protocol.
//!
//! A case must recover within 1.5 times what the origin needs for the missing keys, plus 5 s, or 2
//! times where queries slow each other down. By default, enough cases run that every two choices
//! meet in one. `RECOVERY` picks others by words of their names, and prints a line for each:
//!
//! ```sh
//! RECOVERY=all cargo test --all-features --lib recovery::grid -- --nocapture
//! RECOVERY=server-cold-20,contended-values cargo test --all-features --lib recovery::grid -- --nocapture
//! ```
//!
//! `RECOVERY_UNPACED=1` turns pacing off.

use std::{collections::HashSet, env, num::NonZero, thread};

use parking_lot::Mutex;

use super::{
    case::{Blow, Case, Clients, Keys},
    client::Protocol,
    database::{Kind, Model},
    ms,
    report::Report,
};

/// The load is five times what a narrow origin can answer, and its misses pass the default cap.
const BASE: Case = Case {
    origin: narrow(Kind::Pool),
    blow: Blow::Cold,
    caches: 1,
    clients: Clients::Patient,
    keys: Keys::Even,
    protocol: Protocol::Http,
    key_count: 1500,
    rate: 500,
};

const ORIGINS: [Model; 4] = [
    narrow(Kind::Pool),
    narrow(Kind::Server),
    narrow(Kind::Contended),
    Model {
        kind: Kind::Wide,
        width: 1000,
        per_row: ms(1000),
    },
];

const fn narrow(kind: Kind) -> Model {
    Model {
        kind,
        width: 10,
        per_row: ms(100),
    }
}

/// Each of `cases` with each of `choices`.
fn vary<T: Copy>(cases: Vec<Case>, choices: &[T], set: fn(&mut Case, T)) -> Vec<Case> {
    let with = |mut case, choice| {
        set(&mut case, choice);
        case
    };
    let variants = |case| choices.iter().map(move |&choice| with(case, choice));
    cases.into_iter().flat_map(variants).collect()
}

fn all() -> Vec<Case> {
    let blows = [Blow::Cold, Blow::Clear, Blow::Flush, Blow::Slow];
    let clients = [Clients::Patient, Clients::Impatient, Clients::Retrying];
    let cases = vary(vec![BASE], &ORIGINS, |case, it| case.origin = it);
    let cases = vary(cases, &blows, |case, it| case.blow = it);
    let cases = vary(cases, &[1, 4, 20], |case, it| case.caches = it);
    let cases = vary(cases, &clients, |case, it| case.clients = it);
    let cases = vary(cases, &[Keys::Even, Keys::Zipf], |case, it| case.keys = it);
    vary(cases, &Protocol::ALL, |case, it| case.protocol = it)
}

/// A few cases in which every two choices meet.
fn pairwise() -> Vec<Case> {
    let pairs_of = |case: Case| {
        let name = case.to_string();
        let words = Vec::from_iter(name.split('-'));
        let pairs =
            (0..words.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let pairs = pairs.map(|(first, second)| format!("{}-{}", words[first], words[second]));
        (case, HashSet::<_>::from_iter(pairs))
    };
    let (mut left, mut chosen) = (Vec::from_iter(all().into_iter().map(pairs_of)), Vec::new());
    fastrand::Rng::with_seed(1).shuffle(&mut left);
    while let Some((case, met)) = left.iter().max_by_key(|(_, unmet)| unmet.len()).cloned() {
        chosen.push(case);
        left.retain_mut(|(_, unmet)| {
            unmet.retain(|pair| !met.contains(pair));
            !unmet.is_empty()
        });
    }
    chosen
}

/// The cases that have all the words of one of the comma-separated `patterns`.
fn matching(patterns: &str) -> Vec<Case> {
    let matches = |case: &Case| {
        let name = format!("all-{case}");
        let has = |word: &str| name.split('-').any(|it| it == word.trim());
        (patterns.split(',')).any(|pattern| pattern.split('-').all(has))
    };
    all().into_iter().filter(matches).collect()
}

/// Batches of mixed sizes make the pace overshoot, and it must not then go back to where calls
/// were lost.
#[test]
fn batches_that_retry_at_a_contended_origin_recover() {
    let report = matching("contended-cold-1-retrying-even-batch")[0].play();
    assert!(report.is_in_time(), "{report}");
}

#[test]
fn every_case_recovers_in_time() {
    let cases = env::var("RECOVERY").map_or_else(|_| pairwise(), |it| matching(&it));
    assert!(!cases.is_empty(), "no case has these words");
    let (left, late) = (Mutex::new(cases.iter()), Mutex::new(Vec::<Report>::new()));
    let next = || left.lock().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let report = case.play();
                    match cases.len() {
                        1 => println!("{report}"),
                        _ => println!("{}", report.summary()),
                    }
                    late.lock().extend((!report.is_in_time()).then_some(report));
                }
            });
        }
    });
    let late = Vec::from_iter(late.into_inner().iter().map(Report::to_string));
    let (count, reports) = (late.len(), late.join("\n"));
    assert!(
        count == 0,
        "\n{reports}\n{count} of {} cases are late",
        cases.len()
    );
}
