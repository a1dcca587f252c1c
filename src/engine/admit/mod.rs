//! Who may call the origin now.
//!
//! The [`cap`] bounds the calls of a process, and shares them out among its [routes](route). Below
//! that, each route has a [`pace`], which follows what its origin can take, and a [`queue`]. Those
//! are pure rules. This file gives them a lock and a clock, and [`permit`] has what a call holds.

mod call;
mod cap;
mod latency;
mod pace;
mod permit;
mod queue;
mod route;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use self::{
    call::Call,
    cap::{CallId, Cap, Review},
    permit::Place,
};
pub(super) use self::{
    call::{Need, Signals},
    latency::Reply,
    permit::{Permit, Queued},
};
use super::clock::{Clock, Time};
use crate::{
    observe::{Meter, RouteStats},
    settings::Settings,
};

pub(super) struct Gate {
    cap: Mutex<Cap>,
    clock: Clock,
    meter: Arc<Meter>,
}

impl Gate {
    pub fn new(settings: &Settings, clock: Clock, meter: Arc<Meter>) -> Arc<Self> {
        let cap = Mutex::new(Cap::new(settings));
        Arc::new(Self { cap, clock, meter })
    }

    /// Gives a permit at once, or a place in the queue for one. A fill inside another, whose permit
    /// is `lender`, may borrow that.
    pub fn ask(
        self: &Arc<Self>,
        route: &str,
        need: Need,
        timeout: Duration,
        lender: Option<Arc<Permit>>,
    ) -> Result<Arc<Permit>, Queued> {
        if let Some(loan) = lender.as_ref().and_then(Permit::try_lend) {
            return Ok(loan);
        }
        let need = lender.as_ref().map_or(need, |lender| Need::Nested {
            in_refresh: lender.is_refresh(),
        });
        let now = self.clock.now();
        let call = Call::new(need, timeout, now);
        let signals = call.signals.clone();
        let id = self.cap.lock().enter(route, call, now);
        Place::new(self.clone(), id, need, signals).into_permit(lender)
    }

    pub fn stats(&self) -> BTreeMap<String, RouteStats> {
        let cap = self.cap.lock();
        let routes = cap.routes().iter();
        routes.map(|it| (it.name.to_string(), it.stats())).collect()
    }

    /// Applies a rule to a call, and tells the metrics how that leaves its route.
    fn apply<T>(&self, id: CallId, rule: impl FnOnce(&mut Cap, Time) -> T) -> T {
        let mut cap = self.cap.lock();
        let result = rule(&mut cap, self.clock.now());
        let route = cap.route_of(id);
        self.meter
            .route(&route.name, route.stats(), route.is_held_back());
        result
    }
}

#[cfg(test)]
mod tests;
