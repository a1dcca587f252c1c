//! Many requests at once, and how they fared.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use axum::BoxError;
use tokio::task::JoinSet;

use crate::client::Client;

#[derive(Debug, Default)]
pub struct Outcome {
    /// In ascending order.
    latencies: Vec<Duration>,
    statuses: BTreeMap<u16, usize>,
}

/// Requests all `paths` at once, spread evenly over `clients`.
pub async fn fire(
    clients: &[Client],
    paths: impl Iterator<Item = String>,
) -> Result<Outcome, BoxError> {
    let mut requests = JoinSet::new();
    for (path, client) in paths.zip(clients.iter().cloned().cycle()) {
        requests.spawn(async move {
            let start = Instant::now();
            let (status, _) = client.get(&path).await?;
            Ok::<_, BoxError>((status, start.elapsed()))
        });
    }

    let mut outcome = Outcome::default();
    for response in requests.join_all().await {
        let (status, latency) = response?;
        *outcome.statuses.entry(status.as_u16()).or_default() += 1;
        outcome.latencies.push(latency);
    }
    outcome.latencies.sort();
    Ok(outcome)
}

impl Outcome {
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        let rank = (self.latencies.len() * percent).div_ceil(100);
        self.latencies[rank - 1].as_secs_f64() * 1000.0
    }

    /// Such as `990 × 404, 10 × 503`.
    pub fn statuses(&self) -> String {
        let counts = self.statuses.iter();
        let counts = counts.map(|(status, count)| format!("{count} × {status}"));
        counts.collect::<Vec<_>>().join(", ")
    }
}
