//! Work that has to go on when the caller who began it leaves.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tokio::{runtime::Handle, task::JoinHandle};

/// Spawns `work`, or drops it if there is no runtime, as there may not be in a destructor.
pub(super) fn spawn<F>(work: F) -> Option<JoinHandle<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    Some(Handle::try_current().ok()?.spawn(work))
}

/// Runs in its caller's task, and moves to a task of its own if it is dropped before its end.
pub(super) struct Uncancelled<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> Uncancelled<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T: Send> Future for Uncancelled<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out while it is polled, so that work which panics is not polled again.
        let Some(mut work) = self.0.take() else {
            return Poll::Pending;
        };
        let poll = work.as_mut().poll(cx);
        self.0 = poll.is_pending().then_some(work);
        poll
    }
}

impl<T: Send> Drop for Uncancelled<T> {
    fn drop(&mut self) {
        self.0.take().and_then(spawn);
    }
}
