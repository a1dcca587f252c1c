//! Code as users write it, for every public async method and layer.
//!
//! Whether a caller's future is `Send` must depend on what the caller passes, never on the
//! library's insides. cargo-semver-checks cannot see that, so most of these tests fail by not
//! compiling, with "implementation of `Send` is not general enough".

#![cfg(all(feature = "admin", feature = "serde", feature = "tonic"))]

/// A test that runs `$body` in a spawned task, and again in an axum handler, each on a new [`App`].
macro_rules! is_send {
    ($name:ident, |$app:ident| $body:block) => {
        #[tokio::test]
        async fn $name() {
            async fn handler(axum::extract::State($app): axum::extract::State<App>) $body

            let $app = App::new();
            tokio::spawn(async move $body).await.unwrap();
            App::new().serve(axum::routing::get(handler)).await;
        }
    };
}

mod app;
mod cache;
mod layers;
mod lazy;
mod loaders;
mod local;
mod values;
