//! A request's way through the gRPC layer.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use tonic::{Status, body::Body};

use super::{Grpc, GrpcMethod, message};
use crate::{
    engine::{Key, Tags, key_tag},
    future::ResponseFuture,
    http::{
        Answer, InnerService, RequestBody, RequestHead, ResponseBody, explain,
        request::{
            body::WholeBody,
            options::add_field,
            read::{Notes, ReadRequest, Wants},
        },
        serve::pass,
    },
    observe::{Meter, Reason},
    pipeline::{Inner, LayerConfig, Pipeline},
    spelling,
    store::bitmap::Fingerprint,
};

pub(crate) fn call<S: InnerService<Body>>(
    inner: &Arc<Inner<S, Grpc>>,
    request: Request<Body>,
) -> Answer<S::Error> {
    let (parts, body) = request.into_parts();
    let mut key = Key::new(b'g');
    inner.config.add_partition(&mut key);
    let method = match listed(&inner.config, &mut key, &parts) {
        Ok(method) => method,
        Err(reason) => return pass(inner, parts, body, reason),
    };
    match message::reader(body, inner.config.protocol.max_request).now() {
        Ok(read) => serve(inner, method, &mut key, parts, read),
        Err(reader) => {
            let (inner, method) = (inner.clone(), method.clone());
            ResponseFuture::running(async move {
                let read = reader.within(inner.config.engine.settings.body_timeout);
                serve(&inner, &method, &mut key, parts, read.await).await
            })
        }
    }
}

/// Starts the key of a request for a listed method, without reading its body.
fn listed<'a>(
    config: &'a LayerConfig<Grpc>,
    key: &mut Key,
    parts: &Parts,
) -> Result<&'a Arc<GrpcMethod>, Reason> {
    let (grpc, headers) = (&config.protocol, &parts.headers);
    let kind = (headers.get(CONTENT_TYPE))
        .and_then(|it| it.as_bytes().split(|byte| b"+;".contains(byte)).next());
    let is_grpc = kind.is_some_and(|it| it.trim_ascii().eq_ignore_ascii_case(b"application/grpc"));
    let method = match grpc.methods.get(parts.uri.path()) {
        Some(method) if is_grpc && parts.method == Method::POST => method,
        _ => return Err(Reason::Method),
    };
    if !config.engine.is_enabled() {
        return Err(Reason::Disabled);
    }
    let has_credentials = (headers.iter()).any(|it| grpc.common.is_credential(it.0, it.1));
    grpc.common.start_key(key, parts, has_credentials)?;
    key.mark(b'/');
    key.text(&method.path);
    for name in ["content-type", "grpc-encoding", "grpc-accept-encoding"] {
        add_field(key, parts, name);
    }
    Ok(method)
}

/// Ends the key with the request's one message, and goes on with it.
#[inline]
fn serve<S: InnerService<Body>>(
    inner: &Arc<Inner<S, Grpc>>,
    method: &Arc<GrpcMethod>,
    key: &mut Key,
    parts: Parts,
    read: WholeBody,
) -> Answer<S::Error> {
    let (config, grpc) = (&inner.config, &inner.config.protocol);
    let framed = match read {
        Ok(framed) => framed,
        Err((reason, body)) => return pass(inner, parts, Body::new(body), reason),
    };
    let replay = |framed| Body::new(RequestBody::whole(framed));
    let notes = match Unary::new(method, &parts, &framed, grpc.max_request) {
        Ok(notes) => notes,
        Err(reason) => return pass(inner, parts, replay(framed), reason),
    };
    key.mark(if notes.key.is_some() { b'k' } else { b'm' });
    key.extend(notes.key.as_ref().map_or(&framed, |key| key.as_bytes()));
    key.end();
    let read = ReadRequest {
        audience: explain::audience(grpc.common.explains.as_ref(), &parts),
        head: RequestHead(parts),
        body: move || replay(framed),
        wants: Wants::Whole,
        notes,
    };
    let pipeline = Pipeline {
        policy: method.policy.as_ref().unwrap_or(&config.policy),
        ..config.pipeline()
    };
    pipeline.call(key, read, inner)
}

/// What a method's hooks say about a request.
#[derive(Default)]
struct Unary {
    key: Option<String>,
    tags: Vec<String>,
    /// What the guard is asked about.
    id: Option<Fingerprint>,
}

impl Unary {
    #[inline]
    fn new(method: &GrpcMethod, parts: &Parts, framed: &Bytes, max: usize) -> Result<Self, Reason> {
        let mut unary = Self::default();
        if !message::is_one_message(framed) {
            return Err(Reason::Streaming);
        }
        if method.key.is_none() && method.tags.is_none() && method.guard.is_none() {
            return Ok(unary);
        }
        let plain = message::plain(framed, &parts.headers, max)?;
        if let Some(hook) = &method.key {
            unary.key = Some(hook(&plain).ok_or(Reason::NoKey)?);
        }
        if let Some(hook) = &method.tags {
            unary.tags = hook(&plain).ok_or(Reason::NoKey)?;
        }
        if let Some((_, hook)) = &method.guard {
            unary.id = hook(&plain).ok_or(Reason::NoKey)?;
        }
        Ok(unary)
    }
}

impl Notes<Grpc> for Unary {
    fn tags(&self, request: &Parts) -> Tags {
        let path = spelling::stored_path(request.uri.path()).into_iter();
        let mut tags = Tags::implicit(path.chain(self.key.as_deref().map(key_tag)));
        tags.extend(&self.tags);
        tags
    }

    fn is_rejected(&self, request: &Parts, grpc: &Grpc, meter: &Meter) -> bool {
        let guard = || Some(&grpc.methods.get(request.uri.path())?.guard.as_ref()?.0);
        (self.id).is_some_and(|id| guard().is_some_and(|guard| !guard.admits_for(id, meter)))
    }

    fn route(request: &Parts) -> Option<&str> {
        Some(request.uri.path())
    }

    fn refusal(status: StatusCode) -> Response<ResponseBody> {
        match status {
            StatusCode::NOT_FOUND => Status::not_found("").into_http(),
            _ => Status::unavailable("the origin is overloaded or keeps failing").into_http(),
        }
    }
}
