//! A request's way through the gRPC layer.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE, request::Parts,
};
use tonic::{Status, body::Body};

use super::{Grpc, GrpcMethod, message};
use crate::{
    engine::{Buffers, Comparer, Key, Lookup, Origin, Selector, Served, Tags, key_tag},
    error::Overloaded,
    future::ResponseFuture,
    http::{
        self as plain, Answer, Exchange, InnerService, RequestBody, RequestHead, ResponseBody,
        WholeBody, add_field, explain, pass,
        stored::{Stored, compare},
    },
    observe::{Explanation, Meter, Reason},
    pipeline::{Audience, Binding, Bound, Pipeline, Query},
    spelling,
    store::bitmap::Fingerprint,
};

pub(crate) fn call<S: InnerService<Body>>(
    bound: &Arc<Bound<S, Grpc>>,
    request: Request<Body>,
) -> Answer<S::Error> {
    let (parts, body) = request.into_parts();
    let mut key = Key::new(b'g');
    bound.binding.add_partition(&mut key);
    let method = match listed(&bound.binding, &mut key, &parts) {
        Ok(method) => method,
        Err(reason) => return pass(bound, parts, body, reason),
    };
    match message::reader(body, bound.binding.protocol.max_request).now() {
        Ok(read) => serve(bound, method, &mut key, parts, read),
        Err(reader) => {
            let (bound, method) = (bound.clone(), method.clone());
            ResponseFuture::running(async move {
                let read = reader
                    .within(bound.binding.engine.settings.body_timeout)
                    .await;
                serve(&bound, &method, &mut key, parts, read).await
            })
        }
    }
}

#[inline]
fn serve<S: InnerService<Body>>(
    bound: &Arc<Bound<S, Grpc>>,
    method: &Arc<GrpcMethod>,
    key: &mut Key,
    parts: Parts,
    read: WholeBody,
) -> Answer<S::Error> {
    let max_len = bound.binding.protocol.max_request;
    let unary =
        message::only(read).and_then(|framed| Unary::new(method, key, &parts, framed, max_len));
    let call = match unary {
        Ok(unary) => UnaryCall {
            audience: explain::audience(bound.binding.protocol.common.explains.as_ref(), &parts),
            head: RequestHead(parts),
            unary,
        },
        Err((reason, body)) => return pass(bound, parts, Body::new(body), reason),
    };
    let pipeline = Pipeline {
        policy: method.policy.as_ref().unwrap_or(&bound.binding.policy),
        ..bound.binding.pipeline()
    };
    pipeline.call(key, call, bound)
}

struct UnaryCall {
    head: RequestHead,
    unary: Unary,
    audience: Audience,
}

impl<S: InnerService<Body>> Query<Arc<Bound<S, Grpc>>> for UnaryCall {
    type Stored = Stored;
    type Output = Result<Response<ResponseBody>, S::Error>;

    fn selector(&self) -> &(impl Selector + Clone + 'static) {
        &self.head
    }

    fn tags(&self) -> Tags {
        self.unary.tags()
    }

    fn responder(&self) -> impl FnOnce(&Stored, Served) -> Self::Output + Send + 'static + use<S> {
        |stored, served| Ok(stored.response(served))
    }

    #[inline]
    fn lend(
        &self,
        answer: &mut Self::Output,
        stored: &Stored,
        buffers: &Buffers,
        lookup: impl FnOnce() -> Arc<Lookup>,
    ) {
        if let Ok(response) = answer
            && stored.is_large()
        {
            stored.lend(response, buffers, lookup, Stored::response);
        }
    }

    fn rejection(&self, _: &Arc<Bound<S, Grpc>>, meter: &Meter) -> Option<Self::Output> {
        let (guard, id) = (self.unary.method.guard.as_ref()?, self.unary.id?);
        let not_found = || Ok(own_response(&Status::not_found(""), plain::REJECTED));
        (!guard.0.admits_for(id, meter)).then(not_found)
    }

    fn overloaded() -> Self::Output {
        let status = Status::unavailable("the origin is overloaded or keeps failing");
        let mut response = own_response(&status, plain::SHED);
        response.extensions_mut().insert(Overloaded);
        Ok(response)
    }

    fn into_origin(
        self,
        bound: &Arc<Bound<S, Grpc>>,
    ) -> impl Origin<Output = Self::Output> + use<S> {
        Exchange {
            bound: bound.clone(),
            request: Request::from_parts(self.head.0, replay(self.unary.framed)),
        }
    }

    fn comparer(&self, bound: &Arc<Bound<S, Grpc>>) -> Comparer {
        compare::comparer(
            Some(&self.unary.method.path),
            bound.binding.protocol.common.unaudited.clone(),
        )
    }

    fn route(&self) -> Option<&str> {
        Some(&self.unary.method.path)
    }

    #[inline]
    fn audience(&self) -> Audience {
        self.audience
    }

    fn explain(answer: &mut Self::Output, explanation: Explanation, audience: Audience) {
        if let Ok(response) = answer {
            explain::attach(response, explanation, audience);
        }
    }
}

