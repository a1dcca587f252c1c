//! What a fill hands down to the uses of the cache inside it.

use std::sync::Arc;

use super::Engine;
use crate::store::KeyHash;

/// The fills that the current task runs inside of, innermost first.
pub(super) struct Ancestry {
    /// The engine's address, which is only compared.
    engine: usize,
    key: Option<KeyHash>,
    has_permit: bool,
    parent: Option<Arc<Self>>,
}

tokio::task_local!(static ANCESTRY: Arc<Ancestry>);

impl Ancestry {
    #[inline]
    pub fn is_filling(engine: &Engine, key: KeyHash) -> bool {
        Self::any(engine, |fill| fill.key == Some(key))
    }

    pub fn has_permit(engine: &Engine) -> bool {
        Self::any(engine, |fill| fill.has_permit)
    }

    /// For a fill that the current task starts. `key` is set if a flight waits for that fill.
    pub fn extended(engine: &Engine, key: Option<KeyHash>, has_permit: bool) -> Self {
        Self {
            engine: address(engine),
            key,
            has_permit,
            parent: ANCESTRY.try_with(Arc::clone).ok(),
        }
    }

    pub fn scope<F: Future>(self, fill: F) -> impl Future<Output = F::Output> {
        ANCESTRY.scope(Arc::new(self), fill)
    }

    #[inline]
    fn any(engine: &Engine, matches: impl Fn(&Self) -> bool) -> bool {
        let search = |innermost: &Arc<Self>| {
            let mut fills =
                std::iter::successors(Some(&**innermost), |fill| fill.parent.as_deref());
            fills.any(|fill| fill.engine == address(engine) && matches(fill))
        };
        ANCESTRY.try_with(search).unwrap_or(false)
    }
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}
