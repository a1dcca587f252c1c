//! A cache's settings, their defaults and their limits.

use std::time::Duration;

use crate::error::ConfigError;

const MIB: usize = 1 << 20;

/// The builder's methods of the same names say what each one means.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub namespace: String,
    pub version: String,
    pub local_capacity: usize,
    pub fill_buffers: usize,
    pub max_body: usize,
    pub body_timeout: Duration,
    pub pass_ttl: Duration,
    pub lease: Duration,
    pub fill_timeout: Duration,
    pub refresh_pool: usize,
    pub max_origin_calls: usize,
    pub queue_wait: Duration,
    pub pacing: bool,
    pub redis_timeout: Duration,
    pub window: Duration,
    pub heartbeat: Duration,
    pub outage_ttl: Duration,
    pub log_capacity: usize,
    pub replica_lag: Duration,
    pub quiet_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "default".to_owned(),
            version: String::new(),
            local_capacity: 64 * MIB,
            fill_buffers: 64 * MIB,
            max_body: 4 * MIB,
            body_timeout: Duration::from_secs(2),
            pass_ttl: Duration::from_secs(10),
            lease: Duration::from_secs(3),
            fill_timeout: Duration::from_secs(30),
            refresh_pool: 10,
            max_origin_calls: 512,
            queue_wait: Duration::from_secs(1),
            pacing: true,
            redis_timeout: Duration::from_millis(250),
            window: Duration::from_secs(1),
            heartbeat: Duration::from_millis(250),
            outage_ttl: Duration::from_secs(10),
            log_capacity: 250_000,
            replica_lag: Duration::ZERO,
            quiet_after: Duration::MAX,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), ConfigError> {
        let (tick, day) = (Duration::from_millis(1), Duration::from_secs(24 * 3600));
        within("namespace length", self.namespace.len(), 1, 128)?;
        within("max_body", self.max_body, 1, 256 * MIB)?;
        within("refresh_pool", self.refresh_pool, 1, usize::MAX)?;
        within("max_origin_calls", self.max_origin_calls, 1, usize::MAX)?;
        within("log_capacity", self.log_capacity, 1, 100_000_000)?;
        within("body_timeout", self.body_timeout, tick, day)?;
        within("pass_ttl", self.pass_ttl, tick, day)?;
        within("lease", self.lease, 10 * tick, day)?;
        within("fill_timeout", self.fill_timeout, tick, day)?;
        within("queue_wait", self.queue_wait, Duration::ZERO, day)?;
        within("replica_lag", self.replica_lag, Duration::ZERO, day)?;
        within("redis_timeout", self.redis_timeout, tick, day)?;
        within("window", self.window, 10 * tick, day)?;
        within(
            "quiet_after (at least the window)",
            self.quiet_after,
            self.window,
            Duration::MAX,
        )?;
        // The log reads a silence of half a window as a restart, so heartbeats must come sooner.
        within(
            "heartbeat (at most a third of the window)",
            self.heartbeat,
            tick,
            self.window / 3,
        )
    }
}

pub(crate) fn within<T>(
    setting: &'static str,
    value: T,
    least: T,
    most: T,
) -> Result<(), ConfigError>
where
    T: PartialOrd + std::fmt::Debug,
{
    if value > most {
        Err(ConfigError::new(
            setting,
            format_args!("{value:?} is more than {most:?}"),
        ))
    } else if value >= least {
        Ok(())
    } else {
        Err(ConfigError::new(
            setting,
            format_args!("{value:?} is not at least {least:?}"),
        ))
    }
}
