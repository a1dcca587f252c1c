//! What the examples share: the shop's database and two command-line options.

// Each example uses a part of it.
#![allow(dead_code)]

pub mod db;

use std::time::Duration;

use tower_cache_aside::{Cache, ConfigError};
use tracing_subscriber::EnvFilter;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Share the cache through this Redis, instead of keeping it in memory
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,

    /// How long each database query takes
    #[arg(long, default_value = "200ms", value_parser = humantime::parse_duration)]
    pub delay: Duration,
}

impl Options {
    pub fn cache(&self, namespace: &str) -> Result<Cache, ConfigError> {
        match &self.redis {
            Some(url) => Cache::builder().redis(url).namespace(namespace).build(),
            None => Cache::builder().namespace(namespace).build(),
        }
    }
}

/// Prints warnings, such as why Redis cannot be used, or whatever `RUST_LOG` asks for.
pub fn log_to_stderr() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .init();
}
