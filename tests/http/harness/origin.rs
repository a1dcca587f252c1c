//! The scripted origin as an HTTP service.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::sleep;
use tower::{BoxError, Service};
use tower_cache_aside::Directive;

use super::{fields, message, ms};
use crate::scripted::ScriptedOrigin;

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

pub type Origin = ScriptedOrigin<Reply, HeaderMap>;

impl Origin {
    pub fn last_headers(&self) -> HeaderMap {
        self.last_seen()
    }

    fn respond(self, reply: Reply, number: u64) -> Result<Response<Body>, BoxError> {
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
        number: u64,
    ) -> Option<Result<Frame<Bytes>, BoxError>> {
        Some(Ok(match step {
            Step::Number => Frame::data(format!("#{number}").into()),
            Step::Text(text) => Frame::data(text.into()),
            Step::Filler(len) => {
                self.produce(len);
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
        let (origin, call) = (self.clone(), self.begin(request.headers().clone()));
        Box::pin(async move {
            let latency = call.reply.latency;
            let (number, reply) = call.end_after(latency).await;
            origin.respond(reply, number)
        })
    }
}
