//! Several things to invalidate at once.

use std::fmt;

use crate::{
    engine::{key_tag, kind_tag},
    spelling,
    store::Tag,
    tenant::Tenant,
};

/// Paths, prefixes, keys and tags for [`Cache::invalidate`](crate::Cache::invalidate).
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
    tags: Vec<Tag>,
    is_soft: bool,
}

#[cfg(any(feature = "admin", feature = "cli"))]
pub(crate) type Adder = fn(Invalidation, &str) -> Invalidation;

impl Invalidation {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a path, percent-encoded or not. A scheme, host, query or final slash is ignored.
    ///
    /// If it ends in `*`, the segments before the last are also a [`prefix`](Self::prefix).
    pub fn path(self, path: impl AsRef<str>) -> Self {
        self.with(spelling::purged_path(path.as_ref()))
    }

    /// Adds a path and all below it: `/teas` reaches `/teas/green/7`, but not `/teaspoons`. It is
    /// spelled as freely as a [`path`](Self::path), and costs no more.
    pub fn prefix(self, prefix: impl AsRef<str>) -> Self {
        self.with(spelling::purged_prefix(prefix.as_ref()))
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

    /// Makes the whole invalidation [soft](crate::manual::invalidation#soft-invalidations): its
    /// entries expire, and their policy says whether they are served while they are refreshed.
    pub fn soft(mut self) -> Self {
        self.is_soft = true;
        self
    }

    /// Adds every entry: those of the namespace, or of the tenant that it is made for.
    pub(crate) fn all(self) -> Self {
        self.with([Tag::ALL])
    }

    /// Adds all the rows of the `Values` with this name.
    #[cfg_attr(
        not(any(feature = "admin", feature = "cli", feature = "serde")),
        expect(dead_code)
    )]
    pub(crate) fn kind(self, name: &str) -> Self {
        self.with([kind_tag(name)])
    }

    /// The method that the admin service and the command call `target`.
    #[cfg(any(feature = "admin", feature = "cli"))]
    pub(crate) fn adder(target: &str) -> Option<Adder> {
        Some(match &*target.to_ascii_lowercase() {
            "path" => |what, text| what.path(text),
            "prefix" => |what, text| what.prefix(text),
            "tag" => |what, text| what.tag(text),
            "key" => |what, text| what.key(text),
            "kind" => Self::kind,
            _ => return None,
        })
    }

    fn with(mut self, tags: impl IntoIterator<Item = Tag>) -> Self {
        self.tags.extend(tags);
        self
    }

    /// What goes into the log, for one tenant or for all.
    pub(crate) fn records(&self, tenant: Option<Tenant>) -> Vec<Tag> {
        let softened = |tag: Tag| if self.is_soft { tag.soft() } else { tag };
        Vec::from_iter(self.tags.iter().map(|tag| softened(tag.of(tenant))))
    }
}

impl fmt::Debug for Invalidation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidation")
            .field("len", &self.tags.len())
            .field("soft", &self.is_soft)
            .finish()
    }
}
