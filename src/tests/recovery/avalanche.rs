//! The avalanche at full size: 1,000 requests a second over 4,000 keys, from clients that leave
//! after 2 s, and a pool of 10 × 50 ms that finishes what it was sent. The work takes 20 s.

use super::{
    case::{Blow, Case, Clients, Keys},
    client::Protocol,
    database::{Kind, Model},
    ms,
    report::Report,
};

const POOL: Model = Model {
    kind: Kind::Server,
    width: 10,
    per_row: ms(50),
};

fn play(blow: Blow, protocol: Protocol, bound: f64) -> Report {
    let case = Case {
        origin: POOL,
        blow,
        caches: 1,
        clients: Clients::Impatient,
        keys: Keys::Even,
        protocol,
        key_count: 4000,
        rate: 1000,
    };
    let mut report = case.play();
    report.bound = bound;
    println!("{report}");
    assert!(report.is_in_time());
    report
}

fn warms_as_fast_as_the_pool_answers(blow: Blow) {
    let report = play(blow, Protocol::Http, 25.0);
    let stored = report.useful;
    assert!(stored >= 0.95, "{stored:.2} of the answers were stored");

    let after_ten = &report.after_blow()[10..];
    let backlog = after_ten.iter().map(|it| it.backlog).max().unwrap();
    assert!(backlog < 100, "{backlog} queries waited at the origin");
    // Towards the end, too few of the missing keys are asked for to keep the pool busy.
    let answers: usize = after_ten[..5].iter().map(|it| it.answers).sum();
    let used = answers as f64 / 5.0 / POOL.capacity();
    assert!(used >= 0.85, "{used:.2} of the pool was used");
}

#[test]
fn a_cold_cache_warms_as_fast_as_the_pool_answers() {
    warms_as_fast_as_the_pool_answers(Blow::Cold);
}

#[test]
fn a_cleared_cache_warms_as_fast_as_the_pool_answers() {
    warms_as_fast_as_the_pool_answers(Blow::Clear);
}

#[test]
fn a_cold_cache_warms_though_loads_end_with_their_callers() {
    play(Blow::Cold, Protocol::Values, 35.0);
}

#[test]
fn a_cleared_cache_warms_though_loads_end_with_their_callers() {
    play(Blow::Clear, Protocol::Values, 35.0);
}
