//! Warnings and metrics.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::{Error, database::Database};

const RELAYED: &str = "tower_cache_outbox_relayed_total";
const WIDENED: &str = "tower_cache_outbox_widened_total";
const ERRORS: &str = "tower_cache_outbox_errors_total";

/// A broken watch has the same cause at every write, so a warning is not repeated within this time.
const QUIET: Duration = Duration::from_secs(60);
const MAX_WARNINGS: usize = 100;

pub(crate) struct Observer {
    namespace: String,
    warned: Mutex<HashMap<String, Instant>>,
}

impl Observer {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            warned: Mutex::default(),
        }
    }

    pub fn relayed(&self, rows: usize) {
        self.count(RELAYED, rows as u64);
    }

    pub fn widened(&self, cause: &str) {
        self.count(WIDENED, 1);
        self.warn("an invalidation is wider than its change", cause);
    }

    pub fn opened(&self, guard: &str) {
        self.warn("a guard admits every id until it is rebuilt", guard);
    }

    pub fn failed(&self, error: &Error) {
        self.count(ERRORS, 1);
        self.warn("the outbox's relay will try again", &error.to_string());
    }

    /// Keeps the gauges current. Every relay does, since they matter most when none gets any work
    /// done.
    #[cfg(feature = "metrics")]
    pub async fn report(&self, database: &Database) -> Infallible {
        let gauge =
            |name: &'static str| metrics::gauge!(name, "namespace" => self.namespace.clone());
        loop {
            for name in [RELAYED, WIDENED, ERRORS] {
                self.count(name, 0);
            }
            match database.status().await {
                Ok(status) => {
                    gauge("tower_cache_outbox_backlog").set(status.backlog as f64);
                    gauge("tower_cache_outbox_oldest_seconds")
                        .set(status.oldest.unwrap_or_default());
                }
                Err(error) => self.failed(&error),
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    #[cfg(not(feature = "metrics"))]
    pub async fn report(&self, _: &Database) -> Infallible {
        std::future::pending().await
    }

    fn count(&self, name: &'static str, amount: u64) {
        #[cfg(feature = "metrics")]
        metrics::counter!(name, "namespace" => self.namespace.clone()).increment(amount);
        #[cfg(not(feature = "metrics"))]
        let _ = (name, amount);
    }

    fn warn(&self, message: &str, detail: &str) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        warned.retain(|_, at| at.elapsed() < QUIET);
        if warned.len() < MAX_WARNINGS && !warned.contains_key(detail) {
            warned.insert(detail.to_owned(), Instant::now());
            tracing::warn!(namespace = self.namespace, detail, "{message}");
        }
    }
}