/// Starts the key of a request for a listed method, without reading its body.
fn listed<'a>(
    binding: &'a Binding<Grpc>,
    key: &mut Key,
    parts: &Parts,
) -> Result<&'a Arc<GrpcMethod>, Reason> {
    let Grpc {
        common, methods, ..
    } = &binding.protocol;
    let is_grpc = |value: &HeaderValue| {
        let essence = value
            .as_bytes()
            .split(|byte| b"+;".contains(byte))
            .next()
            .unwrap_or_default();
        essence
            .trim_ascii()
            .eq_ignore_ascii_case(b"application/grpc")
    };
    let is_call =
        parts.method == Method::POST && parts.headers.get(CONTENT_TYPE).is_some_and(is_grpc);
    let method = methods
        .get(parts.uri.path())
        .filter(|_| is_call)
        .ok_or(Reason::Method)?;
    if !binding.engine.is_enabled() {
        return Err(Reason::Disabled);
    }
    let has_credentials = parts
        .headers
        .iter()
        .any(|(name, value)| common.is_credential(name, value));
    common.start_key(key, parts, has_credentials)?;
    key.mark(b'/');
    key.text(&method.path);
    for name in ["content-type", "grpc-encoding", "grpc-accept-encoding"] {
        add_field(key, parts, name);
    }
    Ok(method)
}

/// A request whose one message has been read.
struct Unary {
    method: Arc<GrpcMethod>,
    framed: Bytes,
    /// What the guard is asked about.
    id: Option<Fingerprint>,
    hook_key: Option<String>,
    hook_tags: Vec<String>,
}

impl Unary {
    /// Ends the key with the message.
    #[inline]
    fn new(
        method: &Arc<GrpcMethod>,
        key: &mut Key,
        parts: &Parts,
        framed: Bytes,
        max_len: usize,
    ) -> Result<Self, (Reason, RequestBody)> {
        let mut unary = Self {
            method: method.clone(),
            framed,
            id: None,
            hook_key: None,
            hook_tags: Vec::new(),
        };
        if method.has_hooks()
            && let Err(reason) = unary.run_hooks(parts, max_len)
        {
            return Err((reason, RequestBody::whole(unary.framed)));
        }
        key.mark(if unary.hook_key.is_some() { b'k' } else { b'm' });
        key.extend(
            unary
                .hook_key
                .as_ref()
                .map_or(&unary.framed, |key| key.as_bytes()),
        );
        key.end();
        Ok(unary)
    }

    fn run_hooks(&mut self, parts: &Parts, max_len: usize) -> Result<(), Reason> {
        let plain = message::plain(&self.framed, &parts.headers, max_len)?;
        if let Some(hook) = &self.method.key {
            self.hook_key = Some(hook(&plain).ok_or(Reason::NoKey)?);
        }
        if let Some(hook) = &self.method.tags {
            self.hook_tags = hook(&plain).ok_or(Reason::NoKey)?;
        }
        if let Some((_, hook)) = &self.method.guard {
            self.id = hook(&plain).ok_or(Reason::NoKey)?;
        }
        Ok(())
    }

    fn tags(&self) -> Tags {
        let path = spelling::stored_path(&self.method.path).into_iter();
        let mut tags = Tags::implicit(path.chain(self.hook_key.as_deref().map(key_tag)));
        tags.extend(&self.hook_tags);
        tags
    }
}

fn replay(framed: Bytes) -> Body {
    Body::new(RequestBody::whole(framed))
}

fn own_response(status: &Status, cache_status: HeaderValue) -> Response<ResponseBody> {
    let mut response = plain::own_response(StatusCode::OK, cache_status);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    // It fails only on details or metadata, and these statuses have none.
    let _ = status.add_header(response.headers_mut());
    response
}
