//! What this process knows of the invalidation log, and how far it can rely on that.
//!
//! [`mirror`] is its copy of the recent log, [`follow`] keeps that current, and [`append`] sends
//! this process's invalidations and waits for the fleet.

mod append;
mod follow;
mod lag;
mod mirror;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub(crate) use self::append::Receipt;
pub(crate) use self::mirror::{Moment, Verdict};
use self::{append::Outbox, mirror::Mirror};
use crate::{
    engine::{
        clock::{AtomicTime, Clock, Time},
        entry::Entry,
        random::Random,
    },
    observe::Meter,
    settings::Settings,
    store::{Epoch, PAGE, Position, Record, Ring, Store, Tag, Token, View},
};

/// Something else in the process that is kept current through the log.
pub(crate) trait Follower: Send + Sync {
    /// Called before the records are acknowledged. `None` means that some were skipped.
    fn follow(&self, records: Option<&[(Record, Position)]>);
}

pub(crate) struct Log {
    store: Arc<dyn Store>,
    meter: Arc<Meter>,
    clock: Clock,
    random: Arc<Random>,
    window: Duration,
    heartbeat: Duration,
    call_timeout: Duration,
    outage_ttl: Duration,
    replica_lag: Duration,

    mirror: RwLock<Mirror>,
    /// Changes, under the mirror's write lock, whenever a verdict may.
    version: AtomicU64,
    followers: Mutex<Vec<Weak<dyn Follower>>>,

    /// Whether this process reads, and so has to follow the log and be on the register.
    following: AtomicBool,
    /// Its name on the register. It takes a new one after it has left, in case that call comes late.
    process: Mutex<Token>,
    /// When the last sync that caught up was sent.
    contact: AtomicTime,
    /// The time of the log's position zero, or a little later.
    epoch_began: AtomicTime,
    trusted_until: AtomicTime,
    /// A failed sync counts only for a while: a process that was paused since must try again.
    cut_off_until: AtomicTime,
    syncs_begun: AtomicU64,
    syncs_ended: AtomicU64,
    sync_wanted: Notify,
    pub synced: Notify,

    outbox: Mutex<Outbox>,
    append_wanted: Notify,
    pub appended: Notify,
}

/// What a request knew when it came: the invalidations that it must not miss.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub time: Time,
    pub moment: Moment,
    /// The last contact, if the process was cut off.
    cut_off_since: Option<Time>,
}

impl Log {
    pub fn new(
        settings: &Settings,
        store: Arc<dyn Store>,
        meter: Arc<Meter>,
        clock: Clock,
        random: Arc<Random>,
    ) -> Self {
        Self {
            process: Mutex::new(Token(random.next())),
            mirror: RwLock::new(Mirror::new(random.next())),
            store,
            meter,
            clock,
            random,
            window: settings.window,
            heartbeat: settings.heartbeat,
            call_timeout: settings.redis_timeout,
            outage_ttl: settings.outage_ttl,
            replica_lag: settings.replica_lag,
            epoch_began: AtomicTime::new(Time::DAWN),
            version: AtomicU64::new(1),
            followers: Mutex::default(),
            following: AtomicBool::new(false),
            contact: AtomicTime::new(Time::DAWN),
            trusted_until: AtomicTime::new(Time::DAWN),
            cut_off_until: AtomicTime::new(Time::DAWN),
            syncs_begun: AtomicU64::new(0),
            syncs_ended: AtomicU64::new(0),
            sync_wanted: Notify::new(),
            synced: Notify::new(),
            outbox: Mutex::default(),
            append_wanted: Notify::new(),
            appended: Notify::new(),
        }
    }

    pub fn add_follower(&self, follower: Weak<dyn Follower>) {
        let mut followers = self.followers.lock();
        followers.retain(|follower| follower.strong_count() > 0);
        followers.push(follower);
    }

    pub fn view(&self) -> View {
        let (seen, retired) = self.mirror.read().seen();
        View {
            seen,
            retired,
            next: Epoch(self.random.next()),
        }
    }

