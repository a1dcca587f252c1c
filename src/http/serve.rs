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
    pipeline::{Inner, LayerConfig},
};

pub(crate) type Answer<E> = ResponseFuture<Response<ResponseBody>, E>;

#[inline]
pub(crate) fn call<S: InnerService<B>, B: Body + Send + 'static>(
    inner: &Arc<Inner<S, impl HttpProtocol>>,
    request: Request<B>,
) -> Answer<S::Error> {
    let (mut parts, body) = request.into_parts();
    (inner.config.protocol.http().negotiation).choose(&mut parts.headers);
    match parts.method {
        Method::GET | Method::HEAD => read(inner, parts, body, None),
        _ => forward(inner, parts, body),
    }
}

/// `content` is the body of a POST or QUERY that was found to be a read.
#[inline]
pub(super) fn read<S: InnerService<B>, B: Body + Send + 'static>(
    inner: &Arc<Inner<S, impl HttpProtocol>>,
    mut parts: Parts,
    body: B,
    content: Option<&[u8]>,
) -> Answer<S::Error> {
    let (config, http) = (&*inner.config, inner.config.protocol.http());
    if !config.engine.is_enabled() {
        return pass(inner, parts, body, Reason::Disabled);
    }
    let mut key = Key::new(b'h');
    config.add_partition(&mut key);
    let audience = explain::audience(http.common.explains.as_ref(), &parts);
    let removed = http.ignored.remove(&mut parts);
    let keyed = http.key(&mut key, &parts, &body, content);
    // In a dry run the origin gets the request as it came, so that an answer which does depend on
    // what is ignored shows as a mismatch.
    if let Some(removed) = removed.filter(|_| keyed.is_err() || config.dry_run) {
        removed.restore(&mut parts);
    }
    let read = match keyed {
        Err(reason) => return pass(inner, parts, body, reason),
        Ok((wants, notes)) => ReadRequest {
            head: RequestHead(parts),
            body: || body,
            wants,
            notes,
            audience,
        },
    };
    config.pipeline().call(&mut key, read, inner)
}

/// Sends on a request that is no read, and invalidates if its method makes it a write.
pub(super) fn forward<S: InnerService<B>, B: Body + Send + 'static>(
    inner: &Arc<Inner<S, impl HttpProtocol>>,
    parts: Parts,
    body: B,
) -> Answer<S::Error> {
    if inner.config.protocol.http().ignores_writes || !write::is_write(&parts.method) {
        return pass(inner, parts, body, Reason::Method);
    }
    let inner = inner.clone();
    ResponseFuture::running(async move {
        let config = &inner.config;
        let written = config.protocol.http().written(&parts, config.tenant);
        let _running = config.engine.begin_write();
        note_bypass(config, &parts, Reason::Method);
        let mut service = inner.ready().await?;
        // `call` is part of the write: it may commit, and then panic.
        let write = async move { service.call(Request::from_parts(parts, body)).await };
        let response = write::invalidating(&config.engine, written, write).await?;
        Ok(passed(config, response, Reason::Method))
    })
}

/// Sends a request past the cache.
pub(crate) fn pass<S: InnerService<B>, B: Send + 'static>(
    inner: &Arc<Inner<S, impl Protocol>>,
    parts: Parts,
    body: B,
    reason: Reason,
) -> Answer<S::Error> {
    let inner = inner.clone();
    ResponseFuture::running(async move {
        note_bypass(&inner.config, &parts, reason);
        let call = inner.call(Request::from_parts(parts, body));
        let response = inner.config.engine.pass(call).await?;
        Ok(passed(&inner.config, response, reason))
    })
}

fn note_bypass<P>(config: &LayerConfig<P>, request: &Parts, reason: Reason) {
    config.meter.bypass(reason);
    if Explanation::is_logged() {
        let explanation = Miss::Passed(reason).explanation();
        explanation.log(&config.meter, explain::route(request));
    }
}

fn passed(
    config: &LayerConfig<impl Protocol>,
    mut response: Response<impl Body<Error: Into<BoxError>> + Send + 'static>,
    reason: Reason,
) -> Response<ResponseBody> {
    config.protocol.add_vary(response.headers_mut());
    cache_status::append(response.headers_mut(), cache_status::bypassed(reason));
    if config.protocol.common().explains.is_some() {
        let explanation = Miss::Passed(reason).explanation();
        response.extensions_mut().insert(explanation);
    }
    response.map(ResponseBody::stream)
}
