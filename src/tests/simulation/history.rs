//! What happened in a run, as clients, the origin and the network saw it.

use std::{fmt, time::Duration};

use super::{
    plan::{Resource, Route, Step},
    promises::Violation,
};
use crate::store::KeyHash;

/// `tick` orders what happens at the same time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EventTime {
    pub tick: u64,
    pub at: Duration,
}

impl fmt::Debug for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}ms#{}", self.at.as_millis(), self.tick)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Query {
    pub resource: Resource,
    pub user: Option<u8>,
    pub language: u8,
    pub head: bool,
}

impl Query {
    /// Whether a response to it may be given to anybody else.
    pub fn fills(self) -> bool {
        !self.head && self.user.is_some() == self.resource.route.has_users()
    }

    pub fn wants_same(self, other: Self) -> bool {
        (self.resource, self.user) == (other.resource, other.user)
            && (self.resource.route != Route::Varied || self.language == other.language)
    }
}

#[derive(Debug)]
pub(super) struct Read {
    pub process: usize,
    pub query: Query,
    pub began: EventTime,
    pub ended: Option<EventTime>,
    pub answer: Option<Answer>,
    /// Its `Cache-Status`.
    pub status: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    /// The response, error or panic of this fill.
    Fill(usize),
    Rejected,
    Shed,
    HungUp,
}

/// A call to the origin.
#[derive(Debug)]
pub(super) struct Fill {
    pub process: usize,
    /// The read whose request it used.
    pub read: usize,
    pub query: Query,
    pub tag: u8,
    pub outcome: FillEnd,
    pub pace: Pace,
    /// The fills whose results a page was built from.
    pub parts: Vec<usize>,
    pub began: EventTime,
    pub ended: EventTime,
    /// When the store took its result.
    pub written: Option<EventTime>,
    /// The key whose lease it was written under.
    pub leased: Option<Leased>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Leased(pub KeyHash);

impl fmt::Debug for Leased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}{:02x}", self.0.0[0], self.0.0[1])
    }
}

impl Fill {
    /// When its entry's life began, at the latest.
    pub fn stored(&self) -> Duration {
        self.written.unwrap_or(self.ended).at
    }

    pub fn may_leave_a_marker(&self) -> bool {
        matches!(self.outcome, FillEnd::Private | FillEnd::Redirect)
            || self.pace == Pace::SlowWithoutLength
    }
}

/// How a body comes. A slow one outlasts `body_timeout`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Prompt,
    SlowWithLength,
    SlowWithoutLength,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FillEnd {
    Value,
    Absent,
    Private,
    Redirect,
    ServerError,
    /// A 503 with `no-store`.
    PrivateError,
    TooManyRequests,
    Error,
    Panic,
    Torn,
    /// The cache dropped the call before it ended.
    Dropped,
}

impl FillEnd {
    pub fn is_failure(self) -> bool {
        use FillEnd::*;
        matches!(
            self,
            ServerError | PrivateError | TooManyRequests | Error | Panic | Torn
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Path(Resource),
    Key(Resource),
    Tag(u8),
    /// All the resources of a route.
    Prefix(Route),
    All,
}

impl Target {
    fn covers(self, fill: &Fill) -> bool {
        match self {
            Self::Path(resource) | Self::Key(resource) => resource == fill.query.resource,
            Self::Tag(tag) => tag == fill.tag,
            Self::Prefix(route) => route == fill.query.resource.route,
            Self::All => true,
        }
    }
}

#[derive(Debug)]
pub(super) struct Invalidation {
    pub process: usize,
    pub target: Target,
    /// The user through whose view it was made.
    pub tenant: Option<u8>,
    pub is_soft: bool,
    pub called: EventTime,
    pub returned: EventTime,
    /// From when it binds the whole fleet: its return with `Ok`, or else its replay.
    pub settled: Option<EventTime>,
}

impl Invalidation {
    pub fn covers(&self, fill: &Fill) -> bool {
        let Query { resource, user, .. } = fill.query;
        let tenant = user.filter(|_| resource.route == Route::Tenanted);
        self.target.covers(fill) && (self.tenant.is_none() || self.tenant == tenant)
    }
}

/// A guard's answer that an id does not exist.
#[derive(Debug)]
pub(super) struct Rejection {
    pub id: usize,
    pub asked: EventTime,
}

#[derive(Debug)]
pub(super) struct Row {
    pub id: usize,
    /// When the guard was asked to add it.
    pub added: EventTime,
    pub visible: EventTime,
}

/// A sync, as its process saw it.
#[derive(Debug)]
pub(super) struct Contact {
    pub process: usize,
    pub sent: EventTime,
    pub ended: EventTime,
    pub failed: bool,
}

/// A time in which processes may not have been able to agree on one fill.
#[derive(Debug)]
pub(super) struct Trouble {
    pub cause: Cause,
    pub from: Duration,
    pub until: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Step(Step),
    FailedCall,
    /// Real time only: the machine held something up.
    Stall,
}

#[derive(Default)]
pub(super) struct History {
    pub ticks: u64,
    pub reads: Vec<Read>,
    pub fills: Vec<Fill>,
    /// Leases that ended in neither an entry nor a failure: the fill was shed or gave way,
    /// its status was particular to its request, or all who could lead it had hung up.
    pub given_back: Vec<(EventTime, Leased)>,
    pub invalidations: Vec<Invalidation>,
    pub rows: Vec<Row>,
    /// When rebuilds read the rows.
    pub scans: Vec<EventTime>,
    pub rejections: Vec<Rejection>,
    pub contacts: Vec<Contact>,
    pub troubles: Vec<Trouble>,
    /// What was plainly wrong as it happened.
    pub violations: Vec<Violation>,
}

impl History {
    pub fn number_of(&self, read: &Read) -> usize {
        self.reads.partition_point(|it| it.began < read.began)
    }

    /// A fill, and those that it was built from.
    pub fn sources<'a>(&'a self, fill: &'a Fill) -> impl Iterator<Item = &'a Fill> {
        let parts = fill.parts.iter().map(|&part| &self.fills[part]);
        [fill].into_iter().chain(parts)
    }

    /// Each read that got the result of a fill, with its number and that fill.
    pub fn served(&self) -> impl Iterator<Item = (usize, &Read, &Fill)> {
        let reads = self.reads.iter().enumerate();
        reads.filter_map(|(number, read)| match read.answer? {
            Answer::Fill(fill) => Some((number, read, &self.fills[fill])),
            _ => None,
        })
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(f: &mut fmt::Formatter<'_>, items: &[impl fmt::Debug]) -> fmt::Result {
            let mut items = items.iter().enumerate();
            items.try_for_each(|(number, item)| writeln!(f, "{number:4} {item:?}"))
        }
        list(f, &self.reads)?;
        list(f, &self.fills)?;
        list(f, &self.given_back)?;
        list(f, &self.invalidations)?;
        list(f, &self.rows)?;
        list(f, &self.scans)?;
        list(f, &self.rejections)?;
        list(f, &self.troubles)?;
        list(f, &self.contacts)
    }
}
