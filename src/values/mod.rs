//! Rows by id: the cache around loaders that borrow, one id at a time or in batches.

mod getting;
mod rows;
mod shared_error;
mod tagger;

use std::{
    collections::{HashMap, HashSet},
    error::Error,
    fmt::{self, Display},
    hash::Hash,
    panic,
    sync::Arc,
};

use futures_util::FutureExt;
use tracing::Instrument;

use self::{getting::Getting, rows::Rows, shared_error::ErrorSharing, tagger::Tagger};
use crate::{
    cache::Cache,
    directive::Directive,
    engine::{Codec, Role, key_tag},
    error::{Overloaded, StoreError},
    guard::Guard,
    invalidation::Invalidation,
    keyed::{CacheValue, Value, outcome_of},
    policy::Policy,
};

/// The cached rows of one kind, by id. Make one with [`Cache::values`], and
/// keep it: clones share it.
///
/// A loader runs in its caller's task, so it may borrow, and it keeps task-locals and the tracing
/// context. However many callers and processes want a missing id, one of them loads it. `E` is the
/// loaders' own error type. It needs `From<`[`Overloaded`]`>`, for a call that the cache refuses.
/// The manual has [more on rows and loaders](crate::manual::values).
///
/// Needs the feature `serde`.
///
/// ```
/// use std::time::Duration;
/// use tower_cache_aside::{Cache, Policy, Values};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
/// let db = [(7, "Tea house".to_owned()), (8, "Noodle bar".to_owned())];
/// let find = async |id: u64| db.iter().find(|row| row.0 == id).cloned();
///
/// let policy = Policy::mutex(Duration::from_secs(60));
/// let shops: Values<u64, String> = Cache::memory().values("shop", policy);
///
/// let shop = shops.get(7, async { Ok(find(7).await.map(|row| row.1)) }).await?;
/// assert_eq!(shop.as_deref(), Some("Tea house"));
///
/// // Only 8 and 9 are loaded, and 9 is then known to be absent.
/// let load = async |ids: Vec<u64>| Ok(db.clone().into_iter().filter(move |row| ids.contains(&row.0)));
/// assert_eq!(shops.get_many([7, 8, 9], load).await?.len(), 2);
///
/// shops.invalidate(7).await?;
/// assert_eq!(shops.peek(7).await, None);
/// # Ok(()) }
/// ```
pub struct Values<K, V, E = Box<dyn Error + Send + Sync>> {
    rows: Arc<Rows>,
    errors: Option<Arc<ErrorSharing<E>>>,
    tagger: Option<Arc<Tagger<K, V>>>,
}

impl<K, V: CacheValue, E> Values<K, V, E> {
    pub(crate) fn new(cache: &Cache, name: &str, policy: Policy) -> Self {
        let rows = Rows {
            cache: cache.clone(),
            name: name.into(),
            policy,
            meter: cache.engine.meter.named(name),
            codec: Codec::of::<Value<Option<V>>>(),
            guard: None,
            batch_size: 500,
        };
        rows.meter.announce();
        Self {
            rows: Arc::new(rows),
            errors: None,
            tagger: None,
        }
    }

    /// A cheap view of the same kind of row for one [tenant](Cache::tenant), with the same options.
    #[must_use]
    pub fn tenant(&self, name: impl AsRef<str>) -> Self {
        (self.clone()).with(|rows| rows.cache = rows.cache.tenant(name))
    }

    /// Answers `None` for an id that `guard` rejects, without asking Redis or the loader.
    #[must_use]
    pub fn guard(self, guard: &Guard) -> Self {
        self.with(|rows| rows.guard = Some(guard.clone()))
    }

