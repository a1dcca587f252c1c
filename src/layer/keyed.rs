//! The options of the keyed layer.

use std::{fmt::Display, sync::Arc};

use super::CacheLayer;
use crate::{cache::Cache, directive::Directive, guard::Guard, keyed::Keyed, policy::Policy};

impl<Req, Res> CacheLayer<Keyed<Req, Res>> {
    /// Caches any service whose response is a [`CacheValue`](crate::CacheValue), by the text that
    /// `key` gives. `None` is absence, and errors become [`LoadError`](crate::LoadError).
    ///
    /// The keys are those of [`Cache::get_or_load`], [`Cache::refresh`] and
    /// [`Cache::invalidate_key`].
    ///
    /// Needs the feature `serde`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower::{ServiceBuilder, ServiceExt};
    /// # use tower_cache_aside::{Cache, CacheLayer, Policy};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (cache, policy) = (Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    /// let shops = ServiceBuilder::new()
    ///     .layer(CacheLayer::keyed(&cache, policy, |id: &u64| format!("shop:{id}")))
    ///     .service_fn(async |id: u64| std::io::Result::Ok(Some(format!("shop {id}"))));
    /// assert_eq!(shops.oneshot(7).await?.as_deref(), Some("shop 7"));
    /// # Ok(()) }
    /// ```
    pub fn keyed(
        cache: &Cache,
        policy: Policy,
        key: impl Fn(&Req) -> String + Send + Sync + 'static,
    ) -> Self {
        Self::bind(
            cache,
            policy,
            "keyed",
            Keyed {
                key: Arc::new(key),
                tags: None,
                classifier: None,
                guard: None,
            },
        )
    }

    /// Tags each response by its request.
    pub fn tags<T>(self, tags: impl Fn(&Req) -> T + Send + Sync + 'static) -> Self
    where
        T: IntoIterator<Item: Into<String>>,
    {
        let tags = move |request: &Req| tags(request).into_iter().map(Into::into).collect();
        self.with(|keyed| keyed.tags = Some(Arc::new(tags)))
    }

    /// Gives each loaded response a [`Directive`]: tags, a lifetime or a verdict.
    pub fn classify(self, classify: impl Fn(&Res) -> Directive + Send + Sync + 'static) -> Self {
        self.with(|keyed| keyed.classifier = Some(Arc::new(classify)))
    }
}

impl<Req, T> CacheLayer<Keyed<Req, Option<T>>> {
    /// Answers `None` for an id that `guard` rejects. A request without an id is admitted.
    pub fn guard<I: Display>(
        self,
        guard: &Guard,
        id: impl Fn(&Req) -> Option<I> + Send + Sync + 'static,
    ) -> Self {
        self.with(|keyed| keyed.guard = Some((guard.check(id), || None)))
    }
}
