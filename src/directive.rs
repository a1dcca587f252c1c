//! What a handler, a classifier or a loader tells the cache about one result.

use std::time::Duration;

/// Tags, a lifetime or a verdict for one result, overruling the policy and the status.
///
/// A handler, middleware or loader [applies](Self::apply) it, and a classifier returns it. It never
/// makes a private response (`Set-Cookie`, `no-store`, ...) shareable.
///
/// ```
/// use axum::{extract::Path, http::StatusCode};
/// use tower_cache_aside::Directive;
///
/// async fn article(Path(id): Path<u64>) -> Result<String, StatusCode> {
///     // The 404 gets the tag too, so that creating the article ends it.
///     Directive::new().tag(format!("article:{id}")).apply();
///     find(id).ok_or(StatusCode::NOT_FOUND)
/// }
/// # fn find(_: u64) -> Option<String> { None }
/// ```
///
/// A directive in a response's extensions counts too, but prefer `apply`: an early `?` returns
/// without the extension, and a second extension replaces the first.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Directive {
    pub(crate) tags: Vec<String>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) class: Option<Class>,
}

/// What a result means to the cache. Of two verdicts on one result, the later in this list counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Value,
    Absent,
    /// A failure of the origin, which any caller would have met.
    Failed,
    /// The origin is overloaded, as a 429 says: a failure, but in words meant for one caller.
    Refused,
    /// An ordinary answer that may be particular to the request, like a 303 or a 403.
    Particular,
    Skipped,
}

impl Directive {
    /// A directive that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tag for [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    ///
    /// ASCII case and surrounding spaces and quotes do not matter. A result with more than 1,000
    /// tags is served but not stored.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Adds several [tags](Self::tag).
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    /// Sets the lifetime, in place of the policy's and of `Cache-Control`'s. Whatever is built from
    /// the result ends with it.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// The result is a value, whatever its HTTP status.
    pub fn value(self) -> Self {
        self.class(Class::Value)
    }

    /// The result says that the item does not exist: it is stored for `null_ttl`.
    pub fn absent(self) -> Self {
        self.class(Class::Absent)
    }

    /// The result is a failure, treated like a 5xx: not stored, replaced by a stale value where the
    /// policy allows one, and otherwise shared with the callers that waited for it.
    pub fn failed(self) -> Self {
        self.class(Class::Failed)
    }

    /// The result is for this caller alone: neither stored nor shared. [Applied](Self::apply)
    /// before an error is returned, it says that the error is no failure of the origin.
    pub fn skip(self) -> Self {
        self.class(Class::Skipped)
    }

    fn class(mut self, class: Class) -> Self {
        self.class = Some(class);
        self
    }

    /// What a response is, if its status alone would make it `by_status`. An error that is skipped
    /// is its caller's alone, and says nothing about the results of others.
    pub(crate) fn verdict(&self, by_status: Class) -> Class {
        match self.class {
            Some(Class::Skipped) if by_status > Class::Absent => Class::Particular,
            class => class.unwrap_or(by_status),
        }
    }

    /// Adds `other`'s tags, and takes the shorter lifetime and the more cautious verdict.
    pub(crate) fn merge(&mut self, other: Self) {
        self.tags.extend(other.tags);
        self.ttl = self.ttl.into_iter().chain(other.ttl).min();
        self.class = self.class.max(other.class);
    }

    /// Adds `other`'s tags, and takes from it what is still unset.
    pub(crate) fn or(mut self, other: Self) -> Self {
        self.tags.extend(other.tags);
        self.ttl = self.ttl.or(other.ttl);
        self.class = self.class.or(other.class);
        self
    }
}
