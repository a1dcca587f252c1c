//! The floor: a service that clones a ready header map and body. It is every cache's origin too.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::Full;
use tokio::time::Sleep;
use tower::Service;

use super::pool::Pool;
use super::request;

/// What an origin answers, and how.
#[derive(Clone, Copy)]
pub struct Reply {
    pub len: usize,
    pub headers: &'static [(&'static str, &'static str)],
    pub extra_header: Option<(&'static str, &'static str)>,
    pub delay: Option<Duration>,
    /// Has each call wait for a query there, in place of `delay`.
    pub pool: Option<&'static Pool>,
    /// Copies the bytes into each response. Entries that shared them would weigh almost nothing.
    pub distinct: bool,
    /// Makes the body one gRPC frame.
    pub framed: bool,
    /// Gives this many ids a version, which a PUT raises and which each body begins with.
    pub rows: usize,
}

impl Reply {
    pub const PLAIN: Self = Self {
        len: 1024,
        headers: &[
            ("content-type", "application/json"),
            ("content-language", "en"),
            ("etag", "\"5d41402abc4b2a76\""),
            ("last-modified", "Tue, 15 Nov 1994 12:45:26 GMT"),
        ],
        extra_header: None,
        delay: None,
        pool: None,
        distinct: false,
        framed: false,
        rows: 0,
    };

    fn body(self) -> Bytes {
        let mut body: Vec<u8> = (b'a'..=b'z').cycle().take(self.len).collect();
        if self.framed {
            body[0] = 0;
            body[1..5].copy_from_slice(&(self.len as u32 - 5).to_be_bytes());
        }
        body.into()
    }

    /// An origin that counts its calls, except for PUTs.
    pub fn origin(self) -> Origin {
        self.service(true)
    }

    /// An origin that doesn't: a counter shared by two threads would raise the floor.
    pub fn floor(self) -> Origin {
        self.service(false)
    }

    fn service(self, counted: bool) -> Origin {
        let headers = self
            .headers
            .iter()
            .chain(&self.extra_header)
            .map(|(name, value)| {
                (
                    name.parse().expect("a valid name"),
                    value.parse().expect("a valid value"),
                )
            });
        let (headers, body, calls) = (headers.collect(), self.body(), AtomicU64::new(0));
        // Leaked, so that neither a call nor a clone of the service touches a reference count.
        let state = Box::leak(Box::new(State {
            reply: self,
            headers,
            body,
            counted,
            calls,
            versions: (0..self.rows).map(|_| AtomicU64::new(0)).collect(),
        }));
        Origin {
            state,
            body: PhantomData,
        }
    }
}

struct State {
    reply: Reply,
    headers: HeaderMap,
    body: Bytes,
    counted: bool,
    calls: AtomicU64,
    versions: Vec<AtomicU64>,
}

/// The version in a body from an origin with [`Reply::rows`].
pub fn version_in(body: &[u8]) -> u64 {
    u64::from_be_bytes(*body.first_chunk().expect("a version"))
}

pub struct Origin<B = Full<Bytes>> {
    state: &'static State,
    body: PhantomData<fn() -> B>,
}

impl<B> Clone for Origin<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Origin<B> {}

impl<B> Origin<B> {
    /// The same origin, answering with another type of body.
    pub fn with_body<C>(self) -> Origin<C> {
        Origin {
            state: self.state,
            body: PhantomData,
        }
    }

    pub fn body(self) -> &'static Bytes {
        &self.state.body
    }

    /// `None` for a floor.
    pub fn calls(self) -> Option<u64> {
        self.state.counted.then(|| self.state.calls.load(Relaxed))
    }

    /// Counts one call, for services that answer with this origin's body in another form.
    pub fn count(self) {
        if self.state.counted {
            self.state.calls.fetch_add(1, Relaxed);
        }
    }

    pub fn answer(self) -> Answer<B> {
        Answer {
            origin: self,
            sleep: None,
            writes: false,
            row: None,
            version: None,
        }
    }
}

impl<R, B: From<Bytes>> Service<Request<R>> for Origin<B> {
    type Response = Response<B>;
    type Error = Infallible;
    type Future = Answer<B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<R>) -> Answer<B> {
        let versions = &self.state.versions;
        let row = || versions.get(request::id(request.uri())? as usize);
        Answer {
            writes: request.method() == Method::PUT,
            row: if versions.is_empty() { None } else { row() },
            ..self.answer()
        }
    }
}

/// Like a handler, it does nothing until polled: axum-response-cache makes one even on a hit.
pub struct Answer<B> {
    origin: Origin<B>,
    sleep: Option<Pin<Box<Sleep>>>,
    writes: bool,
    row: Option<&'static AtomicU64>,
    version: Option<u64>,
}

impl<B: From<Bytes>> Future for Answer<B> {
    type Output = Result<Response<B>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let state = self.origin.state;
        // The row is read before the delay, so a write can overtake the answer.
        if let Some(row) = self.row.take() {
            let added = u64::from(self.writes);
            self.version = Some(row.fetch_add(added, SeqCst) + added);
        }
        if self.sleep.is_none() {
            let delay = state.reply.pool.map(Pool::query).or(state.reply.delay);
            self.sleep = delay.map(|delay| Box::pin(tokio::time::sleep(delay)));
        }
        if let Some(sleep) = &mut self.sleep {
            ready!(sleep.as_mut().poll(cx));
        }
        if !self.writes {
            self.origin.count();
        }
        let (mut headers, mut body) = (state.headers.clone(), state.body.clone());
        if let Some(version) = self.version {
            body = [&version.to_be_bytes(), &body[8..]].concat().into();
        }
        if state.reply.distinct {
            body = Bytes::copy_from_slice(&body);
            for value in headers.values_mut() {
                *value = HeaderValue::from_bytes(value.as_bytes()).expect("a valid value");
            }
        }
        let mut response = Response::new(B::from(body));
        *response.headers_mut() = headers;
        Poll::Ready(Ok(response))
    }
}
