//! What this process knows of the invalidation log, and how far it can rely on that.
//!
//! [`mirror`] is its copy of the recent log, [`follow`] keeps that current, and [`judge`] uses it
//! to say which entries a request may have. [`append`] sends this process's invalidations and waits
//! for the fleet, and [`restamp`] keeps entries in use valid when the log drops old records.
//!
//! A process *trusts* its mirror for one window after a sync. Its *own* invalidations are those
//! that it made itself. `store/log.rs` explains stamps, epochs, the horizon and the register.

mod append;
mod background;
mod excerpt;
mod follow;
mod invalidator;
mod judge;
mod lag;
mod mirror;
mod overwrite;
mod restamp;

use std::{
    any::Any,
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use self::{append::Outbox, follow::Inbox, mirror::Mirror, restamp::Restamps};
pub(crate) use self::{
    append::Receipt, excerpt::Verdict, invalidator::Invalidator, judge::Arrival, mirror::Moment,
};
use crate::{
    engine::{
        clock::{AtomicTime, Clock, Time},
        random::Random,
    },
    observe::Meter,
    settings::Settings,
    store::{Epoch, PAGE, Position, Record, Ring, Store, Tag, Token, View, bitmap::GuardId},
};

/// State besides the mirror that is kept current through the log, such as the copy of a guard.
pub(crate) trait Follower: Any + Send + Sync {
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
    /// Counts the changes to the mirror, under its write lock. An entry that passed a check at the
    /// present version needs no other.
    version: AtomicU64,
    followers: Mutex<Vec<(GuardId, Weak<dyn Follower>)>>,
    restamps: Restamps,

    /// Whether this process reads, and so has to follow the log and be on the register.
    following: AtomicBool,
    /// This process's name on the register. It takes a new name when it leaves, so that a call to
    /// leave that arrives late cannot remove it after it has joined again.
    process: Mutex<Token>,
    /// When the last sync that caught up was sent.
    contact: AtomicTime,
    /// The time of the log's position zero, or a little later.
    epoch_began: AtomicTime,
    trusted_until: AtomicTime,
    /// Until when the last failed sync counts as an outage. A process that was busy or paused for
    /// longer has to try again before it serves.
    cut_off_until: AtomicTime,
    syncs_begun: AtomicU64,
    syncs_ended: AtomicU64,
    inbox: Mutex<Inbox>,
    inbox_filled: Notify,
    acknowledgement_wanted: Notify,
    pub synced: Notify,

    outbox: Mutex<Outbox>,
    append_wanted: Notify,
    pub appended: Notify,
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
            restamps: Restamps::new(random.next()),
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
            inbox: Mutex::default(),
            inbox_filled: Notify::new(),
            acknowledgement_wanted: Notify::new(),
            synced: Notify::new(),
            outbox: Mutex::default(),
            append_wanted: Notify::new(),
            appended: Notify::new(),
        }
    }

    /// The process's follower for `guard`. `make` creates it if there is none.
    pub fn follower<F: Follower>(&self, guard: GuardId, make: impl FnOnce() -> F) -> Arc<F> {
        let mut followers = self.followers.lock();
        followers.retain(|(_, follower)| follower.strong_count() > 0);
        let held = followers.iter().filter(|(other, _)| *other == guard);
        let mut held = held.filter_map(|(_, it)| Some(it.upgrade()? as Arc<dyn Any + Send + Sync>));
        held.find_map(|it| it.downcast().ok()).unwrap_or_else(|| {
            let follower = Arc::new(make());
            followers.push((guard, Arc::downgrade(&follower) as Weak<dyn Follower>));
            follower
        })
    }

    pub fn view(&self) -> View {
        let (seen, retired) = self.mirror.read().seen();
        View {
            seen,
            retired,
            next: Epoch(self.random.next()),
        }
    }

    pub fn moment(&self) -> Moment {
        self.mirror.read().moment()
    }

    pub async fn restamp(&self) -> Infallible {
        self.restamps.run(&*self.store, self.window).await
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
                self.sync_soon();
            }
        }
    }

    pub fn ring(&self, ring: Ring) {
        match ring {
            Ring::Appended(Some(growth)) => self.hear_growth(growth),
            Ring::Appended(None) => self.sync_soon(),
            Ring::Reached(Some(reached)) => self.hear_reached(reached),
            Ring::Reached(None) => self.ask_progress_soon(),
            Ring::Missed => {
                self.sync_soon();
                self.ask_progress_soon();
            }
            Ring::Released { .. } => {}
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Mirror) -> T) -> T {
        let mut mirror = self.mirror.write();
        self.version.fetch_add(1, Ordering::AcqRel);
        change(&mut mirror)
    }
}
