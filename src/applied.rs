//! How a handler or loader adds tags and other directives to the entry that it is building.

use crate::{directive::Directive, engine::FillContext};

impl Directive {
    /// Applies this directive to the result that the current handler, middleware or loader is
    /// building for the cache. If it is building none, this does nothing. In a loader of
    /// `Values::get_many`, it applies to every row of that call.
    ///
    /// It holds whatever the code returns afterwards, so call it before the first `?`. Several
    /// directives merge: tags add up, the shortest lifetime counts, and of two verdicts the more
    /// cautious: `skip`, then `failed`, then `absent`.
    pub fn apply(self) {
        if let Some(fill) = FillContext::current() {
            fill.apply(self);
        }
    }
}

/// Lets a spawned task add to the entry that its parent is building, as `in_current_span` keeps a
/// task in its parent's span.
pub trait InCurrentFill: Future + Sized {
    /// Makes this future part of the current handler's or loader's fill, wherever it is polled.
    ///
    /// The entry then inherits the tags of the entries that the future reads, and gets the directives
    /// that it [applies](Directive::apply). The future's own loads share the fill's place under the
    /// origin cap. Outside a fill this changes nothing.
    ///
    /// ```
    /// use tower_cache_aside::{Directive, InCurrentFill};
    ///
    /// async fn page() -> String {
    ///     let part = tokio::spawn(sidebar().in_current_fill());
    ///     part.await.unwrap_or_default()
    /// }
    ///
    /// async fn sidebar() -> String {
    ///     Directive::new().tag("offers").apply();
    ///     "Tea at half price".into()
    /// }
    /// ```
    fn in_current_fill(self) -> impl Future<Output = Self::Output>;
}

impl<F: Future> InCurrentFill for F {
    fn in_current_fill(self) -> impl Future<Output = F::Output> {
        FillContext::scope(FillContext::current(), self)
    }
}
