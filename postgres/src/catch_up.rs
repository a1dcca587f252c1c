//! Waiting until what is committed is final.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{Error, outbox::Shared, relay::POLL};

/// How long to leave the work to a relay that holds the lease.
const PATIENCE: Duration = Duration::from_secs(5);

/// Lets the callers in one process share a round, so that a thousand cost as much as two.
#[derive(Default)]
pub(crate) struct Rounds {
    begun: AtomicU64,
    /// The number and the result of the last round that ended. Locked while one runs.
    last: Mutex<Option<(u64, Result<(), Error>)>>,
}

impl Shared {
    pub async fn catch_up(&self) -> Result<(), Error> {
        // Only a round that begins after the call sees all that was committed before it.
        let too_early = self.rounds.begun.load(SeqCst);
        let mut last = self.rounds.last.lock().await;
        if let Some((number, result)) = &*last
            && *number > too_early
        {
            return result.clone();
        }
        let number = self.rounds.begun.fetch_add(1, SeqCst) + 1;
        let result = self.round().await;
        *last = Some((number, result.clone()));
        result
    }

    async fn round(&self) -> Result<(), Error> {
        let Some((_, newest)) = self.database.id_range().await? else {
            return Ok(());
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            if Instant::now() < deadline && self.database.has_relay().await? {
                sleep(POLL / 2).await;
            } else if !self.pass().await? {
                return Ok(());
            }
            let waiting = self.database.id_range().await?;
            if waiting.is_none_or(|(oldest, _)| oldest > newest) {
                return Ok(());
            }
        }
    }
}
