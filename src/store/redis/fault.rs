//! Why a call to Redis failed, and what follows from that.

use std::{collections::HashMap, fmt, time::Duration};

use parking_lot::Mutex;
use redis::{ErrorKind, RedisError, ServerErrorKind};
use tokio::time::Instant;

use super::url::Address;
use crate::error::StoreError;

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub cause: Cause,
    detail: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    Unreachable,
    TimedOut,
    Login,
    ReadOnly,
    Loading,
    Down,
    BreakerOpen,
    Full,
    Forbidden,
    NotStandalone,
    Unexpected,
    NoScript,
    /// The slot is moving, and only some of the keys have.
    Migrating,
    /// `asking` while the slot is still on its way there.
    Moved {
        to: Address,
        asking: bool,
    },
}

impl Cause {
    /// Whether the server is of no use at present, rather than refusing one call.
    pub fn trips_breaker(&self) -> bool {
        matches!(
            self,
            Self::Unreachable
                | Self::TimedOut
                | Self::Login
                | Self::ReadOnly
                | Self::Loading
                | Self::Down
        )
    }

    fn describe(&self) -> &'static str {
        match self {
            Self::Unreachable => "cannot be reached",
            Self::TimedOut => "timed out",
            Self::Login => "refused the user name or password",
            Self::ReadOnly => "is read-only",
            Self::Loading => "is still loading its data",
            Self::Down => "is not serving",
            Self::BreakerOpen => "is being skipped",
            Self::Full => "is out of memory",
            Self::Forbidden => "denies an ACL permission",
            Self::NotStandalone => "is a cluster node, which needs a redis+cluster:// URL",
            Self::Unexpected | Self::NoScript => "gave an unexpected reply",
            Self::Migrating | Self::Moved { .. } => "is moving the key's slot",
        }
    }
}

impl Fault {
    pub fn new(cause: Cause, detail: impl fmt::Display) -> Self {
        Self {
            cause,
            detail: Some(detail.to_string()),
        }
    }

    pub fn detail(&self) -> &str {
        self.detail.as_deref().unwrap_or(self.cause.describe())
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            detail: None,
        }
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        let text = error.to_string();
        // Before Redis 7, an error inside a script keeps its code only in the text.
        let says = |codes: &[&str]| {
            codes
                .iter()
                .any(|&code| error.code() == Some(code) || text.contains(code))
        };
        let target = error
            .redirect_node()
            .and_then(|(address, _)| address.rsplit_once(':'));
        let cause = if let Some((host, Ok(port))) = target.map(|(host, port)| (host, port.parse()))
        {
            let asking = error.kind() == ErrorKind::Server(ServerErrorKind::Ask);
            Cause::Moved {
                to: Address {
                    host: host.to_owned(),
                    port,
                },
                asking,
            }
        } else if error.is_timeout() {
            Cause::TimedOut
        } else if error.is_io_error() || error.kind() == ErrorKind::Parse {
            Cause::Unreachable
        } else if error.kind() == ErrorKind::AuthenticationFailed
            || says(&["NOAUTH", "WRONGPASS", "unauthenticated"])
        {
            Cause::Login
        } else if says(&["NOSCRIPT"]) {
            Cause::NoScript
        } else if says(&["TRYAGAIN"]) {
            Cause::Migrating
        } else if says(&["READONLY"]) {
            Cause::ReadOnly
        } else if says(&["LOADING"]) {
            Cause::Loading
        } else if says(&["CLUSTERDOWN", "MASTERDOWN", "BUSY", "MISCONF", "NOREPLICAS"]) {
            Cause::Down
        } else if says(&["OOM"]) {
            Cause::Full
        } else if says(&["NOPERM", "ACL failure", "user executing the script"]) {
            Cause::Forbidden
        } else {
            Cause::Unexpected
        };
        Self {
            cause,
            detail: Some(text),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.describe())?;
        self.detail
            .iter()
            .try_for_each(|detail| write!(f, ": {detail}"))
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        Self::new(format_args!("Redis {fault}"))
    }
}

/// Logs each cause once per outage, however many calls meet it.
#[derive(Default)]
pub(super) struct FaultLog(Mutex<HashMap<&'static str, Instant>>);

impl FaultLog {
    const REMINDER: Duration = Duration::from_secs(600);

    pub fn report(&self, address: &Address, fault: &Fault) {
        let (mut said, cause) = (self.0.lock(), fault.cause.describe());
        if said
            .get(cause)
            .is_none_or(|at| at.elapsed() > Self::REMINDER)
        {
            said.insert(cause, Instant::now());
            drop(said);
            tracing::warn!(%address, "Redis {fault}");
        }
    }

    /// The cause that was logged last.
    pub fn last(&self) -> &'static str {
        self.0
            .lock()
            .iter()
            .max_by_key(|&(_, at)| at)
            .map_or("failed", |(cause, _)| cause)
    }

    pub fn recovered(&self, address: &Address) {
        self.0.lock().clear();
        tracing::info!(%address, "Redis is back");
    }
}
