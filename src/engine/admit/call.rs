//! One call to the origin, from when it asks for a place under the cap until it ends.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::sync::Notify;

use crate::engine::clock::Time;

/// For whom a place is wanted, the most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Caller,
    /// A fill inside another. It can run in the outer one's place, so it takes only a free one.
    Nested {
        in_refresh: bool,
    },
    /// A refresh or an audit.
    Refresh,
}

impl Need {
    pub fn is_refresh(self) -> bool {
        matches!(self, Self::Refresh | Self::Nested { in_refresh: true })
    }
}

pub(super) struct Call {
    pub need: Need,
    /// How many wait for its key. Zero unless its need is a caller's.
    pub callers: usize,
    /// When it was queued, or else when it was started.
    pub since: Time,
    /// Its fill timeout.
    pub timeout: Duration,
    /// Once it is started: how many calls its route had then.
    pub concurrency: usize,
    /// Whether it has outwaited `queue_wait`, with a place under the cap, for its route's pace.
    pub is_paced: bool,
    /// Whether it let its turn pass, and has not been polled since.
    pub is_parked: bool,
    pub signals: Arc<Signals>,
}

impl Call {
    pub fn new(need: Need, timeout: Duration, now: Time) -> Self {
        Self {
            need,
            callers: usize::from(need == Need::Caller),
            since: now,
            timeout,
            concurrency: 0,
            is_paced: false,
            is_parked: false,
            signals: Arc::default(),
        }
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        now >= self.since + self.timeout
    }
}

/// What the cap and the task that runs a call tell each other.
#[derive(Default)]
pub(crate) struct Signals {
    /// Its turn has come.
    pub called: Notify,
    /// It has taken its turn.
    pub started: Flag,
    /// The call has lost its place, and has to be dropped.
    pub stopped: Flag,
    /// Its own caller has hung up.
    pub deserted: Flag,
}

#[derive(Default)]
pub(crate) struct Flag(AtomicBool, Notify);

impl Flag {
    pub fn raise(&self) {
        self.0.store(true, SeqCst);
        self.1.notify_waiters();
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub async fn raised(&self) {
        let raised = pin!(self.1.notified());
        if !self.is_raised() {
            raised.await;
        }
    }
}
