//! The body of every response that leaves the layer.

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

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
        match &mut this.rest {
            Rest::Nothing => Poll::Ready(None),
            Rest::Stream(body) => body.as_mut().poll_frame(cx),
            Rest::Trailers(trailers) => {
                let trailers = mem::take(&mut **trailers);
                this.rest = Rest::Nothing;
                Poll::Ready(Some(Ok(Frame::trailers(trailers))))
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Trailers(_) => false,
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
            Rest::Trailers(_) => {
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
