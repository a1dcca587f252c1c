//! The cache around plain functions.

use futures_util::FutureExt;

use crate::{
    cache::Cache,
    directive::Directive,
    engine::{Role, acquire},
    error::LoadError,
    keyed::{CacheValue, Loader, empty_key, uncached},
    pipeline::{Pipeline, finish},
    policy::Policy,
    values::Values,
};

impl Cache {
    /// A cache of the rows of one kind, by id.
    ///
    /// Their keys are `name:id`, so `shop:7` is the same entry here, for
    /// [`get_or_load`](Self::get_or_load) and for [`invalidate_key`](Self::invalidate_key). The name
    /// is also their label in metrics and spans.
    ///
    /// Needs the feature `serde`.
    #[must_use]
    pub fn values<K, V: CacheValue, E>(&self, name: &str, policy: Policy) -> Values<K, V, E> {
        Values::new(self, name, policy)
    }

    /// Gives the value of `key`, calling `load` in only one caller of the fleet if it is missing or
    /// expired. `None` is absence. An entry that does not decode as `T` is a miss.
    ///
    /// The future that `load` returns runs in a task of its own, so it must own what it uses. For a
    /// stale value `load` is called at once, and its future may be dropped unpolled: do the work in
    /// the future. It may use the cache for other keys. For a loader that borrows, or for batches, use
    /// [`values`](Self::values).
    ///
    /// Needs the feature `serde`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_cache_aside::{Cache, Policy};
    /// async fn load_name(id: u64) -> std::io::Result<Option<String>> {
    ///     Ok((id == 7).then(|| "Tea house".to_owned()))
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cache = Cache::memory();
    /// let policy = Policy::mutex(Duration::from_secs(60));
    /// let name = cache.get_or_load("shop:7", policy, || load_name(7)).await?;
    /// assert_eq!(name.as_deref(), Some("Tea house"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// This caller's own load failed, or it was shed; and no stale value was allowed. An error counts
    /// as a failure of the origin, so say that a row does not exist with `None`.
    pub async fn get_or_load<T, E, F>(
        &self,
        key: impl AsRef<str>,
        policy: Policy,
        load: impl FnOnce() -> F,
    ) -> Result<T, LoadError<E>>
    where
        T: CacheValue,
        E: Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.load(key.as_ref(), Role::Read, &policy, load, |_| {
            Directive::new()
        })
        .await
    }

    /// [`get_or_load`](Self::get_or_load), for a loader that cannot [apply](Directive::apply) its tags.
    ///
    /// Needs the feature `serde`.
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    pub async fn get_or_load_with<T, E, F>(
        &self,
        key: impl AsRef<str>,
        policy: Policy,
        load: impl FnOnce() -> F,
        classify: impl FnOnce(&T) -> Directive + Send + 'static,
    ) -> Result<T, LoadError<E>>
    where
        T: CacheValue,
        E: Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.load(key.as_ref(), Role::Read, &policy, load, classify)
            .await
    }

    /// Loads and stores `key` now, whatever is stored: to warm it, or to rebuild it ahead of
    /// traffic. It waits for any running load of the key, and readers keep the old value meanwhile.
    ///
    /// Other processes keep their copies until those expire. To end them, invalidate the key first.
    /// As everywhere, a failing Redis fails no call: the value then stays in this process alone.
    ///
    /// Needs the feature `serde`.
    ///
    /// # Errors
    ///
    /// The load failed, or the origin cap shed it. The stored value stays.
    pub async fn refresh<T, E, F>(
        &self,
        key: impl AsRef<str>,
        policy: Policy,
        load: impl FnOnce() -> F,
    ) -> Result<T, LoadError<E>>
    where
        T: CacheValue,
        E: Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.refresh_with(key, policy, load, |_| Directive::new())
            .await
    }

    /// [`refresh`](Self::refresh), for a loader that cannot [apply](Directive::apply) its tags.
    ///
    /// Needs the feature `serde`.
    ///
    /// # Errors
    ///
    /// As for [`refresh`](Self::refresh).
    pub async fn refresh_with<T, E, F>(
        &self,
        key: impl AsRef<str>,
        policy: Policy,
        load: impl FnOnce() -> F,
        classify: impl FnOnce(&T) -> Directive + Send + 'static,
    ) -> Result<T, LoadError<E>>
    where
        T: CacheValue,
        E: Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.load(key.as_ref(), Role::Rebuild, &policy, load, classify)
            .await
    }

    /// Across an await this holds only the caller's own values and plain types. If it held a type
    /// that is derived from the caller's, such as an associated one, the compiler could often not
    /// prove the caller's future `Send`.
    #[inline]
    async fn load<T, E, F>(
        &self,
        key: &str,
        role: Role,
        policy: &Policy,
        load: impl FnOnce() -> F,
        classify: impl FnOnce(&T) -> Directive + Send + 'static,
    ) -> Result<T, LoadError<E>>
    where
        T: CacheValue,
        E: Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let engine = &self.engine;
        let pipeline = Pipeline::new(engine, policy, &engine.meter);
        if !engine.is_enabled() {
            let load = uncached(pipeline, async { load().await });
            return Box::pin(load).await.map_err(LoadError::Origin);
        }
        let (mut lookup, loader) = {
            let mut stored_as = empty_key();
            stored_as.text(key);
            stored_as.confine(&self.tenant);
            let loader = Loader {
                key,
                role,
                load,
                classify,
            };
            match pipeline.begin(&mut stored_as, loader, &()) {
                Ok(answer) => return answer,
                Err(missed) => missed,
            }
        };
        // Boxed, so that a hit does not pay for the size of the slow path.
        let acquired = acquire(&mut lookup, &()).boxed().await;
        finish(acquired, lookup, loader, &()).await
    }
}
