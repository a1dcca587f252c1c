//! A request's way through the HTTP layer.

use std::{mem, sync::Arc};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header::RETRY_AFTER,
    request::Parts,
};
use http_body::Body;
use tower_service::Service;

use super::{
    BoxError, Http, Overloaded, ResponseBody, cache_status, conditional, exchange::Exchange,
    request::Cacheable, stored::Stored, write,
};
use crate::{
    engine::{Binding, Bound, Fetched, Key, Lookup, Served},
    future::ResponseFuture,
    observe::Reason,
};

#[inline]
pub(crate) fn call<S, B, ResBody>(
    bound: &Arc<Bound<S, Http>>,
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
    B: Body + Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    let Binding {
        engine,
        policy,
        meter,
        protocol,
    } = &*bound.binding;
    let (mut parts, body) = request.into_parts();
    let mut key = Key::new(b'h');
    let cacheable = match parts.method {
        Method::POST | Method::PUT | Method::PATCH | Method::DELETE
            if protocol.invalidates_on_write =>
        {
            return ResponseFuture::running(write(bound.clone(), parts, body));
        }
        Method::GET | Method::HEAD if engine.is_enabled() => protocol.key(&mut key, &parts, &body),
        Method::GET | Method::HEAD => Err(Reason::Disabled),
        _ => Err(Reason::Method),
    };
    let cacheable = match cacheable {
        Ok(cacheable) => cacheable,
        Err(reason) => {
            return ResponseFuture::running(bypass(
                bound.clone(),
                Request::from_parts(parts, body),
                reason,
            ));
        }
    };
    let (head_only, conditional) = (parts.method == Method::HEAD, cacheable.conditional);

    if let Some(hit) = engine.hit(&mut key, policy, &parts.headers)
        && let Some((stored, served)) = hit.serve(meter)
    {
        let response = respond(
            stored,
            served,
            head_only,
            conditional.then_some(&parts.headers),
        );
        if !head_only && let Some(refresh) = hit.refresh(engine, policy) {
            let lookup = lookup(
                &bound.binding,
                key,
                Arc::new(parts.headers.clone()),
                head_only,
            );
            refresh.spawn(lookup, exchange(bound, &cacheable, parts, body));
        }
        return ResponseFuture::ready(response);
    }

    if protocol
        .guard
        .as_ref()
        .is_some_and(|guard| guard.rejects(&parts, meter))
    {
        return ResponseFuture::ready(made_up(StatusCode::NOT_FOUND, cache_status::REJECTED));
    }
    // The flight needs them to tell variants apart, so a request that goes on gets a copy.
    let headers = Arc::new(mem::take(&mut parts.headers));
    let lookup = Arc::new(lookup(&bound.binding, key, headers.clone(), head_only));
    let bound = bound.clone();
    ResponseFuture::running(async move {
        let origin = || {
            parts.headers = HeaderMap::clone(&headers);
            exchange(&bound, &cacheable, parts, body)
        };
        match bound.binding.engine.fetch(lookup, origin).await {
            Fetched::Entry(stored, served) => Ok(respond(
                &stored,
                served,
                head_only,
                conditional.then_some(&*headers),
            )),
            Fetched::Own(result) => result,
            Fetched::Shed => Ok(overloaded()),
        }
    })
}

#[inline]
fn respond(
    stored: &Stored,
    served: Served,
    head_only: bool,
    conditions: Option<&HeaderMap>,
) -> Response<ResponseBody> {
    let mut response = if head_only {
        stored.head(served)
    } else {
        stored.response(served)
    };
    if let Some(conditions) = conditions {
        conditional::apply(conditions, &mut response);
    }
    response
}

fn lookup(binding: &Binding<Http>, key: Key, headers: Arc<HeaderMap>, head_only: bool) -> Lookup {
    let Binding {
        engine,
        policy,
        meter,
        ..
    } = binding;
    let lookup = Lookup::new::<Stored>(engine, key, *policy, meter.clone(), headers);
    if head_only {
        lookup.never_filling()
    } else {
        lookup
    }
}

fn exchange<S, B>(
    bound: &Arc<Bound<S, Http>>,
    cacheable: &Cacheable,
    parts: Parts,
    body: B,
) -> Exchange<S, Http, B> {
    Exchange {
        bound: bound.clone(),
        tags: cacheable.tags(&parts),
        request: Request::from_parts(parts, body),
    }
}

async fn write<S, B, ResBody>(
    bound: Arc<Bound<S, Http>>,
    parts: Parts,
    body: B,
) -> Result<Response<ResponseBody>, S::Error>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    let tags = bound.binding.protocol.written(&parts);
    bound.binding.meter.bypass(Reason::Method);
    let mut service = bound.ready().await?;
    // `call` is part of the write: it may commit, and then panic.
    let write = async move { service.call(Request::from_parts(parts, body)).await };
    Ok(passed(
        write::invalidating(&bound.binding.engine, tags, write).await?,
        Reason::Method,
    ))
}

pub(crate) async fn bypass<S, P, R, ResBody>(
    bound: Arc<Bound<S, P>>,
    request: R,
    reason: Reason,
) -> Result<Response<ResponseBody>, S::Error>
where
    S: Service<R, Response = Response<ResBody>> + Clone,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    bound.binding.meter.bypass(reason);
    Ok(passed(bound.call(request).await?, reason))
}

fn passed(
    mut response: Response<impl Body<Error: Into<BoxError>> + Send + 'static>,
    reason: Reason,
) -> Response<ResponseBody> {
    cache_status::append(response.headers_mut(), cache_status::bypassed(reason));
    response.map(ResponseBody::stream)
}

/// An empty response of the cache's own.
pub(crate) fn made_up(status: StatusCode, cache_status: HeaderValue) -> Response<ResponseBody> {
    let mut response = Response::default();
    *response.status_mut() = status;
    cache_status::append(response.headers_mut(), cache_status);
    response
}

fn overloaded() -> Response<ResponseBody> {
    let mut response = made_up(StatusCode::SERVICE_UNAVAILABLE, cache_status::SHED);
    response
        .headers_mut()
        .insert(RETRY_AFTER, HeaderValue::from_static("1"));
    response.extensions_mut().insert(Overloaded);
    response
}
