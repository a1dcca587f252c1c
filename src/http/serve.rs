//! A request's way through the HTTP layer.

use std::sync::Arc;

use http::{Method, Request, Response, request::Parts};
use http_body::Body;
use tower_service::Service;

use super::{
    BoxError, HttpProtocol, RequestHead, ResponseBody, cache_status, dialect::Dialect, explain,
    read::ReadRequest, request::Cacheable, write,
};
use crate::{
    engine::{Key, Miss},
    future::ResponseFuture,
    observe::{Explanation, Reason},
    pipeline::{Audience, Binding, Bound},
};

#[inline]
pub(crate) fn call<S, P, B, ResBody>(
    bound: &Arc<Bound<S, P>>,
    request: Request<B>,
) -> ResponseFuture<Response<ResponseBody>, S::Error>
where
    S: Service<
            Request<B>,
            Response = Response<ResBody>,
            Future: Send + 'static,
            Error: Send + 'static,
        > + Clone
        + Send
        + 'static,
    P: HttpProtocol,
    B: Body + Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    if matches!(*request.method(), Method::GET | Method::HEAD) {
        return read(bound, request, None);
    }
    let (parts, body) = request.into_parts();
    match write::is_write(&parts.method) {
        true => write(bound, parts, body),
        false => pass(bound, parts, body, Reason::Method),
    }
}

/// `content` is the body of a POST or QUERY that was found to be a read.
#[inline]
pub(super) fn read<S, P, B, ResBody>(
    bound: &Arc<Bound<S, P>>,
    request: Request<B>,
    content: Option<&[u8]>,
) -> ResponseFuture<Response<ResponseBody>, S::Error>
where
    S: Service<
            Request<B>,
            Response = Response<ResBody>,
            Future: Send + 'static,
            Error: Send + 'static,
        > + Clone
        + Send
        + 'static,
    P: HttpProtocol,
    B: Body + Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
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
    read.audience = explain::audience(http.access.explains.as_ref(), parts);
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
    binding.pipeline().serve(&mut key, read, bound)
}

pub(super) fn write<S, P, B, ResBody>(
    bound: &Arc<Bound<S, P>>,
    parts: Parts,
    body: B,
) -> ResponseFuture<Response<ResponseBody>, S::Error>
where
    S: Service<
            Request<B>,
            Response = Response<ResBody>,
            Future: Send + 'static,
            Error: Send + 'static,
        > + Clone
        + Send
        + 'static,
    P: HttpProtocol,
    B: Body + Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    if !bound.binding.protocol.http().invalidates_on_write {
        return pass(bound, parts, body, Reason::Method);
    }
    let bound = bound.clone();
    ResponseFuture::running(async move {
        let written = bound.binding.protocol.http().written(&parts);
        note_bypass(&bound.binding, &parts, Reason::Method);
        let mut service = bound.ready().await?;
        // `call` is part of the write: it may commit, and then panic.
        let write = async move { service.call(Request::from_parts(parts, body)).await };
        let response = write::invalidating(&bound.binding.engine, written, write).await?;
        Ok(passed(&bound.binding, response, Reason::Method))
    })
}

pub(super) fn pass<S, P, B, ResBody>(
    bound: &Arc<Bound<S, P>>,
    parts: Parts,
    body: B,
    reason: Reason,
) -> ResponseFuture<Response<ResponseBody>, S::Error>
where
    S: Service<
            Request<B>,
            Response = Response<ResBody>,
            Future: Send + 'static,
            Error: Send + 'static,
        > + Clone
        + Send
        + 'static,
    P: HttpProtocol,
    B: Body + Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    let request = Request::from_parts(parts, body);
    ResponseFuture::running(bypass(bound.clone(), request, reason))
}

pub(crate) async fn bypass<S, P, B, ResBody>(
    bound: Arc<Bound<S, P>>,
    request: Request<B>,
    reason: Reason,
) -> Result<Response<ResponseBody>, S::Error>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone,
    P: Dialect,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    let (parts, body) = request.into_parts();
    note_bypass(&bound.binding, &parts, reason);
    let call = bound.call(Request::from_parts(parts, body));
    let response = bound.binding.engine.pass(call).await?;
    Ok(passed(&bound.binding, response, reason))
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
    binding: &Binding<impl Dialect>,
    mut response: Response<impl Body<Error: Into<BoxError>> + Send + 'static>,
    reason: Reason,
) -> Response<ResponseBody> {
    cache_status::append(response.headers_mut(), cache_status::bypassed(reason));
    if binding.protocol.access().explains.is_some() {
        explain::attach(
            &mut response,
            Miss::Passed(reason).explanation(),
            Audience::Program,
        );
    }
    response.map(ResponseBody::stream)
}
