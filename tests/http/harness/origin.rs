//! An origin that replies by a script, and keeps a record of its calls.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service};
use tower_cache_aside::Directive;

use super::{fields, message, ms};

/// How long a reply takes to its head, unless it says otherwise.
pub const LATENCY: Duration = ms(100);

#[derive(Clone)]
pub struct Reply {
    head: String,
    latency: Duration,
    directive: Option<Directive>,
    steps: Option<Vec<Step>>,
}

/// `head` is a status and headers, `error` or `panic`. The body is the number of the call: `#1`.
pub fn reply(head: &str) -> Reply {
    Reply {
        head: head.into(),
        latency: LATENCY,
        directive: None,
        steps: None,
    }
}

impl Reply {
    pub fn after(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    pub fn directive(mut self, directive: Directive) -> Self {
        self.directive = Some(directive);
        self
    }

    /// A body of unknown length.
    pub fn body(mut self, steps: impl Into<Vec<Step>>) -> Self {
        self.steps = Some(steps.into());
        self
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// The number of the call.
    Number,
    Text(&'static str),
    /// So many bytes, each of them the step's position.
    Filler(usize),
    Pause(Duration),
    Trailers(&'static str),
    Tear,
    Panic,
}

#[derive(Clone)]
pub struct Origin(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    script: Vec<Reply>,
    calls: Vec<(Instant, HeaderMap)>,
    ended: usize,
    peak: usize,
    produced: usize,
}

impl Origin {
    /// Each call takes the next reply, and the last one repeats.
    pub fn new(script: impl Into<Vec<Reply>>) -> Self {
        let origin = Self(Arc::default());
        origin.switch_to(script);
        origin
    }

    pub fn switch_to(&self, script: impl Into<Vec<Reply>>) {
        self.0.lock().script = script.into();
    }

    pub fn calls(&self) -> usize {
        self.0.lock().calls.len()
    }

    /// The calls that came to their head, and were not dropped on the way.
    pub fn ended(&self) -> usize {
        self.0.lock().ended
    }

    /// The most calls that ran at once.
    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }

    /// The bytes of filler that have been read from it.
    pub fn produced(&self) -> usize {
        self.0.lock().produced
    }

    pub fn call_times(&self) -> Vec<Instant> {
        self.0.lock().calls.iter().map(|call| call.0).collect()
    }

    pub fn last_headers(&self) -> HeaderMap {
        self.0.lock().calls.last().unwrap().1.clone()
    }

    async fn respond(self, reply: Reply, number: usize) -> Result<Response<Body>, BoxError> {
        sleep(reply.latency).await;
        self.0.lock().ended += 1;
        let (status, headers) = match message(&reply.head) {
            ("error", _) => return Err("a scripted error".into()),
            ("panic", _) => panic!("a scripted panic"),
            head => head,
        };
        let mut response = Response::new(match reply.steps {
            None => Body::from(format!("#{number}")),
            Some(steps) => {
                let frames = stream::iter(steps.into_iter().enumerate())
                    .filter_map(move |(at, step)| self.clone().frame(step, at, number));
                Body::new(StreamBody::new(frames))
            }
        });
        *response.status_mut() = status.parse()?;
        *response.headers_mut() = headers;
        if let Some(directive) = reply.directive {
            response.extensions_mut().insert(directive);
        }
        Ok(response)
    }

    async fn frame(
        self,
        step: Step,
        at: usize,
        number: usize,
    ) -> Option<Result<Frame<Bytes>, BoxError>> {
        Some(Ok(match step {
            Step::Number => Frame::data(format!("#{number}").into()),
            Step::Text(text) => Frame::data(text.into()),
            Step::Filler(len) => {
                self.0.lock().produced += len;
                Frame::data(vec![at as u8; len].into())
            }
            Step::Pause(pause) => {
                sleep(pause).await;
                return None;
            }
            Step::Trailers(text) => Frame::trailers(fields(text)),
            Step::Tear => return Some(Err("a scripted tear".into())),
            Step::Panic => panic!("a scripted panic"),
        }))
    }
}

impl<B> Service<Request<B>> for Origin {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut record = self.0.lock();
        record
            .calls
            .push((Instant::now(), request.headers().clone()));
        record.peak = record.peak.max(record.calls.len() - record.ended);
        let reply = match &record.script[..] {
            [last] => last.clone(),
            _ => record.script.remove(0),
        };
        Box::pin(self.clone().respond(reply, record.calls.len()))
    }
}
