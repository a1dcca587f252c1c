//! A flight's dealings with its waiters.

use std::{mem, sync::Arc};

use super::{Flight, patience::Patience};
use crate::{
    engine::{
        entry::Entry,
        fetch::Lookup,
        flights::Gate,
        hit::Source,
        waiter::{Role, Signal, Waiter, Wake},
    },
    observe::Reason,
};

impl Flight {
    /// What the longest waiter is looking for. Without waiters, the flight ends.
    pub(super) fn first_lookup(&mut self) -> Option<Arc<Lookup>> {
        let mut flights = self.engine.flights.shard(self.key);
        let waiters = &mut flights.get_mut(&self.key)?.waiters;
        while let Some(waiter) = waiters.front() {
            if !waiter.reply.is_closed() {
                return Some(waiter.lookup.clone());
            }
            waiters.pop_front();
        }
        let gate = flights.remove(&self.key);
        drop(flights);
        drop(gate);
        self.landed = true;
        None
    }

    /// Makes `entry` the known one, and gives the number of waiters that took it.
    pub(super) fn offer(&mut self, entry: Arc<Entry>, source: Source) -> usize {
        self.gate(|gate| gate.known.replace((entry.clone(), source)));
        let taken = self.dismiss(|waiter| waiter.offer(&self.engine, &entry, source));
        if taken > 0 {
            self.patience = Patience::default();
        }
        taken
    }

    /// After a failure: the expired entry to those who may have it, `otherwise` to the rest.
    pub(super) fn fall_back(&self, mut otherwise: impl FnMut(&mut Waiter) -> Option<Signal>) {
        let known = self.known().map(|(entry, _)| entry);
        self.dismiss(|waiter| {
            waiter
                .fallback(&self.engine, known.as_ref())
                .map(Signal::Fallback)
                .or_else(|| otherwise(waiter))
        });
    }

    pub(super) fn dismiss_peekers(&self) {
        self.dismiss(|waiter| {
            (waiter.lookup.role == Role::Peek).then_some(Signal::Pass(Reason::Head))
        });
    }

    /// Ends the wait of each waiter that `decide` has a signal for, and gives their number.
    pub(super) fn dismiss(&self, mut decide: impl FnMut(&mut Waiter) -> Option<Signal>) -> usize {
        // Taken out of the gate, so that a big herd does not hold up the other keys of its shard.
        let mut waiters = self
            .gate(|gate| mem::take(&mut gate.waiters))
            .unwrap_or_default();
        let before = waiters.len();
        for _ in 0..before {
            let Some(mut waiter) = waiters.pop_front() else {
                break;
            };
            match decide(&mut waiter) {
                Some(signal) => drop(waiter.reply.send(Wake::Signal(signal))),
                None => waiters.push_back(waiter),
            }
        }
        let dismissed = before - waiters.len();
        if !waiters.is_empty() {
            self.gate(|gate| {
                waiters.append(&mut gate.waiters);
                gate.waiters = waiters;
            });
        }
        dismissed
    }

    pub(super) fn take_waiter(&self, suits: impl Fn(&Waiter) -> bool) -> Option<Waiter> {
        self.gate(|gate| {
            let at = gate
                .waiters
                .iter()
                .position(|waiter| suits(waiter) && waiter.can_lead())?;
            gate.waiters.remove(at)
        })?
    }

    pub(super) fn known(&self) -> Option<(Arc<Entry>, Source)> {
        self.gate(|gate| gate.known.clone())?
    }

    fn gate<T>(&self, visit: impl FnOnce(&mut Gate) -> T) -> Option<T> {
        self.engine
            .flights
            .shard(self.key)
            .get_mut(&self.key)
            .map(visit)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if !self.landed {
            // Dropped outside the lock; its waiters then call the origin themselves.
            let gate = self.engine.flights.shard(self.key).remove(&self.key);
            drop(gate);
        }
    }
}