    /// Tags each row by its id and contents, however it comes: from [`get`](Self::get), as one of a
    /// batch, or from [`set`](Self::set).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_cache_aside::{Cache, Policy, Values};
    /// # let (cache, policy) = (Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    /// let shelves_of_products: Values<u64, u32> = cache
    ///     .values("product", policy)
    ///     .tags(|_id, shelf| [format!("shelf:{shelf}")]);
    /// ```
    #[must_use]
    pub fn tags<T>(mut self, tags: impl Fn(&K, &V) -> T + Send + Sync + 'static) -> Self
    where
        T: IntoIterator<Item: Into<String>>,
    {
        self.tagger = Some(Tagger::new(tags).into());
        self
    }

    /// The most ids that [`get_many`](Self::get_many) gives one call of its loader; at least one.
    /// Default: 500.
    #[must_use]
    pub fn batch_size(self, ids: usize) -> Self {
        self.with(|rows| rows.batch_size = ids.max(1))
    }

    /// Tells the local tier how many bytes a value has allocated. Default: twice its encoded size,
    /// which is far too little for a tree of small parts, such as a `serde_json::Value`.
    #[must_use]
    pub fn weigher(self, weigh: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        let weigh = move |Value(row): &Value<Option<V>>| row.as_ref().map_or(0, &weigh);
        self.with(|rows| rows.codec.weigh_by(weigh))
    }

    /// Gives a failed load's error to the callers in this process that waited for it, who would
    /// otherwise take turns at the failing origin. An error is still never stored.
    #[must_use]
    pub fn share_errors(mut self) -> Self
    where
        E: Clone + Send + Sync + 'static,
    {
        self.errors = Some(ErrorSharing::new(&mut Arc::make_mut(&mut self.rows).codec).into());
        self
    }

    fn tags_of(&self, id: &K, row: &V) -> Option<Vec<String>> {
        Some(self.tagger.as_ref()?.tags(id, row))
    }

    fn with(mut self, change: impl FnOnce(&mut Rows)) -> Self {
        change(Arc::make_mut(&mut self.rows));
        self
    }
}

impl<K, V, E> Values<K, V, E>
where
    K: Display + Eq + Hash + Clone,
    V: CacheValue,
    E: From<Overloaded>,
{
    /// Gives the row with this id, and awaits `load` only if this caller is the one to load it.
    /// `None` is absence. The future must do nothing until it is polled, as an `async fn` does.
    ///
    /// A load cannot go on without its caller: if this call is dropped, the next waiter loads. So the
    /// one caller that loads always waits for that. Under [logical expiry](Policy::logical_expire) or
    /// [`Policy::stale_after`], only the others get the stale row.
    ///
    /// # Errors
    ///
    /// This caller's own load failed, or it was shed; and no stale value was allowed.
    pub async fn get(
        &self,
        id: K,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        let held = match self.rows.begin(&id) {
            Ok(row) => return Ok(row),
            Err(held) => held,
        };
        let mut load = Some((id.clone(), load));
        let load = move |_| {
            let load = load.take();
            async move {
                let (id, load) = load.ok_or(Overloaded)?;
                Ok(load.await?.map(|row| (id, row)))
            }
        };
        // Boxed, so that a hit does not pay for the size of the slow path.
        Box::pin(Getting::new(self, load).one(id, held)).await
    }

    /// Gives the rows with these ids, without the absent ones. `load` gets the ids that nobody has
    /// or is loading, together with the stale ones, and gives the rows that exist.
    ///
    /// `load` is called once for each [batch](Self::batch_size) of those ids, and again only for ids
    /// whose load by another caller failed. Each call counts once against the origin cap, and a
    /// [`Directive`] that it applies holds for every row of that call.
    ///
    /// Callers whose ids overlap never deadlock. As with [`get`](Self::get), a caller always waits
    /// for its own `load`, whatever [`Policy::stale_after`] says.
    ///
    /// # Errors
    ///
    /// A load failed or was shed, and no stale value was allowed for one of its ids.
    pub fn get_many<I, L, F, R>(
        &self,
        ids: I,
        load: L,
    ) -> impl Future<Output = Result<HashMap<K, V>, E>> + use<'_, K, V, E, I, L, F, R>
    where
        I: IntoIterator<Item = K>,
        L: FnMut(Vec<K>) -> F,
        F: Future<Output = Result<R, E>>,
        R: IntoIterator<Item = (K, V)>,
    {
        // Collected here, so that the future is `Send` whatever the iterator is.
        let mut seen = HashSet::new();
        let ids = ids.into_iter().filter(|id| seen.insert(id.clone()));
        Getting::new(self, load).all(ids.collect())
    }

    /// Gives the row if this process or Redis has one that may be served. It never loads, and
    /// waits for no load. `None` is a row that is absent, or not cached.
    pub async fn peek(&self, id: K) -> Option<V> {
        let rows = &*self.rows;
        let hit = match rows.begin(&id) {
            Ok(row) => return row,
            Err(Some((hit, _))) => hit,
            Err(None) if !rows.cache.engine.is_enabled() => return None,
            Err(None) => {
                let lookups = [rows.lookup(&id, Role::Read)];
                rows.cache.engine.peek(&lookups).boxed().await.pop()??
            }
        };
        rows.serve(&hit)?
    }

    /// Stores `row`, after it was committed to the database. It keeps the tags that the entry had, and
    /// gets those of [`tags`](Self::tags). With neither to go by, any invalidation ends it.
    ///
    /// Once this returns `Ok`, no process serves an older row or what was built from one, and a load
    /// that is still running cannot undo it. But if two writers of one row commit in one order and
    /// call this in the other, the older row stays. Where that can happen, use
    /// [`invalidate`](Self::invalidate). Once polled, the call finishes even if it is dropped.
    ///
    /// # Errors
    ///
    /// As for [`invalidate`](Self::invalidate). The row is then not stored.
    pub async fn set(&self, id: K, row: V) -> Result<(), StoreError> {
        let rows = &*self.rows;
        if !rows.cache.engine.is_enabled() {
            return self.invalidate(id).await;
        }
        let tags = self.tags_of(&id, &row);
        let make = move |ticket: &mut _| outcome_of(&mut Some(row), Directive::new(), ticket, true);
        let set = (rows.lookup(&id, Role::Rebuild)).set(key_tag(&rows.text(&id)), tags, make);
        let task = tokio::spawn(set.in_current_span());
        match task.await.map_err(|it| it.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(payload)) => panic::resume_unwind(payload),
            Err(Err(_)) => Err(StoreError::new("the runtime is shutting down")),
        }
    }

    /// [Invalidates](Cache::invalidate) the row, and whatever was built from it.
    ///
    /// # Errors
    ///
    /// As for [`Cache::invalidate`].
    pub async fn invalidate(&self, id: K) -> Result<(), StoreError> {
        self.rows.cache.invalidate_key(self.key(id)).await
    }

    /// [Invalidates](Cache::invalidate) every row of this kind, and whatever was built from them.
    ///
    /// # Errors
    ///
    /// As for [`Cache::invalidate`].
    pub async fn clear(&self) -> Result<(), StoreError> {
        let what = Invalidation::new().kind(&self.rows.name);
        self.rows.cache.invalidate(what).await
    }

    /// The row's key, for an [`Invalidation`] that names other things too. It is the same for every
    /// tenant.
    pub fn key(&self, id: K) -> String {
        self.rows.text(&id)
    }
}

impl<K, V, E> Clone for Values<K, V, E> {
    fn clone(&self) -> Self {
        Self {
            rows: self.rows.clone(),
            errors: self.errors.clone(),
            tagger: self.tagger.clone(),
        }
    }
}

impl<K, V, E> fmt::Debug for Values<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values")
            .field("name", &self.rows.name)
            .field("policy", &self.rows.policy)
            .finish_non_exhaustive()
    }
}
