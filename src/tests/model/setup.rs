//! The caches and the policy of a seed.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;

use super::{
    draw::{Draw, With, ms},
    world::Life,
};
use crate::{
    Cache, Policy, engine::Engine, observe::Meter, settings::Settings, store::memory::MemoryStore,
};

const FOR_EVER: Duration = ms(1 << 40);

pub struct Setup {
    pub caches: Vec<Cache>,
    pub settings: Settings,
    pub policy: Policy,
    /// How long the policy lets a value, and absence, be served.
    pub value: Life,
    pub absence: Life,
    /// Whether a limit is so low that a healthy origin may run into it.
    pub is_tight: bool,
    pub propagates_expiry: bool,
}

impl Setup {
    pub fn draw(rng: &mut Rng) -> Self {
        let settings = Settings {
            namespace: rng.pick(&["default", "a {shop}"]).into(),
            version: rng.pick(&["", "1"]).into(),
            local_capacity: rng.pick(&[0, 4 << 10, 1 << 20, 1 << 20, 1 << 20, 1 << 20, 1 << 20]),
            max_origin_calls: rng.pick(&[1, 1, 2, 512, 512]),
            queue_wait: rng.span(&[0, 1000, 1000, 3000]),
            max_body: if rng.one_in(12) { 70 } else { 1 << 20 },
            fill_buffers: rng.pick(&[0, 1 << 20, 1 << 20, 1 << 20]),
            body_timeout: rng.span(&[200, 2000]),
            fill_timeout: rng.span(&[800, 30_000, 30_000]),
            pass_ttl: rng.span(&[100, 1000, 10_000]),
            refresh_pool: rng.pick(&[1, 10]),
            log_capacity: rng.pick(&[2, 1000, 1000, 1000]),
            replica_lag: rng.span(&[0, 0, 0, 300]),
            quiet_after: rng.maybe(8, &[1000]).unwrap_or(Duration::MAX),
            pacing: !rng.one_in(4),
            lease: rng.span(&[300, 3000, 3000]),
            redis_timeout: rng.span(&[20, 250]),
            window: rng.span(&[750, 1000]),
            heartbeat: rng.span(&[100, 250, 250]),
            outage_ttl: rng.span(&[0, 10_000]),
        };
        let caches = match rng.pick(&[1, 1, 2, 3]) {
            1 => vec![alone(&settings)],
            count => fleet(&settings, count, rng),
        };

        let ttl = rng.span(&[0, 200, 200, 500, 500, 1000, 1000, 60_000, 60_000]);
        let (policy, stale_for) = match rng.u8(..8) {
            0 => (Policy::logical_expire(ttl), ttl * 10),
            1 => (Policy::logical_expire(ttl).stale_for(ms(700)), ms(700)),
            2 => (Policy::logical_expire(ttl).never_expire(), FOR_EVER),
            _ => (Policy::mutex(ttl), Duration::ZERO),
        };
        let (if_error, null_ttl) = (rng.maybe(3, &[500, 5000]), rng.maybe(3, &[0, 100, 2000]));
        let fill_timeout = rng.maybe(8, &[800]);
        let propagates_expiry = rng.one_in(3);
        let policy = (policy.jitter(rng.pick(&[0.0, 0.1, 1.0])))
            .with(if_error, Policy::stale_if_error)
            .with(if_error.and(rng.maybe(2, &[0, 100])), Policy::stale_after)
            .with(null_ttl, Policy::null_ttl)
            .with(fill_timeout, Policy::fill_timeout)
            .with(
                (!rng.one_in(3)).then(|| rng.span(&[1000, 60_000, 60_000])),
                Policy::revalidate_for,
            )
            .when(propagates_expiry, Policy::propagate_expiry)
            .when(rng.one_in(6), Policy::stale_if_unverified)
            .when(rng.one_in(6), |policy| policy.early_refresh(3.0))
            .when(rng.one_in(6), |policy| policy.audit(0.5));
        Self {
            is_tight: settings.max_origin_calls < 512
                || fill_timeout.unwrap_or(settings.fill_timeout) < ms(30_000),
            value: Life {
                fresh: ttl,
                stale: stale_for.max(if_error.unwrap_or_default()),
            },
            absence: Life {
                fresh: null_ttl.unwrap_or(ttl),
                stale: Duration::ZERO,
            },
            propagates_expiry,
            caches,
            settings,
            policy,
        }
    }
}

fn alone(settings: &Settings) -> Cache {
    let builder = Cache::builder()
        .namespace(&settings.namespace)
        .version(&settings.version)
        .pacing(settings.pacing)
        .lease(settings.lease)
        .redis_timeout(settings.redis_timeout)
        .window(settings.window)
        .heartbeat(settings.heartbeat)
        .outage_ttl(settings.outage_ttl)
        .local_capacity(settings.local_capacity)
        .max_origin_calls(settings.max_origin_calls)
        .queue_wait(settings.queue_wait)
        .max_body(settings.max_body)
        .fill_buffers(settings.fill_buffers)
        .body_timeout(settings.body_timeout)
        .fill_timeout(settings.fill_timeout)
        .pass_ttl(settings.pass_ttl)
        .refresh_pool(settings.refresh_pool)
        .log_capacity(settings.log_capacity)
        .replica_lag(settings.replica_lag)
        .quiet_after(settings.quiet_after);
    builder.build().unwrap()
}

fn fleet(settings: &Settings, count: usize, rng: &mut Rng) -> Vec<Cache> {
    let store = Arc::new(MemoryStore::new(settings, 1 << 20));
    let start = |_| {
        let (mut settings, meter) = (settings.clone(), Meter::new(&settings.namespace));
        if rng.one_in(10) {
            settings.version = "next".into();
        }
        Cache::of(Engine::new(settings, store.clone(), meter, rng.u64(..)))
    };
    (0..count).map(start).collect()
}
