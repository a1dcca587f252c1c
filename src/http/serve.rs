//! A request's way through the HTTP layer.

use std::sync::Arc;

use http::{Method, Request, Response, request::Parts};
use http_body::Body;

use super::{
    BoxError, HttpProtocol, InnerService, Protocol, RequestHead, ResponseBody, cache_status,
    explain,
    request::{key::Cacheable, read::ReadRequest, write},
};
use crate::{
    engine::{Key, Miss},
    future::ResponseFuture,
    observe::{Explanation, Reason},
    pipeline::{Audience, Binding, Bound},
};

pub(crate) type Answer<E> = ResponseFuture<Response<ResponseBody>, E>;

#[inline]
pub(crate) fn call<S: InnerService<B>, B: Body + Send + 'static>(
    bound: &Arc<Bound<S, impl HttpProtocol>>,
    mut request: Request<B>,
) -> Answer<S::Error> {
    (bound.binding.protocol.http().negotiation).choose(request.headers_mut());
    if matches!(*request.method(), Method::GET | Method::HEAD) {
        return read(bound, request, None);
    }
    let (parts, body) = request.into_parts();
    forward(bound, parts, body)
}

/// `content` is the body of a POST or QUERY that was found to be a read.
#[inline]
pub(super) fn read<S: InnerService<B>, B: Body + Send + 'static>(
    bound: &Arc<Bound<S, impl HttpProtocol>>,
    request: Request<B>,
    content: Option<&[u8]>,
) -> Answer<S::Error> {
    let (binding, http) = (&*bound.binding, bound.binding.protocol.http());
    // Made at once and filled in below, so that the request's head is moved only once.
    let (parts, body) = request.into_parts();
    let mut read = ReadRequest {
        head: RequestHead(parts),
        body,
        cacheable: Cacheable::default(),
        audience: Audience::Nobody,
    };
    if !binding.engine.is_enabled() {
        return pass(bound, read.head.0, read.body, Reason::Disabled);
    }
    let (mut key, parts) = (Key::new(b'h'), &mut read.head.0);
    binding.add_partition(&mut key);
    read.audience = explain::audience(http.common.explains.as_ref(), parts);
    let removed = http.ignored.remove(parts);
    let cacheable = http.key(&mut key, parts, &read.body, content);
    // In a dry run the origin gets the request as it came, so that an answer which does depend on
    // what is ignored shows as a mismatch.
    if let Some(removed) = removed
        && (cacheable.is_err() || binding.dry_run)
    {
        removed.restore(parts);
    }
    match cacheable {
        Ok(cacheable) => read.cacheable = cacheable,
        Err(reason) => return pass(bound, read.head.0, read.body, reason),
    }
    binding.pipeline().call(&mut key, read, bound)
}

/// Sends on a request that is no read, and invalidates if its method makes it a write.
pub(super) fn forward<S: InnerService<B>, B: Body + Send + 'static>(
    bound: &Arc<Bound<S, impl HttpProtocol>>,
    parts: Parts,
    body: B,
) -> Answer<S::Error> {
    if !(bound.binding.protocol.http().invalidates_on_write && write::is_write(&parts.method)) {
        return pass(bound, parts, body, Reason::Method);
    }
    let bound = bound.clone();
    ResponseFuture::running(async move {
        let written = bound
            .binding
            .protocol
            .http()
            .written(&parts, bound.binding.tenant);
        let _running = bound.binding.engine.begin_write();
        note_bypass(&bound.binding, &parts, Reason::Method);
        let mut service = bound.ready().await?;
        // `call` is part of the write: it may commit, and then panic.
        let write = async move { service.call(Request::from_parts(parts, body)).await };
        let response = write::invalidating(&bound.binding.engine, written, write).await?;
        Ok(passed(&bound.binding, response, Reason::Method))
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
        Miss::Passed(reason)
            .explanation()
            .log(&binding.meter, explain::route(request));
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
        explain::attach(
            &mut response,
            Miss::Passed(reason).explanation(),
            Audience::Program,
        );
    }
    response.map(ResponseBody::stream)
}
