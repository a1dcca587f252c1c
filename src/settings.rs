//! A cache's settings, their defaults and their limits.

use std::{fmt::Debug, time::Duration};

#[cfg(feature = "serde")]
use crate::file;
use crate::{builder::CacheBuilder, error::ConfigError};

const MIB: usize = 1 << 20;
pub(crate) const TICK: Duration = Duration::from_millis(1);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);

/// Makes of each line a field with its default, a method of the builder, and a field of a file,
/// which the named function of `file` parses.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $parse:ident;)*) => {
        #[derive(Debug, Clone)]
        pub(crate) struct Settings {
            pub namespace: String,
            pub version: String,
            $(pub $name: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { namespace: "default".into(), version: String::new(), $($name: $default,)* }
            }
        }

        impl CacheBuilder {$(
            $(#[$doc])*
            pub fn $name(mut self, $name: $type) -> Self {
                self.settings.$name = $name;
                self
            }
        )*}

        #[cfg(feature = "serde")]
        impl Settings {
            pub fn set(&mut self, name: &str, text: &str) -> file::Parsed<()> {
                match name {
                    "namespace" => self.namespace = text.into(),
                    "version" => self.version = text.into(),
                    $(stringify!($name) => self.$name = file::$parse(text)?,)*
                    _ => return Err(file::UNKNOWN),
                }
                Ok(())
            }
        }
    };
}

settings! {
    /// The bytes of entries held in this process; zero turns the local tier off. Keep it well above
    /// `max_body`: an entry that would fill it is not held.
    local_capacity: usize = 64 * MIB, size;
    /// The largest body or encoded value that is stored, up to 256 MiB. A larger one streams through.
    max_body: usize = 4 * MIB, size;
    /// How long waiters wait for a body of unknown length, which might be a stream, and how long a
    /// layer for gRPC or queries waits for a request's body.
    body_timeout: Duration = Duration::from_secs(2), time;
    /// The bytes that all running fills may buffer together, beyond 16 KiB each. Half as much again
    /// may be read ahead of [slow clients](crate::manual::http#slow-clients), and as much again is for
    /// the large entries that clients are reading.
    fill_buffers: usize = 64 * MIB, size;
    /// After a response that cannot be shared, how long the requests for its key go to the origin
    /// without waiting for each other.
    pass_ttl: Duration = Duration::from_secs(10), time;
    /// How long a key stays locked if the process that fills it dies. A live one renews the lock
    /// every third of that.
    lease: Duration = Duration::from_secs(3), time;
    /// How long others wait for a fill. Past it, the request goes on for its own caller only.
    fill_timeout: Duration = Duration::from_secs(30), time;
    /// The background refreshes that this process runs at once, not counting those that have taken
    /// over a second.
    refresh_pool: usize = 10, count;
    /// The origin cap: the fills that this process runs at once.
    max_origin_calls: usize = 512, count;
    /// How long callers wait before they are shed: at the origin cap, or at least for their turn once
    /// two fills of their key have failed.
    queue_wait: Duration = Duration::from_secs(1), time;
    /// Whether a route's fills wait in the cache when more of them would only wait at the origin.
    /// That [pace](crate::manual::policies#pacing) needs no tuning, and sheds nobody.
    pacing: bool = true, flag;
    /// How long Redis may leave a call unanswered. Time in which this process was too busy to look
    /// does not count, nor does time in which data was moving.
    redis_timeout: Duration = Duration::from_millis(250), time;
    /// How long a process serves without asking Redis for invalidations, and so the longest that a
    /// stuck one can delay an invalidation. Use the same in a whole namespace.
    window: Duration = Duration::from_secs(1), time;
    /// How often to ask Redis for invalidations while pub/sub is silent; at most a third of the window.
    heartbeat: Duration = Duration::from_millis(250), time;
    /// How long a process that is cut off from Redis goes on serving an entry, and so may miss its
    /// invalidation. Each entry gets up to a fifth less, so that they do not end together.
    outage_ttl: Duration = Duration::from_secs(10), time;
    /// How many distinct invalidations Redis remembers. An entry that nobody has read since the
    /// oldest of them counts as invalid. A process that only invalidates uses the capacity and the
    /// window of those that read.
    log_capacity: usize = 250_000, count;
    /// How long after a commit the origin may still read the old data, as from a read replica. An
    /// entry that this process fills within that time of its invalidation is kept only until the time
    /// is over. Set it in every process that reads.
    replica_lag: Duration = Duration::ZERO, time;
    /// How long a process goes without a request before it
    /// [stops sending Redis anything](crate::manual::redis#idle-processes); at least the window.
    quiet_after: Duration = Duration::MAX, time;
}

impl Settings {
    pub fn check(&self) -> Result<(), ConfigError> {
        within("namespace length", self.namespace.len(), 1, 128)?;
        within("max_body", self.max_body, 1, 256 * MIB)?;
        within("refresh_pool", self.refresh_pool, 1, usize::MAX)?;
        within("max_origin_calls", self.max_origin_calls, 1, usize::MAX)?;
        within("log_capacity", self.log_capacity, 1, 100_000_000)?;
        within("body_timeout", self.body_timeout, TICK, DAY)?;
        within("pass_ttl", self.pass_ttl, TICK, DAY)?;
        within("lease", self.lease, 10 * TICK, DAY)?;
        within("fill_timeout", self.fill_timeout, TICK, DAY)?;
        within("queue_wait", self.queue_wait, Duration::ZERO, DAY)?;
        within("replica_lag", self.replica_lag, Duration::ZERO, DAY)?;
        within("redis_timeout", self.redis_timeout, TICK, DAY)?;
        within("window", self.window, 10 * TICK, DAY)?;
        let quiet_after = "quiet_after (at least the window)";
        within(quiet_after, self.quiet_after, self.window, Duration::MAX)?;
        // The log reads a silence of half a window as a restart, so heartbeats must come sooner.
        let heartbeat = "heartbeat (at most a third of the window)";
        within(heartbeat, self.heartbeat, TICK, self.window / 3)
    }
}

pub(crate) fn within<T: PartialOrd + Debug>(
    setting: &'static str,
    value: T,
    least: T,
    most: T,
) -> Result<(), ConfigError> {
    let problem = if value > most {
        format!("{value:?} is more than {most:?}")
    } else if value >= least {
        return Ok(());
    } else {
        format!("{value:?} is not at least {least:?}")
    };
    Err(ConfigError::new(setting, problem))
}
