//! One connection, which many calls share.
//!
//! A call to an idle connection is written by its caller, since waking the I/O thread would take
//! about as long as a round trip on a fast network. Other calls queue, and the I/O thread writes
//! them together. It also reads all replies, and keeps all deadlines.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::{
    io::AsyncWrite,
    sync::{Notify, oneshot},
};

use super::{
    Lane, Request,
    deadline::{self, Deadline},
    stream::{Replies, Sink, Stream},
    thread::Task,
    traffic::Lanes,
};
use crate::store::redis::fault::{Cause, Fault};

/// Queued calls are joined into one write until it has this many bytes.
const WRITE: usize = 32 << 10;

/// Closes when it is dropped.
pub(super) struct Connection {
    /// Gone once the connection is lost, and with it the socket and every call.
    shared: Weak<Shared>,
    _task: Task<()>,
}

struct Shared {
    lane: Lane,
    traffic: Lanes,
    calls: Mutex<Calls>,
    /// Nobody waits for this lock. Whoever finds it taken leaves the writing to its holder.
    writer: Mutex<Writer>,
    writing_task: AtomicWaker,
    needs_watching: Notify,
}

#[derive(Default)]
struct Calls {
    unsent: VecDeque<Call>,
    unanswered: VecDeque<Call>,
    /// Whether the timer for the deadlines is running.
    is_watched: bool,
}

struct Call {
    request: Arc<Request>,
    deadline: Deadline,
    /// `None` after a timeout. The call keeps its place, since its reply may still come.
    caller: Option<oneshot::Sender<Result<Bytes, Fault>>>,
}

struct Writer {
    /// The first error stays. TLS may have kept the bytes of a write that failed, so a second try
    /// could send a call twice.
    sink: Result<Sink, Fault>,
    unwritten: BytesMut,
}

impl Connection {
    /// Call it only from the I/O thread.
    pub fn new(
        Stream { replies, sink }: Stream,
        lane: Lane,
        traffic: Lanes,
        timeout: Duration,
    ) -> Self {
        let (sink, unwritten) = (Ok(sink), BytesMut::new());
        let shared = Arc::new(Shared {
            lane,
            traffic,
            calls: Mutex::default(),
            writer: Mutex::new(Writer { sink, unwritten }),
            writing_task: AtomicWaker::new(),
            needs_watching: Notify::new(),
        });
        Self {
            shared: Arc::downgrade(&shared),
            _task: Task::spawn(shared.run(replies, timeout)),
        }
    }

    /// Gives the bytes of the replies to `request`. Once written, it runs even if this future is
    /// dropped or times out.
    pub async fn call(&self, request: Arc<Request>) -> Result<Bytes, Fault> {
        let lost = || Fault::new(Cause::Unreachable, "the connection was lost");
        let (caller, reply) = oneshot::channel();
        let shared = self.shared.upgrade();
        shared.ok_or_else(lost)?.submit(request, caller);
        reply.await.map_err(|_| lost())?
    }
}

impl Shared {
    fn submit(&self, request: Arc<Request>, caller: oneshot::Sender<Result<Bytes, Fault>>) {
        let mut calls = self.calls.lock();
        let writes_itself = calls.unanswered.is_empty();
        calls.unsent.push_back(Call {
            request,
            deadline: Deadline::new(self.lane.most_timeouts()),
            caller: Some(caller),
        });
        let was_watched = std::mem::replace(&mut calls.is_watched, true);
        drop(calls);
        // The task takes over whatever goes wrong here: it meets the same error, or waits until the
        // socket has room.
        let nobody = &mut Context::from_waker(Waker::noop());
        let is_written = writes_itself && matches!(self.poll_write(nobody), Poll::Ready(Ok(_)));
        if !is_written || !self.calls.lock().unsent.is_empty() {
            self.writing_task.wake();
        }
        if !was_watched {
            self.needs_watching.notify_one();
        }
    }

