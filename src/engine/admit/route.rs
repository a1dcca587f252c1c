//! The routes that share the cap, each with its calls and its pace.

use std::{collections::BTreeMap, time::Duration};

use super::{call::Call, pace::Pace, queue::Queue};
use crate::{engine::clock::Time, observe::RouteStats};

/// The most routes that are told apart. Any more, and those with longer names, share one.
const MAX_ROUTES: usize = 256;
const MAX_NAME: usize = 128;
const OTHER: &str = "(other)";

/// A route whose calls have had no answer for this long is stalled.
pub(super) const STALL: Duration = Duration::from_secs(1);

pub(super) struct Route {
    pub name: Box<str>,
    pub pace: Pace,
    pub queue: Queue,
    /// The calls at the origin, by number.
    pub running: BTreeMap<u64, Call>,
    /// When a call last had an answer, or the route sent its first after a time without any.
    pub progressed: Time,
    /// Whether it has had to give up a place since its last answer.
    pub has_yielded: bool,
    /// When it last replaced an overdue call of its own.
    pub retried: Time,
}

impl Route {
    pub fn is_stalled(&self, now: Time) -> bool {
        !self.running.is_empty() && now.since(self.progressed) >= STALL
    }

    /// The calls that are not expected to end: all if the route is stalled, and else the overdue.
    pub fn stuck(&self, now: Time) -> impl Iterator<Item = (u64, &Call)> {
        let is_stalled = self.is_stalled(now);
        let calls = self.running.iter().map(|(&number, call)| (number, call));
        calls
            .filter(move |(_, call)| is_stalled || call.is_overdue(now))
            .filter(|(_, it)| it.signals.started.is_raised() && !it.signals.stopped.is_raised())
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.queue.len() == 0
    }

    pub fn is_at_its_pace(&self) -> bool {
        self.running.len() >= self.pace.limit()
    }

    pub fn is_held_back(&self) -> bool {
        self.queue.len() > 0 || self.pace.is_below_the_cap()
    }

    pub fn stats(&self) -> RouteStats {
        RouteStats {
            pace: self.pace.limit() as u64,
            running: self.running.len() as u64,
            queued: self.queue.len() as u64,
        }
    }
}

#[derive(Default)]
pub(super) struct Routes {
    pub all: Vec<Route>,
    by_name: BTreeMap<Box<str>, usize>,
}

impl Routes {
    /// The index of the route with this name. A new one may replace the longest idle.
    pub fn find(&mut self, name: &str, cap: usize, now: Time) -> usize {
        if let Some(&at) = self.by_name.get(name) {
            return at;
        }
        let idle = || {
            let idle = self.all.iter().enumerate().filter(|(_, it)| it.is_idle());
            idle.min_by_key(|(_, it)| it.progressed).map(|(at, _)| at)
        };
        let at = match self.all.len() {
            len if len < MAX_ROUTES => Some(len),
            len => idle().or((name == OTHER).then_some(len)),
        };
        let Some(at) = at.filter(|_| name.len() <= MAX_NAME) else {
            return self.find(OTHER, cap, now);
        };
        let route = Route {
            name: name.into(),
            pace: Pace::new(cap, now),
            queue: Queue::default(),
            running: BTreeMap::new(),
            progressed: now,
            has_yielded: false,
            retried: Time::DAWN,
        };
        match self.all.get_mut(at) {
            Some(old) => _ = self.by_name.remove(&std::mem::replace(old, route).name),
            None => self.all.push(route),
        }
        self.by_name.insert(name.into(), at);
        at
    }
}
