//! Reads a request's body for its key, and gives the service the same body again.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, SizeHint};

use crate::{
    http::body::{BoxError, NextFrame, ResponseBody, Rest, append},
    observe::Reason,
};

pub(crate) const MAX_REQUEST: usize = 64 << 10;

/// The body that a service behind [`CacheLayer::queries`](crate::CacheLayer::queries) gets. It
/// yields the data, trailers and error of the one that the client sent.
#[derive(Debug, Default)]
pub struct RequestBody(ResponseBody);

impl RequestBody {
    pub(crate) fn whole(data: Bytes) -> Self {
        Self(ResponseBody::whole(data, None))
    }

    pub(crate) fn unread(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        match body.is_end_stream() {
            true => Self::default(),
            false => Self(ResponseBody::stream(body)),
        }
    }
}

/// Reads a request's body. `check` sees what has come so far, and may stop the reading.
pub(crate) struct BodyReader<B, C> {
    body: B,
    check: C,
    /// The data so far, and the trailers or the error that ended it.
    read: ResponseBody,
}

/// All of a body; or why not, and the body as it was.
pub(crate) type WholeBody = Result<Bytes, (Reason, RequestBody)>;

impl<B, C> BodyReader<B, C>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    C: Fn(&[u8]) -> Result<(), Reason>,
{
    pub fn new(body: B, check: C) -> Self {
        let read = ResponseBody::default();
        Self { body, check, read }
    }

    /// Reads the body if that takes no waiting.
    #[cfg(feature = "tonic")]
    #[inline]
    pub fn now(mut self) -> Result<WholeBody, Self> {
        match self.poll(&mut Context::from_waker(std::task::Waker::noop())) {
            Poll::Ready(ended) => Ok(self.finish(ended)),
            Poll::Pending => Err(self),
        }
    }

    /// A stream may never end, and is held up for `wait`. That must be ample for an ordinary request
    /// on a slow link or a busy server, which would otherwise escape the origin cap.
    pub async fn within(mut self, wait: Duration) -> WholeBody {
        let ended = tokio::time::timeout(wait, poll_fn(|cx| self.poll(cx))).await;
        self.finish(ended.unwrap_or(Err(Reason::Streaming)))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        // A few frames at a time, so that a body which is always ready cannot hog its thread.
        for _ in 0..64 {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx).map_err(Into::into));
            match Rest::split(frame) {
                Ok(data) => append(&mut self.read.data, data),
                Err(Rest::Nothing) => return Poll::Ready(Ok(())),
                Err(end) => {
                    self.read.rest = end;
                    return Poll::Ready(Err(Reason::Streaming));
                }
            }
            (self.check)(&self.read.data)?;
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn finish(mut self, ended: Result<(), Reason>) -> WholeBody {
        let Err(reason) = ended else {
            return Ok(self.read.data);
        };
        if let Rest::Nothing = self.read.rest {
            self.read.rest = ResponseBody::stream(self.body).rest;
        }
        Err((reason, RequestBody(self.read)))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
