//! A user name and password that the application supplies for each new connection.

use std::{fmt::Display, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use redis::RedisConnectionInfo;
use tokio::time::timeout;

use crate::store::redis::{
    fault::{Cause, Fault},
    url::login,
};

/// Fetching a token may take far longer than a call to Redis.
const PATIENCE: Duration = Duration::from_secs(10);

type Provider = dyn Fn() -> BoxFuture<'static, Result<(String, String), String>> + Send + Sync;

/// A panic in the provider only fails one connection, so a builder that holds it is unwind safe.
#[derive(Clone)]
pub(crate) struct Credentials(Arc<AssertUnwindSafe<Box<Provider>>>);

impl Credentials {
    pub fn new<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), E>> + Send + 'static,
        E: Display,
    {
        let provider = move || provider().map_err(|error| error.to_string()).boxed();
        Self(Arc::new(AssertUnwindSafe(Box::new(provider))))
    }

    /// The login to database `db`, as of now.
    pub(super) async fn login(&self, db: i64) -> Result<RedisConnectionInfo, Fault> {
        let ask = AssertUnwindSafe(async { (self.0.0)().await }).catch_unwind();
        let (user, password) = timeout(PATIENCE, ask)
            .await
            .unwrap_or_else(|_| Ok(Err(format!("no answer in {PATIENCE:?}"))))
            .unwrap_or_else(|_| Err("it panicked".to_owned()))
            .map_err(|error| Fault::new(Cause::NoCredentials, error))?;
        Ok(login(&user, &password).set_db(db))
    }
}
