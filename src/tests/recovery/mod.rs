//! A simulation of recovery: after a blow, the cache must warm as fast as its origin can answer,
//! while the load goes on and with default settings.
//!
//! Real engines run under paused time, in front of a model of a database. `grid` tries origins,
//! blows, fleets, clients, keys and protocols against each other. `avalanche` has one case at full
//! size, `sick` has routes and keys that hang or fail, and `pacing` checks that the cure costs a
//! healthy origin nothing.

mod avalanche;
mod case;
mod client;
mod database;
mod fleet;
mod grid;
mod load;
mod pacing;
mod report;
mod sick;

use std::{thread, time::Duration};

use self::client::Protocol;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Runs `future` under paused time, on a runtime that takes the leftover tasks with it.
fn simulate<T>(future: impl Future<Output = T>) -> T {
    fastrand::seed(1);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(future)
}

/// Runs `test` for each protocol, in a thread of that name, so that a failure says which it was.
fn for_each_protocol(test: impl Fn(Protocol) + Sync) {
    thread::scope(|scope| {
        for protocol in Protocol::ALL {
            let (thread, test) = (thread::Builder::new().name(format!("{protocol:?}")), &test);
            thread.spawn_scoped(scope, move || test(protocol)).unwrap();
        }
    });
}
