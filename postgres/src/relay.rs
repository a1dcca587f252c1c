//! The loop of a relay: stand by, and poll the outbox while it holds the lease.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;
use tower_cache_aside::Invalidation;

use crate::{
    Error,
    lease::{LEASE, Lease},
    outbox::Shared,
};

/// The pause between two passes.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// The pause after a failure doubles from the first of these to the second. The longest is more than
/// a lease, so that a relay which keeps failing lets another try.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Relay<'a> {
    shared: &'a Shared,
    holder: i64,
    /// The pause after the last failure, if nothing has worked since.
    retry: Option<Duration>,
}

impl<'a> Relay<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            holder: fastrand::i64(0..),
            retry: None,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            let pause = match self.take_turn().await {
                Ok(lease_left) => {
                    self.retry = None;
                    lease_left + POLL.mul_f64(1.0 + fastrand::f64())
                }
                Err(error) => {
                    self.shared.observer.failed(&error);
                    let pause = self.retry.map_or(FIRST_RETRY, |it| LAST_RETRY.min(it * 2));
                    self.retry = Some(pause);
                    pause.mul_f64(1.0 - fastrand::f64() / 2.0)
                }
            };
            sleep(pause).await;
        }
    }

    /// Works for as long as this relay has the lease, and says how long another has it for.
    async fn take_turn(&mut self) -> Result<Duration, Error> {
        let (shared, holder) = (self.shared, self.holder);
        if self.retry.is_some() {
            // A relay that cannot reach Redis must leave the lease to one that can.
            let nothing = shared.cache.invalidate(Invalidation::new());
            nothing.await.map_err(Error::cache)?;
        }
        if let Lease::Taken(left) = shared.database.claim(holder).await? {
            return Ok(left);
        }
        // Side by side, because a pass may take longer than the lease.
        tokio::select! {
            error = self.poll() => Err(error),
            lost = renew(shared, holder) => lost,
        }
    }

    async fn poll(&mut self) -> Error {
        loop {
            if let Err(error) = self.shared.pass().await {
                return error;
            }
            self.retry = None;
            sleep(POLL).await;
        }
    }
}

async fn renew(shared: &Shared, holder: i64) -> Result<Duration, Error> {
    loop {
        sleep(LEASE / 3).await;
        if let Lease::Taken(left) = shared.database.claim(holder).await? {
            return Ok(left);
        }
    }
}
