//! The origin cap: which calls run, which wait, and which have to go. It has no clock and no task.
//!
//! A call that was sent is left to end, since dropping it would not stop the origin's work. The one
//! exception is a [stuck](Route::stuck) call whose place is needed. Stuck calls together keep half
//! of the cap, and refreshes together get at most half.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use super::{
    call::{Call, Need},
    latency::{Reply, Sample},
    route::{Route, Routes, STALL},
};
use crate::{engine::clock::Time, settings::Settings};

#[derive(Clone, Copy)]
pub(super) struct CallId {
    route: usize,
    /// How many calls came before it.
    pub number: u64,
}

/// What a queued call has to do.
#[derive(Debug, PartialEq)]
pub(super) enum Review {
    Start,
    /// Ask again then, or when it is called.
    Wait(Time),
    Shed,
}

pub(super) struct Cap {
    size: usize,
    queue_wait: Duration,
    paces: bool,
    routes: Routes,
    running: usize,
    /// Those of the running calls that are refreshes.
    refreshes: usize,
    arrived: u64,
    departed: u64,
    /// The calls whose turn has come, each with the time by which it has to take it.
    called: VecDeque<(Time, CallId)>,
}

impl Cap {
    pub fn new(settings: &Settings) -> Self {
        Self {
            size: settings.max_origin_calls,
            queue_wait: settings.queue_wait,
            paces: settings.pacing,
            routes: Routes::default(),
            running: 0,
            refreshes: 0,
            arrived: 0,
            departed: 0,
            called: VecDeque::new(),
        }
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes.all
    }

    pub fn route_of(&self, id: CallId) -> &Route {
        &self.routes.all[id.route]
    }

    /// Starts a call, or queues it.
    pub fn enter(&mut self, route: &str, call: Call, now: Time) -> CallId {
        let id = CallId {
            route: self.routes.find(route, self.size, now),
            number: self.arrived,
        };
        self.arrived += 1;
        let route = &mut self.routes.all[id.route];
        if route.is_idle() {
            route.pace.resume(now);
        }
        if self.admits(self.route_of(id), &call, now) {
            call.signals.started.raise();
            self.start(id, call, now);
        } else {
            self.routes.all[id.route].queue.push(id.number, call);
        }
        id
    }

    /// Says how many callers wait for a queued call now.
    pub fn count_callers(&mut self, id: CallId, callers: usize) {
        let queue = &mut self.routes.all[id.route].queue;
        queue.update(id.number, |call| call.callers = callers.max(1));
    }

    pub fn note_giving_up(&mut self, id: CallId) {
        self.routes.all[id.route].queue.stand();
    }

    /// Looks after a call that was queued.
    pub fn review(&mut self, id: CallId, now: Time) -> Review {
        let route = &mut self.routes.all[id.route];
        if route.queue.get(id.number).is_some_and(|it| it.is_parked) {
            let wake = |call: &mut Call| (call.is_parked, call.since) = (false, now);
            route.queue.update(id.number, wake);
        }
        route.pace.nudge(route.running.len(), now);
        if !route.running.contains_key(&id.number) {
            self.park(now);
            self.dispatch(now);
        }
        let (route, again) = (self.route_of(id), now + STALL / 2);
        let Some(call) = route.queue.get(id.number) else {
            let call = route.running.get(&id.number);
            call.inspect(|it| it.signals.started.raise());
            return Review::Start;
        };
        let (need, until, limit) = (
            call.need,
            call.since + self.queue_wait,
            call.since + call.timeout,
        );
        // Without a pace, it would be at the origin by now if this few had come before it.
        let has_place = id.number < self.departed.saturating_add(self.size as u64);
        let is_full = self.running >= self.size || self.is_held_to_its_share(route, now);
        let is_paced = call.is_paced || (has_place && !is_full);
        match need {
            _ if self.make_room(id, now) => return Review::Wait(again),
            Need::Nested { .. } => return Review::Wait(again),
            _ if now < until => return Review::Wait(until.min(again)),
            Need::Refresh => return Review::Shed,
            Need::Caller => {}
        }
        let queue = &mut self.routes.all[id.route].queue;
        queue.stand();
        if is_paced && now < limit {
            queue.update(id.number, |call| call.is_paced = true);
            Review::Wait(limit.min(again))
        } else if is_paced && !is_full {
            // The pace has held it for as long as it may, and sheds nobody.
            self.start_queued(id, now);
            self.review(id, now)
        } else if self.retry(id.route, now) {
            Review::Wait(again)
        } else {
            Review::Shed
        }
    }

    /// Notes how a running call ended. It keeps its place until it leaves.
    pub fn report(&mut self, id: CallId, reply: Reply, took: Duration, now: Time) {
        let route = &mut self.routes.all[id.route];
        let Some(call) = route.running.get(&id.number) else {
            return;
        };
        match reply {
            Reply::None => route.queue.stand(),
            _ => (route.progressed, route.has_yielded) = (now, false),
        }
        if self.paces {
            let sample = Sample {
                began: call.since,
                concurrency: call.concurrency,
                took,
                reply,
            };
            let (running, demand) = (route.running.len(), route.queue.demand());
            route.pace.record(sample, running, demand, now);
        }
    }

    /// Forgets a call, running or queued, and starts those that can run now.
    pub fn leave(&mut self, id: CallId, now: Time) {
        let queue = &mut self.routes.all[id.route].queue;
        if let Some(call) = queue.remove(id.number) {
            self.departed += 1;
            if call.need == Need::Caller && now > call.since {
                queue.stand();
            }
        } else if self.remove(id).is_some() {
            self.departed += 1;
            self.park(now);
            self.dispatch(now);
        }
    }

