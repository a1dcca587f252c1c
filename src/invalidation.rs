//! Several things to invalidate at once.

use std::fmt;

use crate::{engine::key_tag, spelling, store::Tag};

/// Paths, keys and tags for [`Cache::invalidate`](crate::Cache::invalidate).
///
/// ```
/// # use tower_cache_aside::{Cache, Invalidation};
/// # #[tokio::main] async fn main() -> Result<(), tower_cache_aside::StoreError> {
/// # let cache = Cache::memory();
/// cache.invalidate(Invalidation::new().path("/shops/7").key("shop:7").tag("shops")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Invalidation {
    pub(crate) tags: Vec<Tag>,
}

impl Invalidation {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a path, percent-encoded or not. A scheme, host, query or final slash is ignored.
    pub fn path(self, path: impl AsRef<str>) -> Self {
        self.with(spelling::purged_path(path.as_ref()))
    }

    /// Adds a key.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        self.with([key_tag(key.as_ref())])
    }

    /// Adds a tag.
    pub fn tag(self, tag: impl AsRef<str>) -> Self {
        self.with(spelling::purged_tag(tag.as_ref()))
    }

    /// Adds several tags.
    pub fn tags(self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        tags.into_iter().fold(self, Self::tag)
    }

    fn with(mut self, tags: impl IntoIterator<Item = Tag>) -> Self {
        self.tags.extend(tags);
        self
    }
}

impl fmt::Debug for Invalidation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidation")
            .field("len", &self.tags.len())
            .finish()
    }
}
