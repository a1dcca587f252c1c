//! Why a call to Redis failed, and what follows from that.

use std::{fmt, io};

use redis::{ErrorKind, RedisError};

use self::Cause::*;
use super::url::Address;
use crate::error::{StoreError, StoreErrorKind as Kind};

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub cause: Cause,
    detail: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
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
    /// Holds the kind of the failure that keeps it open.
    BreakerOpen(Kind),
    Full,
    Forbidden,
    NoPubSub,
    NotStandalone,
    NamesReplica,
    Unexpected,
    NoScript,
    CrossSlot,
    /// The slot is migrating, and only some of the call's keys have moved.
    Migrating,
    /// A redirect, and whether it is an `ASK`: the slot is still migrating to that server.
    Moved(Address, bool),
}

/// What a refusal's text holds. Before Redis 7, an error inside a script has its code only there.
static REFUSALS: [(Cause, &[&str]); 10] = [
    (Crowded, &["max number of clients"]),
    (Login, &["NOAUTH", "WRONGPASS", "unauthenticated", "DENIED"]),
    (NoScript, &["NOSCRIPT"]),
    (Migrating, &["TRYAGAIN"]),
    (CrossSlot, &["CROSSSLOT"]),
    (ReadOnly, &["READONLY", "MASTERDOWN"]),
    (Loading, &["LOADING"]),
    (Down, &["CLUSTERDOWN", "BUSY", "MISCONF", "NOREPLICAS"]),
    (Full, &["OOM"]),
    (Forbidden, &["NOPERM", "ACL failure", "user executing"]),
];

impl Cause {
    /// Whether the server is of no use at present, rather than refusing one call.
    pub fn trips_breaker(&self) -> bool {
        self.ends_connection()
            || matches!(self, TimedOut | Slow(_) | NoCredentials | Loading | Down)
    }

    /// Whether a new connection may do better. After `READONLY`, the name may lead to a new primary.
    pub fn ends_connection(&self) -> bool {
        matches!(self, Unreachable | Login | Crowded | ReadOnly)
    }

    /// What users are told. The text follows the word "Redis".
    pub fn describe(&self) -> (Kind, &'static str) {
        use Kind::{Denied, Other, Unavailable};
        match self {
            Unreachable => (Kind::Unreachable, "cannot be reached"),
            TimedOut => (Kind::TimedOut, "timed out"),
            Slow(text) => (Kind::TimedOut, text),
            Login => (Denied, "refused the user name or password"),
            NoCredentials => (Denied, "cannot be used: the credentials provider failed"),
            Forbidden => (Denied, "denies an ACL permission"),
            Crowded => (Unavailable, "has too many clients"),
            ReadOnly => (Unavailable, "is read-only"),
            Loading => (Unavailable, "is still loading its data"),
            Down => (Unavailable, "is not serving"),
            NamesReplica => (Unavailable, "Sentinel names a replica as the primary"),
            Migrating | Moved(..) => (Unavailable, "is moving the key's slot"),
            BreakerOpen(kind) => (*kind, "is being skipped"),
            Full => (Kind::Full, "is out of memory"),
            NoPubSub => (Other, "has no working pub/sub, so waiters poll"),
            CrossSlot => (Other, "keeps keys of one hash tag in different slots"),
            NotStandalone => (Other, "is a cluster node, so use a redis+cluster:// URL"),
            Unexpected | NoScript => (Other, "gave an unexpected reply"),
        }
    }

    fn of(error: &RedisError) -> Self {
        let (text, code) = (error.to_string(), error.code());
        let says = |&word: &&str| code == Some(word) || text.contains(word);
        if let Some((address, _)) = error.redirect_node()
            && let Some((host, port)) = address.rsplit_once(':')
            && let Ok(port) = port.parse()
        {
            Moved(Address::Tcp(host.into(), port), code == Some("ASK"))
        } else if error.is_timeout() {
            TimedOut
        } else if error.is_io_error() || error.kind() == ErrorKind::Parse {
            Unreachable
        } else {
            let known = REFUSALS.iter().find(|(_, words)| words.iter().any(says));
            known.map_or(Unexpected, |(cause, _)| cause.clone())
        }
    }
}

impl Fault {
    pub fn new(cause: Cause, detail: impl fmt::Display) -> Self {
        let detail = Some(detail.to_string());
        Self { cause, detail }
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        let detail = None;
        Self { cause, detail }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        RedisError::from(error).into()
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        Self::new(Cause::of(&error), error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.describe().1)?;
        self.detail.iter().try_for_each(|it| write!(f, ": {it}"))
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        Self::of_kind(fault.cause.describe().0, format_args!("Redis {fault}"))
    }
}