    fn half(&self) -> usize {
        self.size.div_ceil(2)
    }

    fn stuck(&self, now: Time) -> usize {
        self.routes().iter().map(|it| it.stuck(now).count()).sum()
    }

    /// A route does not take back the places that it gave up.
    fn is_held_to_its_share(&self, route: &Route, now: Time) -> bool {
        route.has_yielded && !route.running.is_empty() && self.stuck(now) >= self.half()
    }

    fn has_room_for(&self, call: &Call) -> bool {
        !call.need.is_refresh() || self.refreshes < (self.size / 2).max(1)
    }

    fn admits(&self, route: &Route, call: &Call, now: Time) -> bool {
        self.running < self.size
            && self.has_room_for(call)
            && !route.is_at_its_pace()
            && !self.is_held_to_its_share(route, now)
    }

    /// Starts queued calls while any can run: callers' first, from the route that has the fewest.
    fn dispatch(&mut self, now: Time) {
        while self.running < self.size && self.arrived - self.departed > self.running as u64 {
            let ready = self.routes().iter().enumerate().filter_map(|(at, route)| {
                let (number, call) = route.queue.next()?;
                let order = (call.need != Need::Caller, route.running.len(), number);
                (self.admits(route, call, now)).then_some((order, CallId { route: at, number }))
            });
            match ready.min_by_key(|(order, _)| *order) {
                Some((_, id)) => self.start_queued(id, now),
                None => return,
            }
        }
    }

    /// Queues again the calls that have let their turn pass. A buffered stream does not poll its
    /// futures while its consumer is busy, and the consumer may need their places.
    fn park(&mut self, now: Time) {
        while let Some(&(due, id)) = self.called.front()
            && due <= now
        {
            self.called.pop_front();
            let call = self.route_of(id).running.get(&id.number);
            if call.is_some_and(|it| !it.signals.started.is_raised())
                && let Some(mut call) = self.remove(id)
            {
                call.is_parked = true;
                self.routes.all[id.route].queue.push(id.number, call);
            }
        }
    }

    /// Stops a call that hangs if it is in the way of a queued one, and says whether it did. The
    /// place is free once that call has left.
    fn make_room(&mut self, id: CallId, now: Time) -> bool {
        let route = self.route_of(id);
        let is_larger = |other: &Route| other.running.len() > route.running.len() + 1;
        let victim = route.queue.get(id.number).and_then(|call| match call.need {
            _ if route.has_yielded || route.is_at_its_pace() => None,
            Need::Caller if self.running >= self.size && self.stuck(now) > self.half() => {
                self.victim(now, |other, _| is_larger(other))
            }
            Need::Refresh if !self.has_room_for(call) => self.victim(now, |other, call| {
                is_larger(other) && call.need.is_refresh()
            }),
            _ => None,
        });
        if let Some(victim) = victim {
            self.routes.all[victim.route].has_yielded = true;
            self.stop(victim);
        }
        victim.is_some()
    }

    /// Now and then stops one of a route's calls if overdue ones fill its share, and says whether it
    /// did. The route could not otherwise find out that its origin is back.
    fn retry(&mut self, at: usize, now: Time) -> bool {
        let route = &self.routes.all[at];
        let overdue = || route.stuck(now).filter(|(_, it)| it.is_overdue(now));
        let is_due = self.size > 1 && now.since(route.retried) >= STALL;
        let victim = overdue().nth(self.half() - 1).filter(|_| is_due);
        let Some((number, _)) = victim else {
            return false;
        };
        self.routes.all[at].retried = now;
        self.stop(CallId { route: at, number });
        true
    }

    /// The stuck call that it costs least to drop, in the route that has the most calls.
    fn victim(&self, now: Time, suits: impl Fn(&Route, &Call) -> bool) -> Option<CallId> {
        let calls = self.routes().iter().enumerate().flat_map(|(at, route)| {
            let calls = route.stuck(now).filter(|(_, call)| suits(route, call));
            calls.map(move |(number, call)| {
                let is_wanted = call.callers > 0 && !call.signals.deserted.is_raised();
                let cost = (Reverse(route.running.len()), is_wanted, Reverse(call.since));
                (cost, CallId { route: at, number })
            })
        });
        calls.min_by_key(|(cost, _)| *cost).map(|(_, id)| id)
    }

    fn start_queued(&mut self, id: CallId, now: Time) {
        if let Some(call) = self.routes.all[id.route].queue.remove(id.number) {
            call.signals.called.notify_waiters();
            self.called.push_back((now + STALL / 2, id));
            self.start(id, call, now);
        }
    }

    fn start(&mut self, id: CallId, mut call: Call, now: Time) {
        let route = &mut self.routes.all[id.route];
        if route.running.is_empty() {
            route.progressed = now;
        }
        (call.since, call.concurrency) = (now, route.running.len() + 1);
        self.running += 1;
        self.refreshes += usize::from(call.need.is_refresh());
        route.running.insert(id.number, call);
    }

    fn stop(&self, id: CallId) {
        if let Some(call) = self.route_of(id).running.get(&id.number) {
            call.signals.stopped.raise();
        }
    }

    fn remove(&mut self, id: CallId) -> Option<Call> {
        let call = self.routes.all[id.route].running.remove(&id.number)?;
        self.running -= 1;
        self.refreshes -= usize::from(call.need.is_refresh());
        Some(call)
    }
}
