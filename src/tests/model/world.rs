//! The data behind the origin, and which of its versions the promises allow a request to see.

use std::{fmt::Arguments, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    draw::{Draw, With, ms},
    setup::Setup,
};
use crate::{Cache, Guard, Invalidation};

/// The ids that exist are those below this one.
pub const MISSING: usize = 2;
const STEPS: usize = 32;

/// One thing that the origin has, of one tenant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Item {
    pub tenant: usize,
    pub id: usize,
}

/// How long an answer may be served, and how much longer as a stale one.
#[derive(Debug, Clone, Copy)]
pub struct Life {
    pub fresh: Duration,
    pub stale: Duration,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Version {
    pub number: usize,
    /// The first version that means the same, and so may have the same weak ETag.
    pub major: usize,
    /// When the origin last finished an answer that vouched for it.
    confirmed: Duration,
    /// When a soft invalidation of it returned.
    expired: Option<Duration>,
    is_invalidated: bool,
}

/// What had happened to an item when a request for it began.
pub struct Before {
    item: Item,
    pub at: Duration,
    versions: Vec<Version>,
}

/// How the origin treats one request.
#[derive(Debug, Clone, Copy)]
pub struct Script {
    /// Tells the request from all others.
    pub id: u32,
    pub latency: Duration,
    pub fails: bool,
}

#[derive(Default)]
pub struct Tally {
    pub wrong: Vec<String>,
    pub seen: Vec<&'static str>,
}

pub struct World {
    pub setup: Setup,
    pub tally: Mutex<Tally>,
    pub tenants: usize,
    seed: u64,
    tells: bool,
    began: Instant,
    /// One request in so many fails.
    fails_once_in: u32,
    /// One step in so many is a change.
    changes_once_in: u32,
    versions: Mutex<[[Vec<Version>; MISSING + 1]; 2]>,
    /// When the latest soft invalidation began or returned. Stale limits count from there.
    softened: Mutex<Duration>,
}

impl World {
    pub fn new(seed: u64, tells: bool) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed).fork();
        let first = || std::array::from_fn(|_| vec![Version::default()]);
        let world = Self {
            setup: Setup::draw(&mut rng),
            tally: Mutex::default(),
            tenants: rng.pick(&[1, 1, 1, 2]),
            seed,
            tells,
            began: Instant::now(),
            fails_once_in: rng.pick(&[3, 10, u32::MAX, u32::MAX, u32::MAX]),
            changes_once_in: rng.pick(&[4, 8, 16]),
            versions: Mutex::new([first(), first()]),
            softened: Mutex::default(),
        };
        let Setup {
            caches,
            settings,
            policy,
            ..
        } = &world.setup;
        world.tell(format_args!("{} × {settings:?}\n{policy:?}", caches.len()));
        Arc::new(world)
    }

    /// A generator that gives the same for the same seed and `about`.
    pub fn rng<const N: usize>(&self, about: [usize; N]) -> Rng {
        let mix = |mut rng: Rng, part| Rng::with_seed(rng.u64(..) ^ part as u64);
        about
            .into_iter()
            .fold(Rng::with_seed(!self.seed), mix)
            .fork()
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn tell(&self, what: Arguments) {
        if self.tells {
            println!("{:>6} ms  {what}", self.now().as_millis());
        }
    }

    /// Counts an answer of some kind, or notes that it broke the rule.
    pub fn judge(&self, verdict: Result<&'static str, &str>, story: Arguments) {
        self.tell(format_args!("{verdict:?}: {story}"));
        match verdict {
            Ok(kind) => self.tally.lock().seen.push(kind),
            Err(fault) => self.tally.lock().wrong.push(format!("{fault}: {story}")),
        }
    }

    pub fn may_shed(&self) -> bool {
        self.setup.is_tight || self.fails_once_in != u32::MAX
    }

    /// One of the caches, as the item's tenant sees it.
    pub fn view(&self, cache: usize, item: Item) -> Cache {
        let cache = self.setup.caches[cache].clone();
        cache.when(self.tenants > 1, |it| it.tenant(item.tenant.to_string()))
    }

    /// Draws whether a step changes something.
    pub fn changes(&self, rng: &mut Rng) -> bool {
        rng.one_in(self.changes_once_in)
    }

    /// Mostly the first, so that requests meet.
    pub fn item(&self, rng: &mut Rng) -> Item {
        Item {
            tenant: rng.usize(..self.tenants),
            id: rng.pick(&[0, 0, 0, 0, 1]),
        }
    }

    pub fn script(&self, rng: &mut Rng) -> Script {
        Script {
            id: rng.u32(..),
            latency: rng.span(&[0, 0, 0, 10, 10, 10, 100, 100, 400, 900]),
            fails: rng.one_in(self.fails_once_in),
        }
    }

    /// Each cache's guard, which knows the ids that exist.
    pub async fn guards(&self) -> Vec<Guard> {
        let guard = |cache: &Cache| cache.guard("ids", 10, 0.01).unwrap();
        let guards = Vec::from_iter(self.setup.caches.iter().map(guard));
        let ids = futures_util::stream::iter((0..MISSING).map(Ok::<_, std::fmt::Error>));
        guards[0].rebuild(ids).await.unwrap();
        guards
    }

    /// Starts one step after another, with pauses, and waits for them all.
    pub async fn run<F>(&self, mut step: impl FnMut(Rng, usize) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (mut rng, mut steps) = (self.rng([]), JoinSet::new());
        let mut switch = rng.one_in(20).then_some(true);
        for _ in 0..STEPS {
            if let Some(is_on) = switch.as_mut().filter(|_| rng.one_in(6)) {
                *is_on = !*is_on;
                self.setup.caches[0].set_enabled(*is_on);
            }
            let step = step(rng.fork(), rng.usize(..self.setup.caches.len()));
            steps.spawn(timeout(ms(120_000), step));
            if let Some(pause) = rng.maybe(2, &[1, 20, 20, 150, 150, 600, 1100]) {
                sleep(pause).await;
            }
        }
        while let Some(step) = steps.join_next().await {
            if !matches!(step, Ok(Ok(()))) {
                self.judge(Err("a step hung or panicked"), format_args!("{step:?}"));
            }
        }
    }

    /// The version that the origin reads for an answer that will be complete in `takes`.
    pub fn read(&self, item: Item, takes: Duration) -> Version {
        let version = self.edit(item, |all| all[all.len() - 1]);
        self.confirm(item, takes, |other| other.number == version.number);
        version
    }

    pub fn confirm(&self, item: Item, takes: Duration, which: impl Fn(&Version) -> bool) {
        self.edit(item, |all| {
            for version in all.iter_mut().filter(|version| which(version)) {
                version.confirmed = version.confirmed.max(self.now() + takes);
            }
        });
    }

    /// Commits a new version. Only one that will be invalidated may be minor, since the origin
    /// would otherwise vouch for the old one for ever.
    pub fn commit(&self, item: Item, is_minor: bool) -> Version {
        let version = self.edit(item, |all| {
            let number = all.len();
            let major = if is_minor {
                all[number - 1].major
            } else {
                number
            };
            all.push(Version {
                number,
                major,
                ..Version::default()
            });
            all[number]
        });
        self.tell(format_args!(
            "commit {item:?} v{} of {}",
            version.number, version.major
        ));
        version
    }

    /// Notes that an invalidation of all that came before `version` has returned.
    pub fn settle(&self, item: Item, version: Version, is_soft: bool) {
        self.tell(format_args!(
            "settle {item:?} v{}, soft: {is_soft}",
            version.number
        ));
        self.edit(item, |all| {
            for older in &mut all[..version.number] {
                older.is_invalidated |= !is_soft;
                older.expired.get_or_insert(self.now());
            }
        });
    }

    /// Changes an item, and then mostly invalidates it in one of the `ways` that reach it.
    pub async fn change(&self, rng: &mut Rng, item: Item, cache: usize, ways: &[Invalidation]) {
        let (is_silent, is_soft) = (rng.one_in(4), rng.one_in(6));
        let version = self.commit(item, !is_silent && !is_soft && rng.bool());
        let cache = match rng.one_in(4) {
            true => self.setup.caches[cache].clone(),
            false => self.view(cache, item),
        };
        let way = rng.usize(..=ways.len());
        self.tell(format_args!("silent: {is_silent}, way {way}"));
        let is_soft = is_soft && way < ways.len();
        let note_time = || {
            if is_soft {
                *self.softened.lock() = self.now();
            }
        };
        if is_silent {
            return;
        }
        note_time();
        let what = |way: &Invalidation| way.clone().when(is_soft, Invalidation::soft);
        match ways.get(way).map(what) {
            Some(what) => cache.invalidate(what).await.unwrap(),
            None => cache.clear().await.unwrap(),
        }
        note_time();
        self.settle(item, version, is_soft);
    }

    pub fn before(&self, item: Item) -> Before {
        let (at, versions) = (self.now(), self.edit(item, |all| all.clone()));
        Before { item, at, versions }
    }

    /// The versions that exist by now and were not invalidated before the request, newest first.
    pub fn valid(&self, before: &Before) -> Vec<Version> {
        let mut all = self.edit(before.item, |all| all.clone());
        all.retain(|it| {
            before
                .versions
                .get(it.number)
                .is_none_or(|then| !then.is_invalidated)
        });
        all.reverse();
        all
    }

    /// Whether a valid version was current when the request began, or within its life.
    pub fn is_timely(&self, before: &Before, version: Version, life: Life) -> bool {
        // A slow client may hold up a fill that has no buffers.
        let settings = &self.setup.settings;
        let held = if settings.fill_buffers == 0 {
            settings.body_timeout / 4
        } else {
            ms(0)
        };
        before.is_latest(version)
            || (before.at <= version.confirmed + held + life.fresh + life.stale + ms(5)
                && (before.versions[version.number].expired)
                    // The log's clock counts whole milliseconds, and is rounded up.
                    .map(|at| at.max(*self.softened.lock()) + ms(1))
                    .is_none_or(|at| !life.stale.is_zero() && before.at <= at + life.stale))
    }

    fn edit<T>(&self, item: Item, edit: impl FnOnce(&mut Vec<Version>) -> T) -> T {
        edit(&mut self.versions.lock()[item.tenant][item.id])
    }
}

impl Before {
    pub fn is_latest(&self, version: Version) -> bool {
        version.number + 1 >= self.versions.len()
    }
}
