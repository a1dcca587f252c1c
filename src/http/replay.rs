//! Reads a request's body for its key, and gives the service the same body again.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};

use super::body::{BoxError, ResponseBody};
use crate::observe::Reason;

pub(crate) const MAX_REQUEST: usize = 64 << 10;

/// The body that a service behind [`CacheLayer::queries`](crate::CacheLayer::queries) gets. It
/// yields the data, trailers and error of the one that the client sent.
#[derive(Default)]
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

    /// Gives all of the body; or why not, and the body as it was. `check` sees what has come so
    /// far, and may stop the reading.
    ///
    /// A stream may never end, and is held up for `wait`. That must be ample for an ordinary request
    /// on a slow link or a busy server, which would otherwise escape the origin cap.
    pub(crate) async fn read(
        mut body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
        wait: Duration,
        check: impl Fn(&[u8]) -> Result<(), Reason>,
    ) -> Result<Bytes, (Reason, Self)> {
        let mut read = Vec::new();
        let mut interruption: Option<Result<_, BoxError>> = None;
        let reading = async {
            while let Some(frame) = body.frame().await {
                match frame.map(Frame::into_data) {
                    Ok(Ok(data)) => read.extend_from_slice(&data),
                    Ok(Err(trailers)) => interruption = Some(Ok(trailers)),
                    Err(error) => interruption = Some(Err(error.into())),
                }
                if interruption.is_some() {
                    return Err(Reason::Streaming);
                }
                check(&read)?;
                tokio::task::consume_budget().await;
            }
            Ok(())
        };
        let ended = tokio::time::timeout(wait, reading).await;
        let Err(reason) = ended.unwrap_or(Err(Reason::Streaming)) else {
            return Ok(read.into());
        };
        // Nothing follows trailers or an error.
        let rest = match interruption {
            Some(last) => ResponseBody::stream(StreamBody::new(stream::iter([last]))),
            None => ResponseBody::stream(body),
        };
        Err((reason, Self(rest.after(read.into()))))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
