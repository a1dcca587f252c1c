//! The calls of one route that wait to be sent, and which of them goes next.
//!
//! A short queue is first come, first served. Once callers give up or wait long, the queue is
//! *standing*, and its oldest calls are the likeliest to be answered too late. Then the key with the
//! most callers goes first, and among equals the newest.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    call::{Call, Need},
    pace::Demand,
};

#[derive(Default)]
pub(super) struct Queue {
    /// By number, which is the order of arrival.
    calls: BTreeMap<u64, Call>,
    /// Those that are not parked, by their need.
    by_need: BTreeSet<(Need, u64)>,
    /// Those of them that are for callers, by how many.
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
        if !call.is_parked {
            self.by_need.insert((call.need, number));
            let callers = (call.need == Need::Caller).then_some((call.callers, number));
            self.by_callers.extend(callers);
        }
        self.calls.insert(number, call);
    }

    pub fn remove(&mut self, number: u64) -> Option<Call> {
        let call = self.calls.remove(&number)?;
        self.by_need.remove(&(call.need, number));
        self.by_callers.remove(&(call.callers, number));
        self.is_standing &= !self.by_callers.is_empty();
        Some(call)
    }

    pub fn update(&mut self, number: u64, change: impl FnOnce(&mut Call)) {
        let is_standing = self.is_standing;
        if let Some(mut call) = self.remove(number) {
            change(&mut call);
            self.push(number, call);
        }
        self.is_standing = is_standing;
    }

    /// Notes that a caller has given up or waited long. That holds until no caller waits.
    pub fn stand(&mut self) {
        self.is_standing = !self.by_callers.is_empty();
    }

    pub fn next(&self) -> Option<(u64, &Call)> {
        let number = match self.by_callers.last() {
            Some(&(_, number)) if self.is_standing => number,
            _ => self.by_need.first()?.1,
        };
        Some((number, self.get(number)?))
    }
}
