//! How code inside a fill speaks to it.

use crate::{directive::Directive, engine::FillContext};

impl Directive {
    /// Adds this directive to the fill that is running the current handler, middleware or loader.
    /// Outside a fill it does nothing.
    ///
    /// It holds whatever the code returns afterwards, so call it before the first `?`. Several
    /// directives merge: tags add up, the shortest lifetime counts, and of two verdicts the more
    /// cautious: `skip`, then `failed`, then `absent`.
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
    pub fn apply(self) {
        if let Some(fill) = FillContext::current() {
            fill.apply(self);
        }
    }
}

/// Carries the running fill into a task, as `in_current_span` does a span.
pub trait InCurrentFill: Future + Sized {
    /// Makes this future part of the fill that is running the current code, wherever it is polled.
    /// The fill then inherits the tags of the entries that it reads, gets the directives that it
    /// [applies](Directive::apply), and shares its place under the origin cap with it. Outside a
    /// fill this changes nothing.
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
