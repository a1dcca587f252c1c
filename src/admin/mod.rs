//! A service for operators and for programs in other languages: purges, stats and health over HTTP.

mod purge;
mod reply;

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use serde_json::json;
use tower_service::Service;

use self::reply::Refusal;
use crate::{cache::Cache, future::ResponseFuture, http::BoxError};

/// The service that [`Cache::admin`] gives. It checks no credentials, so mount it behind your own.
///
/// | Route | Answer |
/// | --- | --- |
/// | `POST /invalidate?path=…&prefix=…&key=…&kind=…&tag=…` | 204 once [the invalidation is final](Cache::invalidate). Each parameter may be repeated, or sent in a form body. `soft=true` makes it [soft](crate::Invalidation::soft), `tenant=…` confines it to a [tenant](Cache::tenant), and `all=true` names all of that tenant's entries |
/// | `GET /stats` | This process's [`Stats`](crate::Stats) as JSON, with times in seconds |
/// | `GET /health` | 200 if [Redis is healthy](Cache::health) |
///
/// If Redis fails the answer is 503. The [runbook](crate::manual::runbook#the-admin-service) has the
/// limits and the other errors.
///
/// Needs the feature `admin`.
///
/// ```
/// # use axum::Router;
/// # let cache = tower_cache_aside::Cache::memory();
/// let internal: Router = Router::new().nest_service("/cache", cache.admin());
/// ```
#[derive(Debug, Clone)]
pub struct Admin {
    cache: Cache,
}

impl Cache {
    /// A tower service that invalidates, and tells stats and health. [`Admin`] has its routes. That of
    /// a [view](Self::tenant) invalidates only its tenant's entries.
    ///
    /// Needs the feature `admin`.
    pub fn admin(&self) -> Admin {
        Admin {
            cache: self.clone(),
        }
    }
}

impl<B> Service<Request<B>> for Admin
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<String>;
    type Error = Infallible;
    type Future = ResponseFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let cache = self.cache.clone();
        ResponseFuture::running(async move {
            Ok(route(&cache, request).await.unwrap_or_else(|it| *it.0))
        })
    }
}

async fn route<B>(cache: &Cache, request: Request<B>) -> Result<Response<String>, Refusal>
where
    B: Body<Error: Into<BoxError>>,
{
    let (head, body) = request.into_parts();
    let reads = matches!(head.method, Method::GET | Method::HEAD);
    match head.uri.path().trim_end_matches('/') {
        "/invalidate" if head.method == Method::POST => {
            purge::run(cache, &head, body).await?;
            Ok(reply::empty(StatusCode::NO_CONTENT))
        }
        "/stats" if reads => {
            purge::expect_no_parameters(&head)?;
            Ok(reply::json(StatusCode::OK, &reply::stats(cache.stats())))
        }
        "/health" if reads => {
            purge::expect_no_parameters(&head)?;
            cache.health().await?;
            Ok(reply::json(StatusCode::OK, &json!({ "healthy": true })))
        }
        "/invalidate" => Err(Refusal::of_method("POST")),
        "/stats" | "/health" => Err(Refusal::of_method("GET, HEAD")),
        _ => Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "the routes are POST /invalidate, GET /stats and GET /health",
        )),
    }
}
