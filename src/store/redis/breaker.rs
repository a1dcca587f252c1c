//! Stops requests from paying for a server that keeps failing, and logs each cause once per outage.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    fault::{Cause, Fault},
    net::Lane,
    url::Address,
};

/// How many failures in a row open the breaker.
const THRESHOLD: u32 = 3;
const REMINDER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Breaker(Mutex<State>);

#[derive(Default)]
struct State {
    /// For each lane, or successful heartbeats would reset the entries' count.
    failures: [u32; Lane::COUNT],
    /// Set while it is open: a key that is never written, in a slot of this server.
    probe_key: Option<Vec<u8>>,
    /// The last cause that made the server of no use.
    outage: Option<Cause>,
    logged: HashMap<&'static str, Instant>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.0.lock().probe_key.is_some()
    }

    pub fn admit(&self, address: &Address) -> Result<(), Fault> {
        let state = self.0.lock();
        let (Some(_), Some(outage)) = (&state.probe_key, &state.outage) else {
            return Ok(());
        };
        let (kind, text) = outage.describe();
        let detail = format_args!("{address} {text}");
        Err(Fault::new(Cause::BreakerOpen(kind), detail))
    }

    /// Only a probe closes an open breaker, since one working connection says nothing of another.
    pub fn succeeded(&self, lane: Lane) {
        self.0.lock().failures[lane as usize] = 0;
    }

    /// Counts a failure, and says whether it opened the breaker. Large values do not count: a link
    /// too slow for them may serve other keys well.
    pub fn failed(&self, lane: Lane, key: &[u8]) -> bool {
        let mut state = self.0.lock();
        let failures = &mut state.failures[lane as usize];
        *failures = failures.saturating_add((!lane.is_bulk()).into());
        *failures >= THRESHOLD && (state.probe_key.replace([key, b":probe"].concat())).is_none()
    }

    pub fn report(&self, address: &Address, fault: &Fault) {
        let (mut state, (_, cause)) = (self.0.lock(), fault.cause.describe());
        if fault.cause.trips_breaker() {
            state.outage = Some(fault.cause.clone());
        }
        if (state.logged.get(cause)).is_none_or(|at| at.elapsed() > REMINDER) {
            state.logged.insert(cause, Instant::now());
            drop(state);
            tracing::warn!(%address, "Redis {fault}");
        }
    }

    pub fn probe_key(&self) -> Option<Vec<u8>> {
        self.0.lock().probe_key.clone()
    }

    pub fn close(&self) {
        *self.0.lock() = State::default();
    }
}
