//! A write request invalidates its own path.

use std::{future::poll_fn, mem, pin::Pin, sync::Arc, task::Poll, time::Duration};

use http::Response;

use crate::{engine::Engine, store::Tag};

/// How long a write's response waits for the fleet, so that a stuck process stalls no write.
const FLEET_WAIT: Duration = Duration::from_millis(100);

/// Runs a write that has reached the service, and invalidates `tags` unless it ends in 4xx.
pub(super) async fn invalidating<F, B, E>(
    engine: &Arc<Engine>,
    tags: Vec<Tag>,
    write: F,
) -> F::Output
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
{
    let mut running = Running {
        engine,
        tags,
        write: Some(Box::pin(write)),
        ended: false,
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
    let result = result.await;
    running.ended = true;
    if !result
        .as_ref()
        .is_ok_and(|response| response.status().is_client_error())
    {
        // Either way the invalidation holds in this process, and goes on to the others.
        let _ = tokio::time::timeout(FLEET_WAIT, engine.invalidate(&running.tags, false)).await;
    }
    result
}

struct Running<'a, F: Future + Send + 'static> {
    engine: &'a Arc<Engine>,
    tags: Vec<Tag>,
    write: Option<Pin<Box<F>>>,
    ended: bool,
}

impl<F: Future + Send + 'static> Drop for Running<'_, F> {
    /// After a hang-up the write may have been committed, or may be about to be. Dropping it would
    /// not call it back from the database, only hide when it is safe to fill again.
    fn drop(&mut self) {
        if !self.ended {
            self.engine.begin_invalidation(&self.tags, false);
        }
        if let Some(write) = self.write.take() {
            self.engine
                .invalidate_after(write, mem::take(&mut self.tags));
        }
    }
}
