//! What a request is looking for, and which entries will do.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::{
    Engine,
    admit::{Need, Permit, Queued},
    clock::Time,
    entry::{
        Codec, Entry,
        key::{Key, Selector},
        tags::Tags,
    },
    fill::context::FillContext,
    hit::{Hit, Source},
    log::Moment,
};
use crate::{
    observe::{Meter, Reason},
    policy::Policy,
    store::KeyHash,
};

#[derive(Clone)]
pub(crate) struct Lookup {
    pub engine: Arc<Engine>,
    pub key: Key,
    pub hash: KeyHash,
    pub codec: Codec,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    pub role: Role,
    /// Whose share of the origin cap its fill uses.
    pub route: Box<str>,
    /// Those that its entry has whatever the answer is.
    pub tags: Tags,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Takes an entry, or fills it.
    Read,
    /// Takes an entry, but cannot fill it, as a HEAD request. Without one it passes for this reason.
    ReadOnly(Reason),
    /// Has its answer already, and wants the entry with this id replaced.
    Refresh { replaces: u64 },
    /// Always fills, whatever is stored.
    Rebuild,
}

impl Role {
    pub(super) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadOnly(_))
    }

    pub(super) fn fills(self) -> bool {
        !matches!(self, Self::ReadOnly(_))
    }

    pub(super) fn refreshes(self) -> bool {
        matches!(self, Self::Refresh { .. })
    }
}

impl Lookup {
    pub(super) fn fill_timeout(&self) -> Duration {
        (self.policy.fill_limit()).unwrap_or(self.engine.settings.fill_timeout)
    }

    pub(super) fn with_role(mut self: Arc<Self>, role: Role) -> Arc<Self> {
        Arc::make_mut(&mut self).role = role;
        self
    }

    /// Gives an entry to the current task, whose fills then depend on it.
    pub(super) fn hand_out(&self, entry: Arc<Entry>, source: Source) -> Hit {
        FillContext::inherit(&self.engine, || entry.tags(), entry.limit(&self.policy));
        let now = self.engine.clock.now();
        Hit { entry, source, now }
    }

    /// The key of this request's variant, among those that differ by `names`.
    pub(super) fn selected(&self, names: &str, selector: &dyn Selector) -> Key {
        let mut key = self.key.clone();
        key.select(names, selector);
        key
    }

    /// The key of this request's variant, if `entry` is a different variant.
    pub(super) fn elsewhere(&self, entry: &Entry, selector: &dyn Selector) -> Option<Key> {
        let variant = entry.head.variant.as_ref()?;
        let key = self.selected(&variant.names, selector);
        (!variant.is(&key, &self.engine.hasher)).then_some(key)
    }

    /// Whether `entry` is a result for this request, valid or not.
    pub(super) fn suits(&self, entry: &Entry, selector: &dyn Selector) -> bool {
        entry.has_content() && self.codec.fits(entry) && self.elsewhere(entry, selector).is_none()
    }
}

/// A lookup, with what was true when it was made.
#[derive(Clone)]
pub(super) struct Request {
    pub lookup: Arc<Lookup>,
    pub came: Moment,
    /// Whether it comes from inside a fill of the same cache.
    is_nested: bool,
    /// The fill that it is nested in, if any.
    pub outer: Option<Arc<FillContext>>,
}

/// An expired entry that may stand in for a fill that fails, and until when.
#[derive(Clone)]
pub(super) struct Fallback(pub Arc<Entry>, pub Time);

impl Request {
    /// A request of the current task.
    pub fn new(lookup: Arc<Lookup>, came: Moment) -> Self {
        Self {
            is_nested: FillContext::is_inside(&lookup.engine),
            outer: FillContext::current(),
            lookup,
            came,
        }
    }

    /// A request that nobody waits for, made because of `hit`.
    pub fn following(lookup: Arc<Lookup>, hit: &Hit) -> Self {
        Self {
            came: lookup.engine.mirror.moment_at(hit.now),
            lookup,
            is_nested: false,
            outer: None,
        }
    }

    fn expiry(&self, entry: &Entry) -> Option<Time> {
        let Lookup { engine, policy, .. } = &*self.lookup;
        (engine.mirror).expiry(&self.came, self.is_nested, entry, policy)
    }

    /// How the request would come by `entry`, which is of its type and variant; `None` if it has to
    /// wait for another. What was fresh when the request came is fresh enough.
    pub fn takes(&self, entry: &Entry, source: Source) -> Option<Source> {
        let (policy, came, expiry) = (&self.lookup.policy, self.came.time, self.expiry(entry)?);
        let is_fresh = came < expiry;
        let is_wanted = match self.lookup.role {
            _ if self.is_nested && entry.is_spent(policy, came) => false,
            Role::Read | Role::ReadOnly(_) => entry.is_servable(policy, expiry, came),
            Role::Refresh { replaces } => is_fresh && entry.head.id != replaces,
            Role::Rebuild => false,
        };
        is_wanted.then_some(if is_fresh { source } else { Source::Stale })
    }

    pub fn fallback(&self, entry: &Arc<Entry>, selector: &dyn Selector) -> Option<Fallback> {
        let lookup @ Lookup { engine, policy, .. } = &*self.lookup;
        let until = self.expiry(entry)? + entry.head.life.fallback_limit(policy);
        (lookup.role.reads() && engine.clock.now() < until && lookup.suits(entry, selector))
            .then(|| Fallback(entry.clone(), until))
    }

    /// When its policy lets it have a stale value rather than wait on.
    pub fn stale_at(&self) -> Option<Time> {
        Some(self.came.time + self.lookup.policy.stale_after?)
    }

    /// Waits for a permit, but no longer than its policy allows if it then still has a fallback.
    pub fn wait_for(
        &self,
        queued: Queued,
        fallback_ends: Option<Time>,
    ) -> impl Future<Output = Option<Arc<Permit>>> + use<> {
        let at = self.stale_at().filter(|&at| Some(at) < fallback_ends);
        let now = self.lookup.engine.clock.now();
        timeout(at.map_or(Duration::MAX, |at| at.since(now)), queued.wait()).map(|it| it.ok()?)
    }

    /// The permit that the request can borrow from the fill that it is nested in.
    pub fn lender(&self) -> Option<Arc<Permit>> {
        self.outer.as_ref()?.lender(&self.lookup.engine)
    }

    pub fn ask_for_permit(&self) -> Result<Arc<Permit>, Queued> {
        let lookup = &*self.lookup;
        let need = match lookup.role {
            Role::Refresh { .. } => Need::Refresh,
            _ => Need::Caller,
        };
        (lookup.engine.gate).ask(&lookup.route, need, lookup.fill_timeout(), self.lender())
    }
}

impl Fallback {
    /// The entry as a hit, unless its time has passed.
    pub fn serve(self, lookup: &Lookup) -> Option<Hit> {
        (lookup.engine.clock.now() < self.1).then(|| lookup.hand_out(self.0, Source::Fallback))
    }
}
