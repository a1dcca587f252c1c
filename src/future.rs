//! The one future of every cached service.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;

/// The response of a [`CacheService`](crate::CacheService). For a local hit it is ready, and has
/// allocated nothing.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<T, E>(State<T, E>);

enum State<T, E> {
    Ready(Option<Result<T, E>>),
    Running(BoxFuture<'static, Result<T, E>>),
}

impl<T, E> ResponseFuture<T, E> {
    #[inline]
    pub(crate) fn ready(result: Result<T, E>) -> Self {
        Self(State::Ready(Some(result)))
    }

    pub(crate) fn running(future: impl Future<Output = Result<T, E>> + Send + 'static) -> Self {
        Self(State::Running(Box::pin(future)))
    }
}

// A ready response is never pinned.
impl<T, E> Unpin for ResponseFuture<T, E> {}

impl<T, E> Future for ResponseFuture<T, E> {
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            State::Ready(result) => result.take().map_or(Poll::Pending, Poll::Ready),
            State::Running(future) => future.as_mut().poll(cx),
        }
    }
}

impl<T, E> fmt::Debug for ResponseFuture<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
