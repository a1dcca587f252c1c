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
