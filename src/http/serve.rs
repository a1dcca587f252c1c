//! A request's way through the HTTP layer.

use std::sync::Arc;

use http::{Method, Request, Response, request::Parts};
use http_body::Body;

use super::{
    BoxError, HttpProtocol, InnerService, Protocol, RequestHead, ResponseBody, cache_status,
    explain,
    request::{read::ReadRequest, write},
};
use crate::{
    engine::{Key, Miss},
    future::ResponseFuture,
    observe::{Explanation, Reason},
    pipeline::{Binding, Bound},
};

pub(crate) type Answer<E> = ResponseFuture<Response<ResponseBody>, E>;

#[inline]
pub(crate) fn call<S: InnerService<B>, B: Body + Send + 'static>(
    bound: &Arc<Bound<S, impl HttpProtocol>>,
    request: Request<B>,
) -> Answer<S::Error> {
    let (mut parts, body) = request.into_parts();
    (bound.binding.protocol.http().negotiation).choose(&mut parts.headers);
    match parts.method {
        Method::GET | Method::HEAD => read(bound, parts, body, None),
        _ => forward(bound, parts, body),
    }
}

/// `content` is the body of a POST or QUERY that was found to be a read.
#[inline]
pub(super) fn read<S: InnerService<B>, B: Body + Send + 'static>(
    bound: &Arc<Bound<S, impl HttpProtocol>>,
    mut parts: Parts,
    body: B,
    content: Option<&[u8]>,
) -> Answer<S::Error> {
    let (binding, http) = (&*bound.binding, bound.binding.protocol.http());
    if !binding.engine.is_enabled() {
        return pass(bound, parts, body, Reason::Disabled);
    }
    let mut key = Key::new(b'h');
    binding.add_partition(&mut key);
    let audience = explain::audience(http.common.explains.as_ref(), &parts);
    let removed = http.ignored.remove(&mut parts);
    let keyed = http.key(&mut key, &parts, &body, content);
    // In a dry run the origin gets the request as it came, so that an answer which does depend on
    // what is ignored shows as a mismatch.
    if let Some(removed) = removed.filter(|_| keyed.is_err() || binding.dry_run) {
        removed.restore(&mut parts);
    }
    let read = match keyed {
        Err(reason) => return pass(bound, parts, body, reason),
        Ok((wants, notes)) => ReadRequest {
            head: RequestHead(parts),
            body: || body,
            wants,
            notes,
            audience,
        },
    };
    binding.pipeline().call(&mut key, read, bound)
}

/// Sends on a request that is no read, and invalidates if its method makes it a write.
pub(super) fn forward<S: InnerService<B>, B: Body + Send + 'static>(
    bound: &Arc<Bound<S, impl HttpProtocol>>,
    parts: Parts,
    body: B,
) -> Answer<S::Error> {
    if bound.binding.protocol.http().ignores_writes || !write::is_write(&parts.method) {
        return pass(bound, parts, body, Reason::Method);
    }
    let bound = bound.clone();
    ResponseFuture::running(async move {
        let binding = &bound.binding;
        let written = binding.protocol.http().written(&parts, binding.tenant);
        let _running = binding.engine.begin_write();
        note_bypass(binding, &parts, Reason::Method);
        let mut service = bound.ready().await?;
        // `call` is part of the write: it may commit, and then panic.
        let write = async move { service.call(Request::from_parts(parts, body)).await };
        let response = write::invalidating(&binding.engine, written, write).await?;
        Ok(passed(binding, response, Reason::Method))
    })
}

/// Sends a request past the cache.
pub(crate) fn pass<S: InnerService<B>, B: Send + 'static>(
    bound: &Arc<Bound<S, impl Protocol>>,
    parts: Parts,
    body: B,
    reason: Reason,
) -> Answer<S::Error> {
    let bound = bound.clone();
    ResponseFuture::running(async move {
        note_bypass(&bound.binding, &parts, reason);
        let call = bound.call(Request::from_parts(parts, body));
        let response = bound.binding.engine.pass(call).await?;
        Ok(passed(&bound.binding, response, reason))
    })
}

fn note_bypass<P>(binding: &Binding<P>, request: &Parts, reason: Reason) {
    binding.meter.bypass(reason);
    if Explanation::is_logged() {
        let explanation = Miss::Passed(reason).explanation();
        explanation.log(&binding.meter, explain::route(request));
    }
}

fn passed(
    binding: &Binding<impl Protocol>,
    mut response: Response<impl Body<Error: Into<BoxError>> + Send + 'static>,
    reason: Reason,
) -> Response<ResponseBody> {
    binding.protocol.add_vary(response.headers_mut());
    cache_status::append(response.headers_mut(), cache_status::bypassed(reason));
    if binding.protocol.common().explains.is_some() {
        let explanation = Miss::Passed(reason).explanation();
        response.extensions_mut().insert(explanation);
    }
    response.map(ResponseBody::stream)
}
