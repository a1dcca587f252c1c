//! What a fill shares with the code that runs inside it, such as a handler that uses the cache.
//!
//! A fill depends on every entry that such code asks for, so it gets their tags and limits. It was
//! stamped before those reads, so whatever invalidates one of them later invalidates it too.

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::Either;
use parking_lot::Mutex;

use crate::{
    directive::Directive,
    engine::{Engine, Entry, Limit, Permit, Tags, Time, entry::inherited::Inherited, user_tag},
    policy::Policy,
    store::{KeyHash, Tag},
    tenant::{Tenant, with_confined},
};

/// The fill that a task is running, and through `outer` those around it.
#[derive(Default)]
pub(crate) struct FillContext {
    /// The address of the cache's engine, which is only compared.
    cache: usize,
    /// The keys for which other requests wait on this fill.
    keys: Vec<KeyHash>,
    permit: OnceLock<Weak<Permit>>,
    outer: Option<Arc<Self>>,
    tenant: Option<Tenant>,
    /// Set when the fill ends, since a task that it spawned may still hold the context.
    closed: AtomicBool,
    applied: Mutex<Directive>,
    inherited: Mutex<Inherited>,
    limit: Mutex<Option<Limit<Time>>>,
}

tokio::task_local!(static CONTEXT: Arc<FillContext>);

impl FillContext {
    pub(in crate::engine) fn new(
        engine: &Engine,
        keys: Vec<KeyHash>,
        outer: Option<Arc<Self>>,
        tenant: Option<Tenant>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cache: address(engine),
            keys,
            outer,
            tenant,
            ..Self::default()
        })
    }

    pub fn current() -> Option<Arc<Self>> {
        CONTEXT.try_with(Arc::clone).ok()
    }

    pub fn scope<F: Future>(
        context: Option<Arc<Self>>,
        work: F,
    ) -> impl Future<Output = F::Output> {
        match context {
            Some(context) => Either::Left(CONTEXT.scope(context, work)),
            None => Either::Right(work),
        }
    }

    /// Runs code that belongs to this fill but is not awaited, such as a loader's closure.
    pub(in crate::engine) fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        CONTEXT.sync_scope(self.clone(), work)
    }

    /// Sets the permit that nested fills borrow.
    pub(in crate::engine) fn lend(&self, permit: Option<&Arc<Permit>>) {
        let permit = permit.map(Arc::downgrade).unwrap_or_default();
        let _ = self.permit.set(permit);
    }

    /// Whether the current task runs inside the fill of `key`.
    pub(in crate::engine) fn is_filling(engine: &Engine, key: KeyHash) -> bool {
        let search = |it: &Arc<Self>| it.fills(address(engine)).any(|it| it.keys.contains(&key));
        CONTEXT.try_with(search).unwrap_or(false)
    }

    /// Whether the current task runs inside any fill of this cache.
    pub(in crate::engine) fn is_inside(engine: &Engine) -> bool {
        let search = |it: &Arc<Self>| it.fills(address(engine)).next().is_some();
        CONTEXT.try_with(search).unwrap_or(false)
    }

    /// Whether the current task may be given `entry`. If so, the fills around it inherit from it.
    #[inline]
    pub(in crate::engine) fn takes(
        engine: &Engine,
        entry: &Entry,
        policy: &Policy,
        now: Time,
    ) -> bool {
        let take = |it: &Arc<Self>| it.take(engine, entry, policy, now);
        CONTEXT.try_with(take).unwrap_or(true)
    }

    fn take(&self, engine: &Engine, entry: &Entry, policy: &Policy, now: Time) -> bool {
        // The fill of the entry's own key may not, or a refresh would store the old value as new.
        let refuses = |fill: &Self| fill.keys.contains(&entry.key) || entry.is_spent(policy, now);
        let allowed = !self.fills(address(engine)).any(refuses);
        if allowed {
            self.add(address(engine), entry.tags().collect(), entry.limit(policy));
        }
        allowed
    }

    /// Gives tags and a limit to the fills that the current task runs inside of.
    pub(in crate::engine) fn inherit<I: IntoIterator<Item = Tag>>(
        engine: &Engine,
        tags: impl FnOnce() -> I,
        limit: Option<Limit<Time>>,
    ) {
        let _ = CONTEXT.try_with(|it| it.add(address(engine), Vec::from_iter(tags()), limit));
    }

    /// Gives tags and a limit to the fills around this one.
    pub(in crate::engine) fn hand_up<I: IntoIterator<Item = Tag>>(
        &self,
        tags: impl FnOnce() -> I,
        limit: Option<Limit<Time>>,
    ) {
        if let Some(outer) = &self.outer {
            let tags = with_confined(Vec::from_iter(tags()), self.tenant);
            outer.add(self.cache, tags, limit);
        }
    }

    pub fn apply(&self, directive: Directive) {
        let tags = || directive.tags.iter().map(|tag| user_tag(tag.as_bytes()));
        self.hand_up(tags, None);
        if !self.closed.load(Relaxed) {
            self.applied.lock().merge(directive);
        }
    }

    pub fn take_applied(&self) -> Directive {
        std::mem::take(&mut self.applied.lock())
    }

    /// All the tags of this fill's entry, which has its `own` and `replaces` one with those.
    pub(in crate::engine) fn tags(&self, own: &Tags, replaces: &[Tag]) -> Vec<Tag> {
        let inherited = self.inherited.lock().clone();
        with_confined(inherited.joined(own, replaces), self.tenant)
    }

    /// The earliest limit of the entries that this fill was given.
    pub(in crate::engine) fn limit(&self) -> Option<Limit<Time>> {
        *self.limit.lock()
    }

    pub(in crate::engine) fn restrict(&self, limit: Option<Limit<Time>>) {
        let mut own = self.limit.lock();
        *own = Limit::earlier(*own, limit);
    }

    /// The permit that a fill inside this one may borrow.
    pub(in crate::engine) fn lender(&self, engine: &Engine) -> Option<Arc<Permit>> {
        self.fills(address(engine))
            .find_map(|it| it.permit.get()?.upgrade())
    }

    pub(in crate::engine) fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    fn add(&self, cache: usize, mut tags: Vec<Tag>, limit: Option<Limit<Time>>) {
        for fill in self.fills(cache) {
            fill.inherited.lock().extend(tags.iter().copied());
            fill.restrict(limit);
            tags = with_confined(tags, fill.tenant.filter(|_| fill.outer.is_some()));
        }
    }

    /// The running fills of one cache, innermost first.
    fn fills(&self, cache: usize) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |fill| fill.outer.as_deref())
            .filter(move |fill| fill.cache == cache && !fill.closed.load(Relaxed))
    }
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}
