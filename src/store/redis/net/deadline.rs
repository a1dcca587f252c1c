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

/// Gives `work` one timeout.
pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    while_moving(timeout, 1, || 0, work).await
}

/// Gives `work` one timeout, and up to `most` timeouts while the count of bytes `moved` keeps
/// growing. Traffic earns at most one timeout ahead, so a server that stops is noticed within one.
pub(super) async fn while_moving<T>(
    timeout: Duration,
    most: u32,
    moved: impl Fn() -> u64,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let runs_out = async {
        let (mut credit, mut seen) = (BYTES_PER_TIMEOUT, moved());
        for _ in 0..most * SLEEPS_PER_TIMEOUT {
            sleep(timeout / SLEEPS_PER_TIMEOUT).await;
            let total = moved();
            credit = (credit + total - seen)
                .saturating_sub(BYTES_PER_TIMEOUT / u64::from(SLEEPS_PER_TIMEOUT))
                .min(BYTES_PER_TIMEOUT);
            seen = total;
            if credit == 0 {
                break;
            }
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
