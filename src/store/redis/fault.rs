//! Why a call to Redis failed, and what follows from that.

use std::{collections::HashMap, fmt, io, time::Duration};

use parking_lot::Mutex;
use redis::{ErrorKind, RedisError, ServerErrorKind};
use tokio::time::Instant;

use super::url::Address;
use crate::error::{StoreError, StoreErrorKind};

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub cause: Cause,
    detail: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    Unreachable,
    TimedOut,
    /// A dial is held up before it reaches the server. Holds the description.
    Slow(&'static str),
    Login,
    NoCredentials,
    Crowded,
    ReadOnly,
    Loading,
    Down,
    /// The breaker is open. Holds the kind of the failure that keeps it open.
    BreakerOpen(StoreErrorKind),
    Full,
    Forbidden,
    NoPubSub,
    NotStandalone,
    NamesReplica,
    Unexpected,
    NoScript,
    /// The keys are in different slots.
    CrossSlot,
    /// The slot is migrating, and only some of the call's keys have moved.
    Migrating,
    /// A redirect. `asking` is set for `ASK`, while the slot is still migrating to that server.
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
                | Self::Slow(_)
                | Self::Login
                | Self::NoCredentials
                | Self::Crowded
                | Self::ReadOnly
                | Self::Loading
                | Self::Down
        )
    }

    /// Whether a new connection may do better. After `READONLY`, the name may lead to a new
    /// primary.
    pub fn ends_connection(&self) -> bool {
        matches!(
            self,
            Self::Unreachable | Self::Login | Self::Crowded | Self::ReadOnly
        )
    }

    pub fn kind(&self) -> StoreErrorKind {
        match self {
            Self::Unreachable => StoreErrorKind::Unreachable,
            Self::TimedOut | Self::Slow(_) => StoreErrorKind::TimedOut,
            Self::Login | Self::NoCredentials | Self::Forbidden => StoreErrorKind::Denied,
            Self::Crowded
            | Self::ReadOnly
            | Self::Loading
            | Self::Down
            | Self::NamesReplica
            | Self::Migrating
            | Self::Moved { .. } => StoreErrorKind::Unavailable,
            Self::Full => StoreErrorKind::Full,
            Self::BreakerOpen(kind) => *kind,
            Self::NoPubSub
            | Self::NotStandalone
            | Self::Unexpected
            | Self::NoScript
            | Self::CrossSlot => StoreErrorKind::Other,
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Unreachable => "cannot be reached",
            Self::TimedOut => "timed out",
            Self::Slow(description) => description,
            Self::Login => "refused the user name or password",
            Self::NoCredentials => "cannot be used, because the credentials provider failed",
            Self::Crowded => "has too many clients",
            Self::ReadOnly => "is read-only",
            Self::Loading => "is still loading its data",
            Self::Down => "is not serving",
            Self::BreakerOpen(_) => "is being skipped",
            Self::Full => "is out of memory",
            Self::Forbidden => "denies an ACL permission",
            Self::NoPubSub => "has no working pub/sub, so waiters poll",
            Self::NamesReplica => "Sentinel names a replica as the primary",
            Self::CrossSlot => "keeps keys with the same hash tag in different slots",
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
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            detail: None,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        RedisError::from(error).into()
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
                to: Address::Tcp {
                    host: host.to_owned(),
                    port,
                },
                asking,
            }
        } else if error.is_timeout() {
            Cause::TimedOut
        } else if error.is_io_error() || error.kind() == ErrorKind::Parse {
            Cause::Unreachable
        } else if says(&["max number of clients"]) {
            Cause::Crowded
        } else if says(&["NOAUTH", "WRONGPASS", "unauthenticated", "DENIED"]) {
            Cause::Login
        } else if says(&["NOSCRIPT"]) {
            Cause::NoScript
        } else if says(&["TRYAGAIN"]) {
            Cause::Migrating
        } else if says(&["CROSSSLOT"]) {
            Cause::CrossSlot
        } else if says(&["READONLY", "MASTERDOWN"]) {
            Cause::ReadOnly
        } else if says(&["LOADING"]) {
            Cause::Loading
        } else if says(&["CLUSTERDOWN", "BUSY", "MISCONF", "NOREPLICAS"]) {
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
        Self::of_kind(fault.cause.kind(), format_args!("Redis {fault}"))
    }
}

/// Logs each cause once per outage, however many calls meet it.
#[derive(Default)]
pub(super) struct FaultLog(Mutex<HashMap<&'static str, (Instant, Cause)>>);

impl FaultLog {
    const REMINDER: Duration = Duration::from_secs(600);

    pub fn report(&self, address: &Address, fault: &Fault) {
        let (mut said, cause) = (self.0.lock(), fault.cause.describe());
        if said
            .get(cause)
            .is_none_or(|(at, _)| at.elapsed() > Self::REMINDER)
        {
            said.insert(cause, (Instant::now(), fault.cause.clone()));
            drop(said);
            tracing::warn!(%address, "Redis {fault}");
        }
    }

    /// Of the causes that open a breaker, the one that was logged last.
    pub fn outage(&self) -> Cause {
        let said = self.0.lock();
        let outages = said.values().filter(|(_, cause)| cause.trips_breaker());
        let last = outages.max_by_key(|(at, _)| at);
        last.map_or(Cause::Down, |(_, cause)| cause.clone())
    }

    pub fn recovered(&self, address: &Address) {
        self.0.lock().clear();
        tracing::info!(%address, "Redis is back");
    }
}
