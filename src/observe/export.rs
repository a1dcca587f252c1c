//! The names and labels under which the `metrics` facade sees the cache.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use metrics::{Counter, Gauge, Label, counter, gauge, histogram};
use parking_lot::Mutex;

use super::{Count, Level, Reason, RouteStats, Shed, Timed};

const REQUESTS: &str = "tower_cache_requests_total";

/// The most routes that get series. Clients can make up routes, where no router names them.
const MAX_ROUTES: usize = 256;

pub(super) struct Export {
    namespace: Arc<str>,
    layer: Arc<str>,
    /// Made at the first local hit, not with the layer: a handle older than the recorder stays a
    /// no-op. Rarer events look their metric up each time.
    local_hits: OnceLock<Counter>,
    routes: Mutex<BTreeMap<String, [Gauge; 2]>>,
}

impl Export {
    pub fn new(namespace: Arc<str>, layer: Arc<str>) -> Self {
        Self {
            namespace,
            layer,
            local_hits: OnceLock::new(),
            routes: Mutex::default(),
        }
    }

    pub fn named(&self, layer: Arc<str>) -> Self {
        Self::new(self.namespace.clone(), layer)
    }

    #[inline]
    pub fn count(&self, count: Count) {
        match count {
            Count::LocalHits => self
                .local_hits
                .get_or_init(|| self.counter(count))
                .increment(1),
            _ => self.counter(count).increment(1),
        }
    }

    fn counter(&self, count: Count) -> Counter {
        let requests = |result| counter!(REQUESTS, self.of_layer(&[("result", result)]));
        let of_layer = |name: &'static str| counter!(name, self.of_layer(&[]));
        let of_cache = |name: &'static str| counter!(name, self.of_cache());
        match count {
            Count::LocalHits => requests("local_hit"),
            Count::SharedHits => requests("shared_hit"),
            Count::StaleHits => requests("stale_hit"),
            Count::Coalesced => requests("coalesced"),
            Count::Misses => requests("miss"),
            Count::Shed => requests("shed"),
            Count::GuardRejections => requests("guard_rejection"),
            Count::AbsentHits => of_layer("tower_cache_absent_hits_total"),
            Count::FailedFills => of_layer("tower_cache_failed_fills_total"),
            Count::Refreshes => of_layer("tower_cache_refreshes_total"),
            Count::Audits => of_layer("tower_cache_audits_total"),
            Count::Mismatches => of_layer("tower_cache_mismatches_total"),
            Count::RedisErrors => of_cache("tower_cache_redis_errors_total"),
            Count::Invalidations => of_cache("tower_cache_invalidations_total"),
            Count::FailedInvalidations => of_cache("tower_cache_failed_invalidations_total"),
            // The histograms carry these.
            Count::Fills | Count::FillMicros | Count::RedisCalls | Count::RedisMicros => {
                Counter::noop()
            }
        }
    }

    pub fn bypass(&self, reason: Reason) {
        let labels = self.of_layer(&[("result", "bypass"), ("reason", reason.name())]);
        counter!(REQUESTS, labels).increment(1);
    }

    pub fn shed(&self, why: Shed) {
        counter!(
            "tower_cache_shed_total",
            self.of_layer(&[("reason", why.name())])
        )
        .increment(1);
    }

    pub fn route(&self, name: &str, stats: RouteStats, is_held_back: bool) {
        let mut routes = self.routes.lock();
        if is_held_back && routes.len() < MAX_ROUTES && !routes.contains_key(name) {
            let labels = [self.of_cache(), vec![Label::new("route", name.to_owned())]].concat();
            let names = ["tower_cache_route_pace", "tower_cache_route_queued"];
            routes.insert(name.to_owned(), names.map(|it| gauge!(it, labels.clone())));
        }
        if let Some([pace, queued]) = routes.get(name) {
            pace.set(stats.pace as f64);
            queued.set(stats.queued as f64);
        }
    }

    pub fn time(&self, timed: Timed, took: Duration) {
        let (name, labels) = match timed {
            Timed::Fill => ("tower_cache_fill_duration_seconds", self.of_layer(&[])),
            #[cfg(feature = "redis")]
            Timed::RedisCall => ("tower_cache_redis_duration_seconds", self.of_cache()),
        };
        histogram!(name, labels).record(took);
    }

    pub fn level(&self, level: Level, value: u64) {
        let name = match level {
            Level::LocalBytes => "tower_cache_local_bytes",
            Level::LocalEntries => "tower_cache_local_entries",
            #[cfg(feature = "redis")]
            Level::OpenBreakers => "tower_cache_open_breakers",
        };
        gauge!(name, self.of_cache()).set(value as f64);
    }

    fn of_cache(&self) -> Vec<Label> {
        vec![Label::new("namespace", self.namespace.clone())]
    }

    fn of_layer(&self, more: &[(&'static str, &'static str)]) -> Vec<Label> {
        let mut labels = self.of_cache();
        labels.push(Label::new("layer", self.layer.clone()));
        labels.extend(more.iter().map(|&(name, value)| Label::new(name, value)));
        labels
    }
}