    async fn run(self: Arc<Self>, replies: Replies, timeout: Duration) {
        // Reading comes first, so that no call times out whose reply is there, and so that the
        // places of answered calls are free for the write.
        let Err(fault) = tokio::select! {
            biased;
            failed = self.read(replies) => failed,
            failed = self.write() => failed,
            never = self.watch(timeout) => Ok(never),
        };
        let calls = &mut *self.calls.lock();
        for call in calls.unanswered.iter_mut().chain(&mut calls.unsent) {
            call.answer(Err(fault.clone()));
        }
    }

    async fn read(&self, mut replies: Replies) -> Result<Infallible, Fault> {
        loop {
            replies.begun().await?;
            let first = |it: &Call| (it.request.commands, it.request.bytes.len());
            let (commands, len) = (self.calls.lock().unanswered.front().map(first))
                .ok_or_else(|| Fault::new(Cause::Unreachable, "it sent a reply to no call"))?;
            let reply = replies.next(commands).await?;
            self.traffic.of(self.lane).add(len);
            let call = self.calls.lock().unanswered.pop_front();
            if let Some(mut call) = call {
                call.answer(Ok(reply));
            }
        }
    }

    async fn write(&self) -> Result<Infallible, Fault> {
        poll_fn(|cx| {
            self.writing_task.register(cx.waker());
            while ready!(self.poll_write(cx))? {}
            Poll::Pending
        })
        .await
    }

    /// Writes the next calls that may be sent, and says whether there were any.
    fn poll_write(&self, cx: &mut Context<'_>) -> Poll<Result<bool, Fault>> {
        let Some(mut writer) = self.writer.try_lock() else {
            return Poll::Pending;
        };
        let Writer { sink, unwritten } = &mut *writer;
        if unwritten.is_empty() {
            self.calls.lock().send(self.lane, unwritten);
        }
        let has_calls = !unwritten.is_empty();
        if let Ok(open) = sink
            && let Err(error) = ready!(poll_write_all(open, cx, unwritten))
        {
            *sink = Err(error.into());
        }
        Poll::Ready(sink.as_ref().map(|_| has_calls).map_err(Fault::clone))
    }

    /// Keeps the deadlines of all calls with one timer, which runs only while calls wait.
    async fn watch(&self, timeout: Duration) -> Infallible {
        loop {
            self.needs_watching.notified().await;
            let moved = || self.traffic.ahead_of(self.lane);
            self.calls.lock().step(moved());
            loop {
                deadline::pause(timeout).await;
                // A caller that is stalled in its write holds up all calls, and Redis is not to blame.
                if self.writer.is_locked() {
                    continue;
                }
                let mut calls = self.calls.lock();
                calls.is_watched = calls.step(moved());
                if !calls.is_watched {
                    break;
                }
            }
        }
    }
}

impl Calls {
    /// Moves the next calls into `bytes`.
    fn send(&mut self, lane: Lane, bytes: &mut BytesMut) {
        while bytes.len() < WRITE
            && self.unanswered.len() < lane.most_calls()
            && let Some(call) = self.unsent.pop_front()
        {
            if call.is_awaited() {
                bytes.extend_from_slice(&call.request.bytes);
                self.unanswered.push_back(call);
            }
        }
    }

    /// Takes each deadline one [step](Deadline::step), and says whether any call still waits.
    fn step(&mut self, moved: u64) -> bool {
        let mut waits = false;
        for call in self.unanswered.iter_mut().chain(&mut self.unsent) {
            if !call.deadline.step(moved) {
                call.answer(Err(Cause::TimedOut.into()));
            }
            waits |= call.is_awaited();
        }
        self.unsent.retain(Call::is_awaited);
        waits
    }
}

impl Call {
    fn is_awaited(&self) -> bool {
        self.caller.as_ref().is_some_and(|it| !it.is_closed())
    }

    fn answer(&mut self, reply: Result<Bytes, Fault>) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(reply);
        }
    }
}

fn poll_write_all(
    sink: &mut Sink,
    cx: &mut Context<'_>,
    bytes: &mut BytesMut,
) -> Poll<io::Result<()>> {
    while !bytes.is_empty() {
        match ready!(Pin::new(&mut *sink).poll_write(cx, bytes))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => bytes.advance(written),
        }
    }
    Pin::new(sink).poll_flush(cx)
}

#[cfg(test)]
mod tests;
