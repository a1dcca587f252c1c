//! The body of every response that leaves the layer.

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;
type BoxBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

/// The body of a response from the cache or through it.
#[derive(Default)]
pub struct ResponseBody {
    pub(super) data: Bytes,
    pub(super) rest: Rest,
}

/// What follows a body's first data.
#[derive(Default)]
pub(super) enum Rest {
    #[default]
    Nothing,
    /// With the bytes that it has left, if that is known.
    Stream(BoxBody, Option<u64>),
    Trailers(Box<HeaderMap>),
    Error(BoxError),
}

impl Rest {
    /// `frame`'s data, or else the end that it is.
    pub fn split(frame: NextFrame) -> Result<Bytes, Self> {
        let frame = frame.ok_or(Self::Nothing)?.map_err(Self::Error)?;
        let trailers = |frame: Frame<_>| frame.into_trailers().map(Box::new);
        (frame.into_data()).map_err(|it| trailers(it).map_or(Self::Nothing, Self::Trailers))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        matches!(self, Self::Nothing) || matches!(self, Self::Stream(it, _) if it.is_end_stream())
    }
}

impl ResponseBody {
    #[inline]
    pub(crate) fn whole(data: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        let rest = trailers.map_or(Rest::Nothing, Rest::Trailers);
        Self { data, rest }
    }

    pub(crate) fn stream(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::sized(body.size_hint().exact(), body)
    }

    pub(super) fn sized(
        len: Option<u64>,
        body: impl Body<Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        let body =
            body.map_frame(|frame| frame.map_data(|mut it| it.copy_to_bytes(it.remaining())));
        Self {
            data: Bytes::new(),
            rest: Rest::Stream(Box::pin(body.map_err(Into::into)), len),
        }
    }

    /// Its next data. Trailers or an error end the data, and stay in the body.
    #[inline]
    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(mem::take(&mut self.data)));
        }
        if let Rest::Stream(body, left) = &mut self.rest {
            match Rest::split(ready!(body.as_mut().poll_frame(cx))) {
                Ok(data) => {
                    *left = left.map(|left| left.saturating_sub(data.len() as u64));
                    return Poll::Ready(Some(data));
                }
                Err(end) => self.rest = end,
            }
        }
        Poll::Ready(None)
    }

    /// All of its data, if that is no more than `most` bytes in one frame, which is there already.
    /// Either way, it still yields everything.
    pub(super) fn peek_whole(&mut self, most: usize) -> Option<&Bytes> {
        let len = self.size_hint().exact().filter(|&len| len <= most as u64)?;
        if !self.is_end_stream()
            && let Poll::Ready(Some(data)) = self.poll_data(&mut Context::from_waker(Waker::noop()))
        {
            self.data = data;
        }
        (self.rest.is_empty() && self.data.len() as u64 == len).then_some(&self.data)
    }
}

/// Adds a frame to the data that was read. Most bodies are one frame, which is then not copied.
pub(super) fn append(read: &mut Bytes, data: Bytes) {
    if read.is_empty() {
        *read = data;
    } else if !data.is_empty() {
        // From the second frame on, this takes the buffer over with its spare room.
        let mut joined = Vec::from(mem::take(read));
        joined.extend_from_slice(&data);
        *read = joined.into();
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(data) = ready!(self.poll_data(cx)) {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        Poll::Ready(match mem::take(&mut self.rest) {
            Rest::Nothing | Rest::Stream(..) => None,
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            Rest::Error(error) => Some(Err(error)),
        })
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.rest.is_empty()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let (len, mut hint) = (self.data.len() as u64, SizeHint::new());
        match self.rest {
            Rest::Nothing => hint.set_exact(len),
            Rest::Stream(_, Some(left)) => hint.set_exact(len.saturating_add(left)),
            // An exact size becomes `Content-Length`, and HTTP/1.1 has trailers only without one.
            _ => hint.set_lower(len),
        }
        hint
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
