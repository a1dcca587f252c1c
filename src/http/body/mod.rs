//! The body of every response that leaves the layer.

mod collected;

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

pub(super) use self::collected::Collected;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
type BoxBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

/// The body of a response from the cache or through it.
#[derive(Default)]
pub struct ResponseBody {
    data: Bytes,
    rest: Rest,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Trailers(Box<HeaderMap>),
    Stream(BoxBody),
    Error(BoxError),
}

impl ResponseBody {
    #[inline]
    pub(crate) fn whole(data: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        Self {
            data,
            rest: trailers.map_or(Rest::Nothing, Rest::Trailers),
        }
    }

    pub(crate) fn stream(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        Self {
            data: Bytes::new(),
            rest: Rest::Stream(Box::pin(Adapted { body })),
        }
    }

    /// All of its data, if that is no more than `most` bytes in one frame, which is there already.
    /// Either way, it still yields everything.
    pub(crate) fn peek_whole(&mut self, most: usize) -> Option<&Bytes> {
        let len = self.size_hint().exact().filter(|&len| len <= most as u64)?;
        if let Rest::Stream(body) = &mut self.rest
            && self.data.is_empty()
        {
            let frame = match body.is_end_stream() {
                true => Poll::Ready(None),
                false => (body.as_mut()).poll_frame(&mut Context::from_waker(Waker::noop())),
            };
            match frame.map_ok(Frame::into_data) {
                Poll::Pending => {}
                Poll::Ready(None) => self.rest = Rest::Nothing,
                Poll::Ready(Some(Err(error))) => self.rest = Rest::Error(error),
                Poll::Ready(Some(Ok(Err(trailers)))) => {
                    *self = Self::whole(Bytes::new(), trailers.into_trailers().ok().map(Box::new));
                }
                Poll::Ready(Some(Ok(Ok(data)))) => {
                    self.data = data;
                    if body.is_end_stream() {
                        self.rest = Rest::Nothing;
                    }
                }
            }
        }
        (matches!(self.rest, Rest::Nothing) && self.data.len() as u64 == len).then_some(&self.data)
    }

    /// Puts back what was read from a stream.
    pub(crate) fn after(self, data: Bytes) -> Self {
        Self { data, ..self }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if !this.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut this.data)))));
        }
        if let Rest::Stream(body) = &mut this.rest {
            return body.as_mut().poll_frame(cx);
        }
        Poll::Ready(match mem::take(&mut this.rest) {
            Rest::Nothing | Rest::Stream(_) => None,
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            Rest::Error(error) => Some(Err(error)),
        })
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Trailers(_) | Rest::Error(_) => false,
                Rest::Stream(body) => body.is_end_stream(),
            }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let len = self.data.len() as u64;
        match &self.rest {
            Rest::Nothing => SizeHint::with_exact(len),
            Rest::Stream(body) => {
                let (rest, mut hint) = (body.size_hint(), SizeHint::new());
                hint.set_lower(rest.lower().saturating_add(len));
                if let Some(upper) = rest.upper() {
                    hint.set_upper(upper.saturating_add(len));
                }
                hint
            }
            // An exact size becomes `Content-Length`, and HTTP/1.1 has trailers only without one.
            Rest::Trailers(_) | Rest::Error(_) => {
                let mut hint = SizeHint::new();
                hint.set_lower(len);
                hint
            }
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}

pin_project_lite::pin_project! {
    /// Any body as one of `Bytes` and `BoxError`. Unlike `map_frame`, it keeps the size hint.
    struct Adapted<B> {
        #[pin]
        body: B,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for Adapted<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = self.project().body.poll_frame(cx).map_err(Into::into);
        frame.map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use http_body_util::BodyExt;

    use super::*;

    /// Yields its steps, and claims to have two bytes left until the last.
    struct Scripted(VecDeque<&'static str>);

    impl Body for Scripted {
        type Data = Bytes;
        type Error = BoxError;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
            Poll::Ready(match self.0.pop_front() {
                Some("pause") => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Some("error") => Some(Err("error".into())),
                Some("trailers") => Some(Ok(Frame::trailers(HeaderMap::new()))),
                data => data.map(|data| Ok(Frame::data(data.into()))),
            })
        }

        fn is_end_stream(&self) -> bool {
            self.0.is_empty()
        }

        fn size_hint(&self) -> SizeHint {
            SizeHint::with_exact(2)
        }
    }

    #[tokio::test]
    async fn a_peek_finds_only_a_whole_body_and_loses_nothing() {
        let scripts: [(&[&str], usize, Option<&str>); 9] = [
            (&["ab"], 2, Some("ab")),
            (&["ab"], 1, None),
            (&["a"], 2, None),
            (&["abc"], 9, None),
            (&["a", "b"], 2, None),
            (&["pause", "ab"], 2, None),
            (&["ab", "trailers"], 2, None),
            (&["trailers"], 2, None),
            (&["error"], 2, None),
        ];
        for (steps, most, whole) in scripts {
            let mut body = ResponseBody::stream(Scripted(steps.iter().copied().collect()));
            assert_eq!(body.peek_whole(most).cloned(), whole.map(Bytes::from));
            let mut yielded = Vec::new();
            while let Some(frame) = body.frame().await {
                yielded.push(match frame.map(Frame::into_data) {
                    Ok(Ok(data)) => String::from_utf8_lossy(&data).into_owned(),
                    Ok(Err(_)) => "trailers".to_owned(),
                    Err(error) => error.to_string(),
                });
            }
            let expected = steps.iter().copied().filter(|&step| step != "pause");
            assert_eq!(yielded, Vec::from_iter(expected));
        }
    }
}
