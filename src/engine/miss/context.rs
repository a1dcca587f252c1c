//! What a fill shares with the code that runs inside it, such as a handler that uses the cache.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cap::Permit;
use crate::{directive::Directive, engine::tiers::Tiers, store::KeyHash};

/// The fill that a task is running, and through `outer` those around it.
pub(crate) struct FillContext {
    /// The address of the cache's tiers, which is only compared.
    cache: usize,
    /// The key, if other requests wait for this fill.
    key: Option<KeyHash>,
    permit: Weak<Permit>,
    outer: Option<Arc<Self>>,
    applied: Mutex<Directive>,
}

tokio::task_local!(static CONTEXT: Arc<FillContext>);

impl FillContext {
    pub(super) fn new(
        tiers: &Tiers,
        key: Option<KeyHash>,
        permit: Option<&Arc<Permit>>,
        outer: Option<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cache: address(tiers),
            key,
            permit: permit.map(Arc::downgrade).unwrap_or_default(),
            outer,
            applied: Mutex::default(),
        })
    }

    pub fn current() -> Option<Arc<Self>> {
        CONTEXT.try_with(Arc::clone).ok()
    }

    pub fn scope<F: Future>(self: Arc<Self>, fill: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, fill)
    }

    /// Whether the current task runs inside the fill of `key`.
    #[inline]
    pub(in crate::engine) fn is_filling(tiers: &Tiers, key: KeyHash) -> bool {
        let search = |context: &Arc<Self>| context.fills(tiers).any(|fill| fill.key == Some(key));
        CONTEXT.try_with(search).unwrap_or(false)
    }

    /// The permit that a fill inside this one may borrow.
    pub(super) fn lender(&self, tiers: &Tiers) -> Option<Arc<Permit>> {
        self.fills(tiers).find_map(|fill| fill.permit.upgrade())
    }

    pub fn apply(&self, directive: Directive) {
        self.applied.lock().merge(directive);
    }

    pub(super) fn take_applied(&self) -> Directive {
        std::mem::take(&mut self.applied.lock())
    }

    /// The running fills of one cache, innermost first.
    #[inline]
    fn fills(&self, tiers: &Tiers) -> impl Iterator<Item = &Self> {
        let cache = address(tiers);
        std::iter::successors(Some(self), |fill| fill.outer.as_deref())
            .filter(move |fill| fill.cache == cache)
    }
}

fn address(tiers: &Tiers) -> usize {
    std::ptr::from_ref(tiers).addr()
}
