//! The calls of one route that wait to be sent, and which of them goes next.
//!
//! A short queue is first come, first served. Once callers give up or wait long, the queue is
//! *standing*, and its oldest calls are the likeliest to be answered too late. Then the key with the
//! most callers goes first, and among equals the newest.

use std::collections::{BTreeMap, BTreeSet};

use super::{call::Call, pace::Demand};

#[derive(Default)]
pub(super) struct Queue {
    /// By number, which is the order of arrival.
    calls: BTreeMap<u64, Call>,
    /// The calls that have callers, by how many and then by number.
    by_callers: BTreeSet<(usize, u64)>,
    is_standing: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn demand(&self) -> Demand {
        match (self.by_callers.is_empty(), self.is_standing) {
            (true, _) => Demand::Met,
            (false, false) => Demand::Queueing,
            (false, true) => Demand::Standing,
        }
    }

    pub fn get(&self, number: u64) -> Option<&Call> {
        self.calls.get(&number)
    }

    pub fn push(&mut self, number: u64, call: Call) {
        if call.callers > 0 {
            self.by_callers.insert((call.callers, number));
        }
        self.calls.insert(number, call);
    }

    pub fn remove(&mut self, number: u64) -> Option<Call> {
        let call = self.calls.remove(&number)?;
        self.by_callers.remove(&(call.callers, number));
        self.is_standing &= !self.by_callers.is_empty();
        Some(call)
    }

    pub fn update(&mut self, number: u64, change: impl FnOnce(&mut Call)) {
        if let Some(mut call) = self.calls.remove(&number) {
            self.by_callers.remove(&(call.callers, number));
            change(&mut call);
            self.push(number, call);
        }
    }

    /// Notes that a caller has given up or waited long. That holds until no caller waits.
    pub fn stand(&mut self) {
        self.is_standing = !self.by_callers.is_empty();
    }

    /// The call that goes next. One without callers goes after all that have some, if it `fits`.
    pub fn next(&self, fits: impl Fn(&Call) -> bool) -> Option<(u64, &Call)> {
        let mut calls = self.calls.iter().map(|(&number, call)| (number, call));
        match self.by_callers.last() {
            Some(&(_, number)) if self.is_standing => Some((number, self.get(number)?)),
            Some(_) => calls.find(|(_, call)| call.callers > 0),
            None => calls.find(|(_, call)| fits(call)),
        }
    }
}
