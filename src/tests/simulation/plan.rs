//! What a seed decides before its run: settings, policies, and which kinds of trouble there are.
//!
//! Each run has only some kinds. With all of them at once, every breach would have an excuse.

use std::time::Duration;

use fastrand::Rng;

use super::fleet::Part;
use crate::{Policy, settings::Settings};

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One layer of each process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Plain,
    /// Its responses vary by language.
    Varied,
    PerUser,
    /// Each user is a tenant.
    Tenanted,
    /// It has a key function.
    Keyed,
    /// Its rows come to exist during the run.
    Guarded,
    /// It is built from the other resources.
    Page,
}

impl Route {
    pub const ALL: [Self; 7] = [
        Self::Plain,
        Self::Varied,
        Self::PerUser,
        Self::Tenanted,
        Self::Keyed,
        Self::Guarded,
        Self::Page,
    ];

    pub fn has_users(self) -> bool {
        matches!(self, Self::PerUser | Self::Tenanted)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Resource {
    pub route: Route,
    pub id: usize,
}

impl Resource {
    pub fn path(self) -> String {
        format!("/{:?}/{}", self.route, self.id)
    }

    pub fn key(self) -> String {
        format!("row:{}", self.id)
    }
}

/// A policy, with what the checks need to know of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Terms {
    pub policy: Policy,
    /// No entry is refilled for its age before this.
    pub shortest: Duration,
    /// No entry is served past this age.
    pub longest: Duration,
    /// How long it is served during a refresh, under logical expiry.
    pub stale_for: Option<Duration>,
}

impl Terms {
    fn draw(rng: &mut Rng) -> Self {
        let (ttl, stale) = (ms(pick(rng, &[200, 700, 20_000, 20_000])), ms(600));
        let (mutex, jittered) = (Policy::mutex(ttl), ttl.mul_f64(0.9));
        let logical = Policy::logical_expire(ttl).stale_for(stale);
        let kind = rng.u8(..9);
        let (policy, shortest, longest) = match kind {
            0..3 => (mutex, jittered, ttl),
            3..6 => (logical, jittered, ttl + stale),
            6 => (mutex.stale_if_error(stale), jittered, ttl + stale),
            7 => (
                mutex.stale_if_error(stale).stale_after(ms(50)),
                jittered,
                ttl + stale,
            ),
            _ => (mutex.early_refresh(1.0), Duration::ZERO, ttl),
        };
        Self {
            policy,
            shortest,
            longest,
            stale_for: (3..6).contains(&kind).then_some(stale),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Herd,
    /// A client asks for more than `max_body`, and stops reading.
    Download,
    Invalidate,
    Put,
    CreateRow,
    Rebuild,
    Pause,
    /// A process is overloaded for a while.
    Lag,
    Outage,
    Lose(Part),
    Shutdown,
    Crash,
}

#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub seed: u64,
    pub settings: Settings,
    /// Whether each process has a local tier.
    pub local_tiers: Vec<bool>,
    pub terms: [Terms; Route::ALL.len()],
    pub resources: Vec<Resource>,
    /// Drawn from evenly, so a step is listed as often as it is likely.
    pub menu: Vec<Step>,
    pub steps: usize,
    /// The longest time between two steps, in ms.
    pub pace: u64,
    /// The longest way to or from the store, in ms.
    pub latency: u64,
    /// What the checks allow for a few trips to the store.
    pub slack: Duration,
    pub lost_rings: f64,
    pub failed_calls: f64,
    pub failed_fills: f64,
    pub private_fills: f64,
    pub redirects: f64,
    pub slow_bodies: f64,
    pub hang_ups: f64,
    /// Whether every policy has `stale_if_unverified`.
    pub takes_unverified: bool,
    /// Whether the fleet is one cache with the store of `Cache::memory()`.
    pub is_in_memory: bool,
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let settings = Settings {
            local_capacity: 1 << 20,
            max_body: 32 << 10,
            fill_buffers: 64 << 10,
            body_timeout: ms(200),
            replica_lag: ms(pick(rng, &[0, 0, 0, 200])),
            pass_ttl: ms(300),
            lease: ms(300),
            fill_timeout: ms(1200),
            queue_wait: ms(150),
            redis_timeout: ms(100),
            window: ms(450),
            heartbeat: ms(150),
            outage_ttl: ms(700),
            quiet_after: ms(pick(rng, &[450, 60_000, 60_000, 60_000])),
            refresh_pool: pick(rng, &[1, 10]),
            max_origin_calls: pick(rng, &[1, 2, 512, 512, 512, 512]),
            log_capacity: pick(rng, &[2, 1000, 1000, 1000]),
            ..Settings::default()
        };
        settings.check().unwrap();

        let resources: Vec<_> = (0..rng.usize(1..=3))
            .map(|id| Resource {
                route: pick(rng, &Route::ALL),
                id,
            })
            .collect();
        let mut menu = vec![Step::Herd; 10];
        menu.extend(vec![Step::Invalidate; pick(rng, &[0, 2, 4, 6])]);
        if resources.iter().any(|it| it.route == Route::Guarded) {
            menu.extend([Step::CreateRow, Step::CreateRow, Step::Rebuild].repeat(2));
        }
        if rng.u8(..12) == 0 {
            menu.extend([Step::Download; 5]);
        }
        let mut troubles = vec![
            Step::Put,
            Step::Pause,
            Step::Pause,
            Step::Lag,
            Step::Lag,
            Step::Outage,
            Step::Outage,
            Step::Lose(Part::Entries),
            Step::Lose(Part::Leases),
            Step::Lose(Part::Log),
            Step::Lose(Part::Bitmaps),
            Step::Shutdown,
            Step::Crash,
        ];
        let roughness = pick(rng, &[0.0, 0.15, 0.3, 0.7]);
        troubles.retain(|_| rng.f64() < roughness);
        menu.extend(troubles);

        let latency = pick(rng, &[0, 2, 10, 25]);
        Self {
            seed,
            settings,
            local_tiers: (0..rng.usize(2..=4)).map(|_| rng.u8(..4) > 0).collect(),
            terms: Route::ALL.map(|_| Terms::draw(rng)),
            resources,
            menu,
            steps: 30,
            pace: pick(rng, &[20, 80, 160]),
            latency,
            slack: ms(4 * latency + 2),
            lost_rings: pick(rng, &[0.0, 0.0, 0.3, 1.0]),
            failed_calls: roughness * pick(rng, &[0.0, 0.0, 0.2]),
            failed_fills: pick(rng, &[0.0, 0.0, 0.1, 0.5, 0.9]),
            private_fills: pick(rng, &[0.0, 0.0, 0.0, 0.3]),
            redirects: pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.3, 1.0]),
            slow_bodies: pick(rng, &[0.0, 0.0, 0.0, 0.5]),
            hang_ups: pick(rng, &[0.0, 0.1, 0.4]),
            takes_unverified: rng.u8(..4) == 0,
            is_in_memory: false,
        }
    }

    /// The seed's load on one cache in memory, where nothing comes between it and its store.
    pub fn draw_in_memory(seed: u64) -> Self {
        use Step::*;
        let mut plan = Self::draw(seed);
        plan.local_tiers.truncate(1);
        if !plan.local_tiers[0] {
            plan.settings.local_capacity = 0;
        }
        (plan.menu).retain(|step| !matches!(step, Pause | Lag | Outage | Lose(_) | Crash));
        Self {
            latency: 0,
            slack: ms(2),
            lost_rings: 0.0,
            failed_calls: 0.0,
            is_in_memory: true,
            ..plan
        }
    }

    pub fn terms(&self, route: Route) -> Terms {
        self.terms[route as usize]
    }

    pub fn trims_log(&self) -> bool {
        self.settings.log_capacity < 1000
    }

    pub fn has_downloads(&self) -> bool {
        self.menu.contains(&Step::Download)
    }

    /// Whether requests may have good reason to call the origin together, and outside the cap.
    pub fn may_go_side_by_side(&self) -> bool {
        self.private_fills + self.redirects + self.slow_bodies > 0.0
    }

    pub fn may_shed(&self) -> bool {
        self.settings.max_origin_calls < 512
    }
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize]
}
