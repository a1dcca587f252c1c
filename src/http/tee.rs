//! Buffers a response's body for the cache while its own caller gets it as it comes.

use std::{
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tokio::{sync::mpsc, time::timeout};

use super::body::{BoxError, ResponseBody};
use crate::{
    engine::{Fill, Reservation},
    observe::Reason,
};

pub(super) struct Tee {
    source: ResponseBody,
    /// The length at which the caller's client takes the body for complete.
    expected: Option<u64>,
    pub data: Vec<u8>,
    pub trailers: Option<HeaderMap>,
    /// How much of `data` the caller has been sent.
    sent: usize,
    /// What was read but not buffered.
    overflow: Option<Result<Bytes, BoxError>>,
    ended: bool,
    reservation: Reservation,
    /// Unbounded, since it never gets more than `data` holds.
    caller: mpsc::UnboundedSender<Piece>,
}

pub(super) enum Stop {
    Unstorable(Reason),
    Torn,
}

enum Piece {
    Data(Bytes),
    Error(BoxError),
    /// The reservation lasts until the caller has taken all that came before.
    Rest(ResponseBody, Reservation),
}

impl Tee {
    /// Also gives the caller's body.
    pub fn new(
        source: ResponseBody,
        content_length: Option<u64>,
        fill: &Fill,
    ) -> (Self, ResponseBody) {
        let (caller, pieces) = mpsc::unbounded_channel();
        let (left, ended) = (source.size_hint().exact(), source.is_end_stream());
        let body = if ended {
            ResponseBody::default()
        } else {
            ResponseBody::stream(Relayed {
                pieces,
                rest: None,
                left,
            })
        };
        let tee = Self {
            source,
            expected: content_length.or(left),
            data: Vec::new(),
            trailers: None,
            sent: 0,
            overflow: None,
            ended,
            reservation: fill.reservation(),
            caller,
        };
        (tee, body)
    }

    /// Reads to the end of the body or to a limit, and calls `waiting` whenever the origin pauses.
    pub async fn read(&mut self, fill: &Fill, mut waiting: impl FnMut()) -> Result<(), Stop> {
        let max_body = fill.settings().max_body;
        if self.expected > Some(max_body as u64) {
            return Err(Stop::Unstorable(Reason::TooBig));
        }
        let read = async {
            while !self.ended {
                let frame = poll_fn(|cx| {
                    let frame = Pin::new(&mut self.source).poll_frame(cx);
                    // The last byte is held back until the entry is stored, so that the caller's
                    // next request finds it.
                    if frame.is_pending() && self.expected != Some(self.data.len() as u64) {
                        self.flush();
                        waiting();
                    }
                    frame
                });
                let frame = frame.await;
                self.take(frame, max_body)?;
                tokio::task::consume_budget().await;
            }
            let whole = self
                .expected
                .is_none_or(|expected| expected == self.data.len() as u64);
            if whole { Ok(()) } else { Err(Stop::Torn) }
        };
        timeout(fill.settings().body_timeout, read)
            .await
            .unwrap_or(Err(Stop::Unstorable(Reason::Streaming)))
    }

    fn take(
        &mut self,
        frame: Option<Result<Frame<Bytes>, BoxError>>,
        max_body: usize,
    ) -> Result<(), Stop> {
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                let len = self.data.len() + data.len();
                if len > max_body || !self.reservation.cover(len) {
                    self.overflow = Some(Ok(data));
                    return Err(Stop::Unstorable(if len > max_body {
                        Reason::TooBig
                    } else {
                        Reason::BuffersFull
                    }));
                }
                self.data.extend_from_slice(&data);
            }
            Some(Ok(Err(frame))) => {
                (self.trailers, self.ended) = (frame.into_trailers().ok(), true)
            }
            Some(Err(error)) => {
                self.overflow = Some(Err(error));
                return Err(Stop::Torn);
            }
            None => self.ended = true,
        }
        Ok(())
    }

    fn flush(&mut self) {
        let unsent = &self.data[mem::replace(&mut self.sent, self.data.len())..];
        if !unsent.is_empty() && !self.caller.is_closed() {
            let _ = self
                .caller
                .send(Piece::Data(Bytes::copy_from_slice(unsent)));
        }
    }

    /// Hands the caller all the rest. What is unread streams at the caller's own pace.
    pub fn release(self) {
        let unsent = Bytes::from(self.data).slice(self.sent..);
        let overflow = self
            .overflow
            .map(|overflow| overflow.map_or_else(Piece::Error, Piece::Data));
        let rest = if self.ended {
            ResponseBody::whole(Bytes::new(), self.trailers.map(Box::new))
        } else {
            self.source
        };
        let unsent = (!unsent.is_empty()).then_some(Piece::Data(unsent));
        for piece in [unsent, overflow, Some(Piece::Rest(rest, self.reservation))]
            .into_iter()
            .flatten()
        {
            let _ = self.caller.send(piece);
        }
    }
}

struct Relayed {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<ResponseBody>,
    /// The bytes still to come, if the origin said.
    left: Option<u64>,
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        loop {
            if let Some(rest) = &mut this.rest {
                return Pin::new(rest).poll_frame(cx);
            }
            let error = match ready!(this.pieces.poll_recv(cx)) {
                Some(Piece::Data(data)) => {
                    this.left = this.left.map(|left| left.saturating_sub(data.len() as u64));
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Piece::Rest(rest, _reservation)) => {
                    this.rest = Some(rest);
                    continue;
                }
                Some(Piece::Error(error)) => error,
                None => "the response body panicked, or its runtime was shut down".into(),
            };
            this.rest = Some(ResponseBody::default());
            return Poll::Ready(Some(Err(error)));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.rest.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Some(rest) => rest.size_hint(),
            None => self.left.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}
