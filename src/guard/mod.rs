//! The guard: a Bloom filter of the ids that exist.

mod copy;
mod hash;
mod rebuild;

use std::{
    fmt::{self, Display},
    sync::Arc,
};

use self::copy::LocalCopy;
pub(crate) use self::hash::fingerprint;
use crate::{
    engine::Engine,
    error::{ConfigError, StoreError},
    observe::{Count, Meter},
    store::{Fingerprint, Shape},
};

/// The most ids in one call to the store, which keeps it short for its other clients.
const ADD_CHUNK: usize = 200;

/// A Bloom filter of the ids that exist, so that a request for any other reaches neither Redis nor
/// the origin. Make one with [`Cache::guard`](crate::Cache::guard).
///
/// It never rejects an id that exists, provided that every new id is [added](Self::add) before its
/// row becomes visible. Whenever it is in doubt it admits: before the first
/// [`rebuild`](Self::rebuild), while this process's copy loads, and while Redis is unreachable.
///
/// An id is its [`Display`] text, so `7` and `"7"` are the same and `"007"` is not: parse what a
/// client sent before you pass it on.
///
/// ```
/// # use std::convert::Infallible;
/// # use tower_cache_aside::Cache;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let guard = Cache::memory().guard("shops", 1_000_000, 0.01)?;
/// guard.rebuild(futures_util::stream::iter((1..=100).map(Ok::<u64, Infallible>))).await?;
/// assert!(guard.admits(7) && !guard.admits(101));
///
/// guard.add(101).await?; // then insert the row
/// assert!(guard.admits(101));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Guard {
    engine: Arc<Engine>,
    shape: Shape,
    copy: Arc<LocalCopy>,
}

impl Guard {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        name: &str,
        capacity: u64,
        error_rate: f64,
    ) -> Result<Self, ConfigError> {
        let shape = hash::shape(capacity, error_rate)?;
        Ok(Self {
            engine: engine.clone(),
            shape,
            copy: LocalCopy::of(engine, hash::guard_id(name)),
        })
    }

    /// `false` only if the id certainly does not exist. It reads this process's copy and never waits.
    pub fn admits(&self, id: impl Display) -> bool {
        self.admits_for(fingerprint(id), &self.engine.meter)
    }

    /// Adds an id, and returns once every process admits it. Call it before the row becomes
    /// visible, and at most ten minutes before.
    ///
    /// Should Redis lose its data before the row is visible, a rebuild in that interval finds
    /// neither the addition nor the row. If the interval is long, add the id again after it.
    ///
    /// # Errors
    ///
    /// Redis did not confirm it, so other processes may reject the id: do not create the row.
    pub async fn add(&self, id: impl Display) -> Result<(), StoreError> {
        self.add_all([id]).await
    }

    /// [Adds](Self::add) several ids, with one wait for the fleet.
    ///
    /// # Errors
    ///
    /// As for [`add`](Self::add); any of the ids may be missing.
    pub fn add_all<I>(
        &self,
        ids: I,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: Display>,
    {
        let ids: Vec<_> = ids.into_iter().map(fingerprint).collect();
        async move {
            let (engine, guard) = (&self.engine, self.copy.guard);
            engine.log.task.start();
            for ids in ids.chunks(ADD_CHUNK) {
                (engine.store.add_ids(engine.mirror.view(), guard, ids)).await?;
            }
            engine.log.reach_fleet().await
        }
    }

    /// Loads this process's copy if need be, and says whether the guard is at work.
    ///
    /// It is not while Redis is unreachable, nor once Redis has lost the filter. Only a
    /// [`rebuild`](Self::rebuild) mends the latter, so check this now and then.
    pub async fn is_ready(&self) -> bool {
        let (engine, copy) = (&self.engine, &self.copy);
        // This copy may outlive the stored filter, but no new process would get one.
        copy.load(engine).await
            && (engine.store.read_bitmap(copy.guard, 0, 1).await).is_ok_and(|it| it.is_some())
            && engine.log.arrive().await.is_informed()
    }

    /// A request for which `id` gives nothing is admitted.
    pub(crate) fn check<R, I: Display>(
        &self,
        id: impl Fn(&R) -> Option<I> + Send + Sync + 'static,
    ) -> Check<R> {
        let guard = self.clone();
        Arc::new(move |request, meter| {
            id(request).is_some_and(|id| !guard.admits_for(fingerprint(id), meter))
        })
    }

    pub(crate) fn admits_for(&self, id: Fingerprint, meter: &Meter) -> bool {
        self.engine.log.task.note_use();
        // Trust is read first: a sync extends it only after the copy has the additions.
        let trusted = self.engine.is_enabled() && self.engine.mirror.is_trusted();
        let rejected = self.copy.lacks(&self.engine, id) && trusted;
        if rejected {
            meter.count(Count::GuardRejections);
        }
        !rejected
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}

/// Whether a guard rejects a request, which the meter then counts.
pub(crate) type Check<R> = Arc<dyn Fn(&R, &Meter) -> bool + Send + Sync>;
