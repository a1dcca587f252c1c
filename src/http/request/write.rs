//! A write request invalidates its own path, and those that its response names.

use std::{future::poll_fn, mem, sync::Arc, task::Poll, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, Response};

use super::location::Base;
use crate::{
    engine::{Engine, path_tag},
    store::Tag,
    tenant::Tenant,
};

/// How long a write's response waits for the fleet, so that a stuck process stalls no write.
const FLEET_WAIT: Duration = Duration::from_millis(100);

/// Every method that is not registered as safe. `CONNECT` is not, but changes no resource.
pub(crate) fn is_write(method: &Method) -> bool {
    !method.is_safe()
        && !matches!(
            method.as_str(),
            "CONNECT" | "PRI" | "PROPFIND" | "QUERY" | "REPORT" | "SEARCH"
        )
}

/// What a write invalidates, as far as its request says.
pub(crate) struct Written {
    pub tags: Vec<Tag>,
    pub base: Base,
    pub tenant: Option<Tenant>,
}

/// Runs a write that has reached the service, and invalidates unless it ends in 4xx.
pub(crate) async fn invalidating<F, B: 'static, E: 'static>(
    engine: &Arc<Engine>,
    Written { tags, base, tenant }: Written,
    write: F,
) -> F::Output
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
{
    // What the write's result adds to its tags; `None` if the write was refused.
    let write = write.map(move |result| {
        let paths = match &result {
            Ok(response) if response.status().is_client_error() => return (None, result),
            Ok(response) => base.locations(response.headers()),
            Err(_) => Vec::new(),
        };
        let located = Vec::from_iter(paths.iter().map(|path| path_tag(path).of(tenant)));
        (Some(located), result)
    });
    let mut running = Running {
        engine,
        tags: tags.into_iter().map(|tag| tag.of(tenant)).collect(),
        write: Some(Box::pin(write)),
    };
    let result = poll_fn(|cx| {
        // Taken out while it is polled, so that one which panics is not polled again.
        let Some(mut write) = running.write.take() else {
            return Poll::Pending;
        };
        let poll = write.as_mut().poll(cx);
        running.write = poll.is_pending().then_some(write);
        poll
    });
    let (located, result) = result.await;
    let mut tags = mem::take(&mut running.tags);
    if let Some(located) = located {
        tags.extend(located);
        tags.dedup();
        // Either way the invalidation holds in this process, and goes on to the others.
        let _ = tokio::time::timeout(FLEET_WAIT, engine.log.invalidate(&tags)).await;
    }
    result
}

struct Running<'a, T: 'static> {
    engine: &'a Arc<Engine>,
    /// Empty once the write has ended.
    tags: Vec<Tag>,
    /// Gives the tags that its response names, and its own result.
    write: Option<BoxFuture<'static, (Option<Vec<Tag>>, T)>>,
}

impl<T> Drop for Running<'_, T> {
    /// After a hang-up the write may have been committed, or may be about to be. Dropping it would
    /// not call it back from the database, only hide when it is safe to fill again.
    fn drop(&mut self) {
        if !self.tags.is_empty() {
            self.engine.log.begin(&self.tags);
        }
        if let Some(write) = self.write.take() {
            let engine = self.engine.clone();
            let write = write.map(move |(located, _)| {
                if let Some(located) = located.filter(|located| !located.is_empty()) {
                    engine.log.begin(&located);
                }
            });
            self.engine
                .invalidate_after(write, mem::take(&mut self.tags));
        }
    }
}
