//! Deadlines that measure Redis, not this process or the size of a value.
//!
//! A busy process is late for everything: it sends late, reads late, and its timers fire together
//! with the replies that they were to wait for. If that counted as a timeout, the cache would take
//! a healthy Redis for a dead one, and serve what it should not. So a timeout is counted in short
//! sleeps, between which the runtime reads its sockets. A sleep that runs long still counts as one.

use std::{mem, time::Duration};

use tokio::time::sleep;

const SLEEPS_PER_TIMEOUT: u32 = 8;
/// The bytes that have to move within one timeout to earn a call another.
pub(super) const BYTES_PER_TIMEOUT: u64 = 32 << 10;

/// Gives `work` one timeout.
pub(in crate::store::redis) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    while_moving(timeout, 1, || 0, || false, work).await
}

/// Gives `work` one timeout, and up to `most` while the count of bytes `moved` keeps growing.
/// Traffic earns at most one timeout ahead, so a server that stops is noticed within one.
///
/// A sleep does not count if it `is_excused`, which is asked after each.
pub(super) async fn while_moving<T>(
    timeout: Duration,
    most: u32,
    moved: impl Fn() -> u64,
    mut is_excused: impl FnMut() -> bool,
    work: impl Future<Output = T>,
) -> Option<T> {
    let runs_out = async {
        let (mut sleeps_left, mut credit) = (most * SLEEPS_PER_TIMEOUT, BYTES_PER_TIMEOUT);
        let mut seen = moved();
        while sleeps_left > 0 && credit > 0 {
            sleep(timeout / SLEEPS_PER_TIMEOUT).await;
            if !is_excused() {
                let before = mem::replace(&mut seen, moved());
                credit = (credit + seen - before)
                    .saturating_sub(BYTES_PER_TIMEOUT / u64::from(SLEEPS_PER_TIMEOUT))
                    .min(BYTES_PER_TIMEOUT);
                sleeps_left -= 1;
            }
        }
    };
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = runs_out => None,
    }
}
