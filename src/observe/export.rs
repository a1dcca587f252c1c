//! The series under which the `metrics` facade sees the cache.
//!
//! Prometheus sees no rise in a counter's first sample, so counters are shown at zero: when their
//! cache or layer is built, and again at its first count, in case the recorder came in between.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once, OnceLock},
};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use parking_lot::Mutex;

use super::{Count, Level, Reason, RouteStats, Shed, Timed};

const REQUESTS: &str = "tower_cache_requests_total";

/// The most routes that get series. Clients can make up routes, where no router names them.
const MAX_ROUTES: usize = 256;

pub(super) struct Export {
    pub namespace: Label,
    layer: Label,
    announced: Once,
    /// Made at the first count: a handle older than the recorder stays a no-op. Rarer events look
    /// their metric up each time.
    local_hits: OnceLock<Counter>,
    routes: Mutex<BTreeMap<String, [Gauge; 2]>>,
}

impl Export {
    pub fn new(namespace: &str, layer: &str) -> Self {
        Self {
            namespace: Label::new("namespace", Arc::from(namespace)),
            layer: Label::new("layer", Arc::from(layer)),
            announced: Once::new(),
            local_hits: OnceLock::new(),
            routes: Mutex::default(),
        }
    }

    pub fn announce(&self) {
        self.announced.call_once(|| self.show_zeros());
    }

    fn show_zeros(&self) {
        let counts = Count::ALL.iter().map(|&count| self.counter(count));
        let shed = Shed::ALL.iter().map(|&why| self.shed(why));
        counts.chain(shed).for_each(|counter| counter.increment(0));
        (Timed::ALL.iter()).for_each(|&timed| drop(self.histogram(timed)));
        (Level::ALL.iter()).for_each(|&level| self.gauge(level).increment(0));
    }

    #[inline]
    pub fn count(&self, count: Count) {
        let local_hits = self.local_hits.get_or_init(|| {
            self.show_zeros();
            self.counter(Count::LocalHits)
        });
        match count {
            Count::LocalHits => local_hits.increment(1),
            _ => self.counter(count).increment(1),
        }
    }

    fn counter(&self, count: Count) -> Counter {
        use Count::*;
        match count {
            LocalHits | SharedHits | StaleHits | Coalesced | Misses | Shed | GuardRejections => {
                counter!(REQUESTS, self.labels(&[("result", count.name())]))
            }
            AbsentHits | FailedFills | Refreshes | Audits | Mismatches => {
                counter!(count.name(), self.labels(&[]))
            }
            RedisErrors | Invalidations | FailedInvalidations => {
                counter!(count.name(), vec![self.namespace.clone()])
            }
        }
    }

    pub fn bypasses(&self, reason: Reason) -> Counter {
        let labels = self.labels(&[("result", "bypass"), ("reason", reason.name())]);
        counter!(REQUESTS, labels)
    }

    pub fn shed(&self, why: Shed) -> Counter {
        let labels = self.labels(&[("reason", why.name())]);
        counter!("tower_cache_shed_total", labels)
    }

    pub fn histogram(&self, timed: Timed) -> Histogram {
        match timed {
            Timed::Fill => histogram!(timed.name(), self.labels(&[])),
            _ => histogram!(timed.name(), vec![self.namespace.clone()]),
        }
    }

    pub fn gauge(&self, level: Level) -> Gauge {
        gauge!(level.name(), vec![self.namespace.clone()])
    }

    pub fn route(&self, name: &str, stats: RouteStats, is_held_back: bool) {
        let mut routes = self.routes.lock();
        if is_held_back && routes.len() < MAX_ROUTES && !routes.contains_key(name) {
            let labels = vec![self.namespace.clone(), Label::new("route", name.to_owned())];
            let names = ["tower_cache_route_pace", "tower_cache_route_queued"];
            routes.insert(name.to_owned(), names.map(|it| gauge!(it, labels.clone())));
        }
        if let Some([pace, queued]) = routes.get(name) {
            pace.set(stats.pace as f64);
            queued.set(stats.queued as f64);
        }
    }

    fn labels(&self, more: &[(&'static str, &'static str)]) -> Vec<Label> {
        let mut labels = vec![self.namespace.clone(), self.layer.clone()];
        labels.extend(more.iter().map(|&(name, value)| Label::new(name, value)));
        labels
    }
}