    /// Whether every invalidation that has returned `Ok` anywhere is in the mirror.
    pub fn is_trusted(&self) -> bool {
        self.clock.now() < self.trusted_until.get()
    }

    /// Whether a request that came at `now` may be answered with `entry`, without asking anyone.
    #[inline]
    pub fn allows(&self, entry: &Entry, now: Time) -> bool {
        // Trust is read first: a sync extends it only after it has changed the mirror.
        let informed = now < self.trusted_until.get()
            || (now < self.cut_off_until.get()
                && self.outlasts_outage(entry, self.contact.get(), now));
        informed && self.is_valid(entry)
    }

    /// `None` if the request has to wait for a sync.
    pub fn arrival(&self) -> Option<Arrival> {
        let time = self.clock.now();
        (time < self.trusted_until.get().max(self.cut_off_until.get()))
            .then(|| self.arrival_at(time))
    }

    pub fn arrival_at(&self, time: Time) -> Arrival {
        let contact = self.contact.get();
        Arrival {
            time,
            cut_off_since: (time >= self.trusted_until.get()).then_some(contact),
            moment: self.moment(),
        }
    }

    pub fn moment(&self) -> Moment {
        self.mirror.read().moment()
    }

    /// Whether a request may be answered with `entry`, as far as invalidations go. One that came
    /// before the fill began need not mind those made since, so a busy writer starves nobody.
    pub fn accepts(&self, arrival: &Arrival, entry: &Entry) -> bool {
        let Some(contact_then) = arrival.cut_off_since else {
            return self.is_valid(entry) || self.mirror.read().began_since(entry, arrival.moment);
        };
        // Each test knows only what had been synced when it was made.
        let outlasts = |contact| self.outlasts_outage(entry, contact, arrival.time);
        (outlasts(self.contact.get()) && self.is_valid(entry))
            || (outlasts(contact_then) && self.mirror.read().began_since(entry, arrival.moment))
    }

    #[inline]
    pub fn is_valid(&self, entry: &Entry) -> bool {
        entry.checked.load(Ordering::Relaxed) == self.version.load(Ordering::Acquire)
            || self.check(entry) == Verdict::Valid
    }

    pub fn check(&self, entry: &Entry) -> Verdict {
        let mirror = self.mirror.read();
        let verdict = mirror.check(entry);
        if verdict == Verdict::Valid {
            entry
                .checked
                .store(self.version.load(Ordering::Acquire), Ordering::Relaxed);
        }
        verdict
    }

    /// Asks the store about tags that were last invalidated, if ever, before the mirror starts.
    pub async fn ask(&self, tags: &[Tag]) {
        // In parts, each of which keeps Redis busy for about a millisecond.
        join_all(tags.chunks(PAGE).map(|tags| self.ask_once(tags))).await;
    }

    async fn ask_once(&self, tags: &[Tag]) {
        let view = self.view();
        if let Ok((epoch, positions)) = self.store.ask(view, tags).await {
            if epoch == view.seen.epoch {
                self.mirror
                    .write()
                    .learn(view.seen, tags.iter().copied().zip(positions));
            } else {
                self.sync_wanted.notify_one();
            }
        }
    }

    pub fn ring(&self, ring: Ring) {
        if matches!(ring, Ring::Appended | Ring::Missed) {
            self.sync_wanted.notify_one();
        }
        if matches!(ring, Ring::Reached | Ring::Missed) {
            self.append_wanted.notify_one();
        }
    }

    fn outlasts_outage(&self, entry: &Entry, contact: Time, now: Time) -> bool {
        // The entry's id is random: up to a fifth off spreads the refills of an outage.
        let share = 1.0 - (entry.head.id % 1024) as f64 / 5120.0;
        now <= contact.max(entry.stored) + self.outage_ttl.mul_f64(share)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Mirror) -> T) -> T {
        let mut mirror = self.mirror.write();
        self.version.fetch_add(1, Ordering::AcqRel);
        change(&mut mirror)
    }
}
