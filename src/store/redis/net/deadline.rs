//! Deadlines that measure Redis, not this process or the size of a value.
//!
//! A timeout is counted in short sleeps, between which the runtime reads its sockets. When the
//! whole process is stopped or throttled, one sleep runs long and still counts as one.

use std::time::Duration;

use tokio::time::sleep;

use crate::store::redis::fault::{Cause, Fault};

const SLEEPS_PER_TIMEOUT: u32 = 8;
/// The bytes that have to move within one timeout to earn a call another.
const BYTES_PER_TIMEOUT: u64 = 32 << 10;

/// One timeout, and more while the count of bytes moved keeps growing. Traffic earns at most one
/// timeout ahead, so a server that stops is noticed within one.
pub(super) struct Deadline {
    sleeps_left: u32,
    credit: u64,
    /// The bytes moved as of the last step.
    seen: Option<u64>,
}

impl Deadline {
    pub fn new(most_timeouts: u32) -> Self {
        Self {
            sleeps_left: most_timeouts * SLEEPS_PER_TIMEOUT,
            credit: BYTES_PER_TIMEOUT,
            seen: None,
        }
    }

    /// The first step starts the deadline, and each later one follows a [`pause`]. Says whether any
    /// time is left.
    pub fn step(&mut self, moved: u64) -> bool {
        if let Some(seen) = self.seen.replace(moved) {
            self.sleeps_left = self.sleeps_left.saturating_sub(1);
            self.credit = (self.credit + moved - seen)
                .saturating_sub(BYTES_PER_TIMEOUT / u64::from(SLEEPS_PER_TIMEOUT))
                .min(BYTES_PER_TIMEOUT);
        }
        self.sleeps_left > 0 && self.credit > 0
    }
}

pub(super) async fn pause(timeout: Duration) {
    sleep(timeout / SLEEPS_PER_TIMEOUT).await;
}

/// Gives `work` one timeout.
pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    while_moving(timeout, 1, || 0, work).await
}

/// Gives `work` a [`Deadline`] of at most `most` timeouts.
pub(super) async fn while_moving<T>(
    timeout: Duration,
    most: u32,
    moved: impl Fn() -> u64,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let runs_out = async {
        let mut deadline = Deadline::new(most);
        while deadline.step(moved()) {
            pause(timeout).await;
        }
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        () = runs_out => Err(Cause::TimedOut.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{Instant, advance};

    use super::{super::traffic::Traffic, *};

    const TIMEOUT: Duration = Duration::from_millis(800);

    /// After how many ms a call fails whose connection moves `bytes` every 10 ms, `times` times.
    async fn fails_after(bytes: usize, times: usize) -> u128 {
        let (traffic, began) = (Traffic::default(), Instant::now());
        let work = async {
            for _ in 0..times {
                traffic.add(bytes);
                sleep(Duration::from_millis(10)).await;
            }
            pending::<Result<(), _>>().await
        };
        while_moving(TIMEOUT, 10, || traffic.total(), work)
            .await
            .unwrap_err();
        began.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn only_steady_traffic_extends_a_deadline_and_only_so_far() {
        assert_eq!(fails_after(0, 0).await, 800, "silence");
        assert_eq!(fails_after(1, 10_000).await, 900, "a trickle");
        assert_eq!(fails_after(1 << 20, 200).await, 2800, "a stop after 2 s");
        assert_eq!(fails_after(1 << 20, 10_000).await, 8000, "no end");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_process_uses_up_little_of_a_deadline() {
        let work = async {
            sleep(TIMEOUT / 16).await;
            advance(100 * TIMEOUT).await;
            sleep(TIMEOUT * 3 / 4).await;
            Ok(())
        };
        within(TIMEOUT, work).await.unwrap();
    }
}
