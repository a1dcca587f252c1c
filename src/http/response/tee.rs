//! Collects a response's body for the cache while its own caller gets it as it comes.
//!
//! The body is read ahead of the caller, so that a slow client holds up no waiter. When the budget
//! for that is used up, it is read at the caller's pace instead.

use std::{
    future::poll_fn,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    thread,
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, timeout},
};

use crate::{
    engine::{Engine, Presence, Reservation},
    http::body::{BoxError, NextFrame, ResponseBody, Rest, append},
    observe::Reason,
};

/// What a queued frame costs besides its bytes.
const FRAME_OVERHEAD: usize = 128;
const NO_ROOM: Stop = Stop::Unstorable(Reason::BuffersFull);

pub(crate) struct Tee<'a> {
    engine: &'a Engine,
    source: ResponseBody,
    /// The length at which the caller's client takes the body for complete.
    expected: Option<u64>,
    pub data: Bytes,
    reservation: Reservation,
    /// What was read last, and not yet sent to the caller.
    unsent: Option<Bytes>,
    /// Whether nobody but the caller waits for it any more.
    lingers: bool,
    /// Each frame in it holds a part of the budget, or else `own_room`.
    caller: mpsc::UnboundedSender<Piece>,
    /// Room for one frame, which the caller has whatever the budget says.
    own_room: Arc<Semaphore>,
    /// How much longer the caller may keep the fill waiting.
    patience: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    ForOrigin,
    ForClient,
}

pub(crate) enum Stop {
    Unstorable(Reason),
    Failed(Reason),
}

enum Piece {
    Data(Bytes, Option<OwnedSemaphorePermit>),
    Rest(ResponseBody),
}

impl<'a> Tee<'a> {
    /// Also gives the caller's body. `hinted` is the exact size that `source` gave before any read.
    pub fn new(
        source: ResponseBody,
        hinted: Option<u64>,
        content_length: Option<u64>,
        engine: &'a Engine,
    ) -> (Self, Relayed) {
        let (caller, pieces) = mpsc::unbounded_channel();
        let body = Relayed {
            pieces,
            rest: source.is_end_stream().then(ResponseBody::default),
            len: hinted,
            _presence: None,
        };
        let tee = Self {
            engine,
            source,
            expected: content_length.or(hinted),
            data: Bytes::new(),
            reservation: Reservation::default(),
            unsent: None,
            lingers: false,
            caller,
            own_room: Arc::new(Semaphore::new(1)),
            patience: engine.settings.body_timeout / 4,
        };
        (tee, body)
    }

    pub fn has_known_length(&self) -> bool {
        self.expected.is_some()
    }

    pub fn trailers(&self) -> Option<&HeaderMap> {
        match &self.source.rest {
            Rest::Trailers(trailers) => Some(trailers),
            _ => None,
        }
    }

    /// Goes on without waiters, as long as that takes no memory that other fills need.
    pub fn linger(&mut self) -> Result<(), Stop> {
        self.lingers = true;
        match self.engine.buffers.has_room_to_spare() || self.data.is_empty() {
            true => Ok(()),
            false => Err(NO_ROOM),
        }
    }

    /// Reads to the end of the body or to a limit, and tells of each `pause`. It can be cancelled
    /// and called again.
    pub async fn read(&mut self, mut pause: impl FnMut(Pause)) -> Result<(), Stop> {
        if self.expected > Some(self.engine.settings.max_body as u64) {
            return Err(Stop::Unstorable(Reason::TooBig));
        }
        while !self.source.is_end_stream() {
            // The last byte is held back until the entry is stored, so that the caller's next
            // request finds it.
            let is_whole = self.expected == Some(self.data.len() as u64);
            if !is_whole {
                self.relay(&mut pause).await?;
            }
            let data = poll_fn(|cx| {
                let data = self.source.poll_data(cx);
                if data.is_pending() && !is_whole {
                    pause(Pause::ForOrigin);
                }
                data
            });
            match data.await {
                Some(data) if data.is_empty() => {}
                Some(data) => self.take(data)?,
                None => break,
            }
            tokio::task::consume_budget().await;
        }
        let is_cut = self
            .expected
            .is_some_and(|len| len != self.data.len() as u64);
        match is_cut || matches!(self.source.rest, Rest::Error(_)) {
            true => Err(Stop::Failed(Reason::Torn)),
            false => Ok(()),
        }
    }

    fn take(&mut self, data: Bytes) -> Result<(), Stop> {
        let (len, buffers) = (self.data.len() + data.len(), &self.engine.buffers);
        self.send(None);
        self.unsent = Some(data.clone());
        if len > self.engine.settings.max_body {
            return Err(Stop::Unstorable(Reason::TooBig));
        }
        let may_grow = !self.lingers || buffers.has_room_to_spare();
        if !(may_grow && buffers.cover(&mut self.reservation, len)) {
            return Err(NO_ROOM);
        }
        append(&mut self.data, data);
        Ok(())
    }

    /// Sends the caller the last frame, once there is room for it.
    async fn relay(&mut self, pause: &mut impl FnMut(Pause)) -> Result<(), Stop> {
        let Some(data) = &self.unsent else {
            return Ok(());
        };
        let room = self.own_room.clone().try_acquire_owned().ok();
        let mut room = room.or_else(|| self.engine.buffers.read_ahead(data.len() + FRAME_OVERHEAD));
        if room.is_none() {
            pause(Pause::ForClient);
            let began = Instant::now();
            let freed = timeout(self.patience, self.own_room.clone().acquire_owned());
            room = freed.await.map_err(|_| NO_ROOM)?.ok();
            self.patience = self.patience.saturating_sub(began.elapsed());
        }
        self.send(room);
        Ok(())
    }

    fn send(&mut self, room: Option<OwnedSemaphorePermit>) {
        if let Some(unsent) = self.unsent.take() {
            // The caller may have hung up.
            let _ = self.caller.send(Piece::Data(unsent, room));
        }
    }
}

impl Drop for Tee<'_> {
    /// Hands the caller all the rest, also if the fill is stopped. What is unread streams at the
    /// caller's own pace.
    fn drop(&mut self) {
        if !thread::panicking() {
            self.send(None);
            let _ = self.caller.send(Piece::Rest(mem::take(&mut self.source)));
        }
    }
}

/// The body as the fill's own caller gets it.
pub(crate) struct Relayed {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<ResponseBody>,
    /// Its length, if the origin said.
    len: Option<u64>,
    _presence: Option<Presence>,
}

impl Relayed {
    /// Tells the fill that its caller is still there, until the body is dropped.
    pub fn attended_by(self, _presence: Option<Presence>) -> ResponseBody {
        ResponseBody::sized(self.len, Self { _presence, ..self })
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(rest) = &mut self.rest {
            return Pin::new(rest).poll_frame(cx);
        }
        let piece = ready!(self.pieces.poll_recv(cx));
        match piece.ok_or("the response body panicked")? {
            Piece::Data(data, _room) => Poll::Ready(Some(Ok(Frame::data(data)))),
            Piece::Rest(rest) => Pin::new(self.rest.insert(rest)).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.rest.as_ref().is_some_and(Body::is_end_stream)
    }
}
