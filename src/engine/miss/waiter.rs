//! A request that waits for a key, and what it is told in the end.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    cap::Permit,
    context::FillContext,
    lookup::{Lookup, Role},
    ticket::Ticket,
};
use crate::{
    engine::{
        entry::{Entry, key::Key},
        hit::Source,
        log::Arrival,
        tiers::Tiers,
    },
    observe::Reason,
};

/// How a wait ends.
pub(super) enum Turn {
    Serve(Arc<Entry>, Source),
    /// The entry here is another variant; this waiter's is under that key.
    Elsewhere(Box<Key>),
    /// The ticket, unless the flight has taken it back because the waiter was not being polled.
    Fill(Arc<Mutex<Option<Box<Ticket>>>>),
    /// Go to the origin, outside the cap.
    Pass(Reason),
    /// Go to the origin, under the cap.
    Alone,
    /// The request gets neither an entry nor a ticket.
    Shed,
    /// Another request is filling the key, and this one does not wait.
    Busy,
}

/// The facts about a request that decide which entries it may have.
#[derive(Clone)]
pub(super) struct Seeker {
    pub lookup: Arc<Lookup>,
    pub arrival: Arrival,
    /// The fill that the request is nested in, if any.
    pub context: Option<Arc<FillContext>>,
}

pub(super) struct Waiter {
    pub seeker: Seeker,
    pub turn: oneshot::Sender<Turn>,
}

impl Seeker {
    /// A request that is not inside a fill.
    pub fn new(lookup: Arc<Lookup>, arrival: Arrival) -> Self {
        Self {
            lookup,
            arrival,
            context: None,
        }
    }

    /// What `entry` means for this request; `None` if it has to wait for another.
    pub fn offer(&self, tiers: &Tiers, entry: &Arc<Entry>, source: Source) -> Option<Turn> {
        if !self.lookup.codec.fits(entry) {
            return None;
        }
        if let Some(key) = self.lookup.elsewhere(tiers, entry) {
            return Some(Turn::Elsewhere(Box::new(key)));
        }
        // Judged as of the request's arrival: what was fresh during its wait is fresh enough.
        let came = self.arrival.time;
        let expiry = tiers
            .log
            .expiry(&self.arrival, entry, &self.lookup.policy)?;
        let fresh = came < expiry;
        let wanted = match self.lookup.role {
            Role::Read | Role::ReadOnly => entry.is_servable(&self.lookup.policy, expiry, came),
            Role::Refresh { replaces, .. } => fresh && entry.head.id != replaces,
            Role::Rebuild => false,
        };
        wanted.then(|| Turn::Serve(entry.clone(), if fresh { source } else { Source::Stale }))
    }

    /// The expired entry, if it may stand in for a fill that failed.
    pub fn fallback(&self, tiers: &Tiers, entry: Option<&Arc<Entry>>) -> Option<Arc<Entry>> {
        self.lookup.fallback_until(tiers, &self.arrival, entry?)?;
        entry.cloned()
    }

    /// The permit that the request can borrow from the fill that it is nested in.
    pub fn lender(&self, tiers: &Tiers) -> Option<Arc<Permit>> {
        self.context.as_ref()?.lender(tiers)
    }
}

impl Waiter {
    pub fn can_fill(&self) -> bool {
        self.seeker.lookup.role != Role::ReadOnly && !self.turn.is_closed()
    }
}
