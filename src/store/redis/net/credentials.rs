//! A user name and password that the application supplies, and that may expire.

use std::{convert::Infallible, fmt::Display, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use parking_lot::Mutex;
use redis::RedisConnectionInfo;
use tokio::time::{Instant, sleep, timeout};

use crate::store::redis::{
    fault::{Cause, Fault},
    url::login,
};

/// The clouds' SDKs give a new token some minutes before the old one expires.
const RENEWAL: Duration = Duration::from_secs(60);

type Provider = dyn Fn() -> BoxFuture<'static, Result<(String, String), String>> + Send + Sync;

/// A panic in the provider only fails one connection, so a builder that holds it is unwind safe.
pub(crate) struct Credentials {
    provider: AssertUnwindSafe<Box<Provider>>,
    /// Kept so that a connection that a host ends is replaced without a wait.
    last: AssertUnwindSafe<Mutex<Option<(RedisConnectionInfo, Instant)>>>,
}

impl Credentials {
    pub fn new<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<(String, String), E>> + Send + 'static,
        E: Display,
    {
        let provider = move || provider().map_err(|error| error.to_string()).boxed();
        Arc::new(Self {
            provider: AssertUnwindSafe(Box::new(provider)),
            last: AssertUnwindSafe::default(),
        })
    }

    pub(super) fn at_hand(&self) -> Option<RedisConnectionInfo> {
        let (token, fetched) = self.last.lock().clone()?;
        (fetched.elapsed() < 2 * RENEWAL).then_some(token)
    }

    pub(super) fn forget(&self) {
        *self.last.lock() = None;
    }

    pub(super) async fn fetch(&self) -> Result<RedisConnectionInfo, Fault> {
        let answer = (self.provider.0)().await;
        let (user, password) = answer.map_err(|error| Fault::new(Cause::NoCredentials, error))?;
        let token = login(&user, &password);
        *self.last.lock() = Some((token.clone(), Instant::now()));
        Ok(token)
    }

    /// Keeps the latest token at hand. A failure is left for the next dial to meet and report.
    pub async fn renew(this: Option<&Self>) -> Infallible {
        while let Some(this) = this {
            sleep(RENEWAL).await;
            let _ = timeout(RENEWAL, AssertUnwindSafe(this.fetch()).catch_unwind()).await;
        }
        std::future::pending().await
    }
}
