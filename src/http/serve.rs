//! A request's way through the HTTP layer.

use std::sync::Arc;

use http::{Method, Request, Response, request::Parts};
use http_body::Body;
use tower_service::Service;

use super::{
    BoxError, HttpProtocol, RequestHead, ResponseBody, cache_status, dialect::Dialect, explain,
    read::ReadRequest, write,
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
    let (parts, body) = request.into_parts();
    match parts.method {
        Method::GET | Method::HEAD => read(bound, parts, body, None),
        _ if write::is_write(&parts.method) => write(bound, parts, body),
        _ => pass(bound, parts, body, Reason::Method),
    }
}

/// `content` is the body of a POST or QUERY that was found to be a read.
#[inline]
pub(super) fn read<S, P, B, ResBody>(
    bound: &Arc<Bound<S, P>>,
    mut parts: Parts,
    body: B,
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
    if !binding.engine.is_enabled() {
        return pass(bound, parts, body, Reason::Disabled);
    }
    let mut key = Key::new(b'h');
    binding.add_partition(&mut key);
    let audience = explain::audience(http.access.explains.as_ref(), &parts);
    let removed = http.ignored.remove(&mut parts);
    let cacheable = match http.key(&mut key, &parts, &body, content) {
        Ok(cacheable) => cacheable,
        Err(reason) => {
            removed.unwrap_or_default().restore(&mut parts);
            return pass(bound, parts, body, reason);
        }
    };
    if binding.dry_run {
        // The origin gets the request as it came, so that an answer which does depend on them shows.
        removed.unwrap_or_default().restore(&mut parts);
    }
    let read = ReadRequest {
        head: RequestHead(parts),
        body,
        cacheable,
        audience,
    };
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
