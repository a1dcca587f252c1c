//! The cache's metrics as Prometheus text.

use std::time::Duration;

use axum::routing::{MethodRouter, get};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder};

/// Installs the process's recorder, and returns the route that shows it.
pub fn install() -> Result<MethodRouter, BuildError> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0])?
        .install_recorder()?;

    // Without upkeep, samples pile up for as long as nobody scrapes.
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    Ok(get(async move || recorder.render()))
}
