//! Waiting for a condition instead of for a guessed time.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Polls `condition` until it holds, and panics if that takes half a minute.
///
/// `what` completes the sentence "timed out waiting until …".
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(Duration::from_secs(30), what, condition).await;
}

/// [`eventually`], for when the `limit` is part of what a test checks.
pub async fn eventually_within(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let poll = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    if timeout(limit, poll).await.is_err() {
        panic!("timed out after {limit:?} waiting until {what}");
    }
}
