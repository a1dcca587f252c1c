//! A caller that waits on a flight, and which entries it takes.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Engine, entry::Entry, fetch::Lookup, hit::Source, key::Key, lead::Lead, log::Arrival};
use crate::observe::Reason;

/// The failed fills that a waiter sits through before it calls the origin itself.
const MAX_FAILURES: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Read,
    /// Takes an entry, but cannot lead a fill.
    Peek,
    /// Has answered its caller already, and wants the entry with this id replaced.
    Refresh(u64),
    /// Takes no entry: it is here to lead.
    Rebuild,
}

/// How a wait ends.
pub(super) enum Signal {
    Serve(Arc<Entry>, Source),
    /// The fill failed or was shed, and this expired entry stands in.
    Fallback(Arc<Entry>),
    /// The entry here is another variant; this waiter's is under that key.
    Elsewhere(Box<Key>),
    Lead(Box<Lead>),
    /// Go to the origin, outside the cap.
    Pass(Reason),
    /// Go to the origin, under the cap.
    GiveUp,
    Shed,
}

/// What a flight sends a waiter.
pub(super) enum Wake {
    Signal(Signal),
    /// The flight takes the lead back from a caller that is alive but not being polled.
    Offer(Arc<Mutex<Option<Lead>>>),
}

pub(super) struct Waiter {
    pub lookup: Arc<Lookup>,
    pub arrival: Arrival,
    /// Whether it runs inside a fill that holds a permit.
    pub nested: bool,
    pub failures: u8,
    pub reply: oneshot::Sender<Wake>,
}

impl Waiter {
    /// What `entry` means for this waiter; `None` if it has to wait for another.
    pub fn offer(&self, engine: &Engine, entry: &Arc<Entry>, source: Source) -> Option<Signal> {
        if !self.lookup.codec.fits(entry) {
            return None;
        }
        if let Some(key) = self.other_variant(engine, entry) {
            return Some(Signal::Elsewhere(Box::new(key)));
        }
        // Judged by the time it came: what was fresh during its wait is fresh enough.
        let came = self.arrival.time;
        let fresh = came < entry.fresh_until;
        let wanted = match self.lookup.role {
            Role::Read | Role::Peek => entry.is_servable(&self.lookup.policy, came),
            Role::Refresh(replaced) => fresh && entry.head.id != replaced,
            Role::Rebuild => false,
        };
        (wanted && engine.log.accepts(&self.arrival, entry))
            .then(|| Signal::Serve(entry.clone(), if fresh { source } else { Source::Stale }))
    }

    /// The expired entry, if it may stand in for a fill that failed.
    pub fn fallback(&self, engine: &Engine, entry: Option<&Arc<Entry>>) -> Option<Arc<Entry>> {
        let entry = entry.filter(|entry| {
            matches!(self.lookup.role, Role::Read | Role::Peek)
                && self.lookup.codec.fits(entry)
                && entry.is_fallback(&self.lookup.policy, engine.clock.now())
                && self.other_variant(engine, entry).is_none()
                && engine.log.accepts(&self.arrival, entry)
        });
        entry.cloned()
    }

    /// Counts a fill in this process that gave it nothing.
    pub fn strike(&mut self) -> Option<Signal> {
        self.failures = self.failures.saturating_add(1);
        let spent = match self.lookup.role {
            Role::Read | Role::Peek => self.failures >= MAX_FAILURES,
            Role::Refresh(_) => true,
            Role::Rebuild => false,
        };
        spent.then_some(Signal::GiveUp)
    }

    pub fn can_lead(&self) -> bool {
        self.lookup.role != Role::Peek && !self.reply.is_closed()
    }

    fn other_variant(&self, engine: &Engine, entry: &Entry) -> Option<Key> {
        let variant = entry.head.variant.as_ref()?;
        Some(self.lookup.selected(&variant.names)).filter(|key| !variant.is(key, &engine.hasher))
    }
}
