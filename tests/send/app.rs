//! A small application, with its database behind a trait object.

use std::{error::Error, fmt, sync::Arc, time::Duration};

use axum::{Router, body::Body, routing::MethodRouter};
use futures_util::{StreamExt, stream::BoxStream};
use http::{Request, StatusCode};
use tower::ServiceExt;
use tower_cache_aside::{Cache, Guard, Policy, Values};

pub type BoxError = Box<dyn Error + Send + Sync>;

pub fn policy() -> Policy {
    Policy::mutex(Duration::from_secs(60))
}

pub fn shop(id: u64) -> Option<String> {
    Some(format!("shop {id}"))
}

#[derive(Debug)]
pub struct DbError;

impl fmt::Display for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the database failed")
    }
}

impl Error for DbError {}

#[tonic::async_trait]
pub trait Repo: Send + Sync {
    async fn find(&self, id: u64) -> Result<Option<String>, DbError>;

    async fn find_boxed(&self, id: u64) -> Result<Option<String>, BoxError> {
        Ok(self.find(id).await?)
    }

    async fn find_all(&self, ids: &[u64]) -> Result<Vec<(u64, String)>, BoxError> {
        let row = |&id: &u64| Some((id, shop(id)?));
        Ok(ids.iter().filter_map(row).collect())
    }

    fn ids(&self) -> BoxStream<'_, Result<u64, BoxError>> {
        futures_util::stream::iter([Ok(7), Ok(8)]).boxed()
    }
}

struct Db;

#[tonic::async_trait]
impl Repo for Db {
    async fn find(&self, id: u64) -> Result<Option<String>, DbError> {
        load("shop", id).await
    }
}

pub async fn load(table: &str, id: u64) -> Result<Option<String>, DbError> {
    tokio::task::yield_now().await;
    Ok(Some(format!("{table} {id}")))
}

#[derive(Clone)]
pub struct App {
    pub cache: Cache,
    pub repo: Arc<dyn Repo>,
    pub shops: Values<u64, String>,
    pub guard: Guard,
}

impl App {
    pub fn new() -> Self {
        let cache = Cache::memory();
        Self {
            repo: Arc::new(Db),
            shops: cache.values("shop", policy()),
            guard: cache.guard("shops", 100, 1e-6).unwrap(),
            cache,
        }
    }

    /// Sends one request to `route`, and expects it to succeed.
    pub async fn serve(self, route: MethodRouter<Self>) {
        let router = Router::new().route("/", route).with_state(self);
        let response = router.oneshot(Request::new(Body::empty())).await.unwrap();
        assert_eq!(response.status(), StatusCode::OK);
    }

    pub async fn has_stored(&self, id: u64) -> bool {
        self.shops.peek(id).await.is_some()
    }
}
