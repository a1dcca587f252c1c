//! A request's way through the HTTP layer.

use std::sync::Arc;

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header::RETRY_AFTER,
    request::Parts,
};
use http_body::Body;
use tower_service::Service;

use super::{
    BoxError, Http, Overloaded, RequestHead, ResponseBody, cache_status, conditional,
    exchange::Exchange, request::Cacheable, stored::Stored, write,
};
use crate::{
    engine::{Key, Origin, Role, Selector, Served, Tags},
    future::ResponseFuture,
    observe::{Meter, Reason},
    pipeline::{Begun, Binding, Bound, Query},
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
        engine, protocol, ..
    } = &*bound.binding;
    let (parts, body) = request.into_parts();
    let mut key = Key::new(b'h');
    bound.binding.add_partition(&mut key);
    let cacheable = match parts.method {
        Method::GET | Method::HEAD if engine.is_enabled() => protocol.key(&mut key, &parts, &body),
        Method::GET | Method::HEAD => Err(Reason::Disabled),
        _ if protocol.invalidates_on_write && write::is_write(&parts.method) => {
            return ResponseFuture::running(write(bound.clone(), parts, body));
        }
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
    let read = Get {
        head: RequestHead(parts),
        body,
        cacheable,
    };
    match bound.binding.pipeline().begin(&mut key, read, bound) {
        Begun::Answered(answer) => ResponseFuture::ready(answer),
        Begun::Missed(pending) => {
            let bound = bound.clone();
            ResponseFuture::running(async move { pending.finish(&bound).await })
        }
    }
}

/// A GET or HEAD request that may use the cache.
struct Get<B> {
    head: RequestHead,
    body: B,
    cacheable: Cacheable,
}

impl<B> Get<B> {
    fn is_head(&self) -> bool {
        self.head.0.method == Method::HEAD
    }

    fn conditions(&self) -> Option<&HeaderMap> {
        self.cacheable.conditional.then_some(&self.head.0.headers)
    }
}

impl<S, B, ResBody> Query<Arc<Bound<S, Http>>> for Get<B>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send, Error: Send + 'static>
        + Clone
        + Send
        + 'static,
    B: Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Stored = Stored;
    type Output = Result<Response<ResponseBody>, S::Error>;

    #[inline]
    fn role(&self) -> Role {
        if self.is_head() {
            Role::ReadOnly
        } else {
            Role::Read
        }
    }

    #[inline]
    fn selector(&self) -> &(impl Selector + Clone + 'static) {
        &self.head
    }

    fn tags(&self) -> Tags {
        self.cacheable.tags(&self.head.0)
    }

    fn responder(
        &self,
    ) -> impl FnOnce(&Stored, Served) -> Self::Output + Send + use<S, B, ResBody> {
        let (head_only, conditions) = (self.is_head(), self.conditions().cloned());
        move |stored, served| Ok(respond(stored, served, head_only, conditions.as_ref()))
    }

    #[inline]
    fn respond(&self, stored: &Stored, served: Served) -> Self::Output {
        Ok(respond(stored, served, self.is_head(), self.conditions()))
    }

    fn rejection(&self, bound: &Arc<Bound<S, Http>>, meter: &Meter) -> Option<Self::Output> {
        let guard = bound.binding.protocol.guard.as_ref()?;
        let not_found = || Ok(made_up(StatusCode::NOT_FOUND, cache_status::REJECTED));
        guard.rejects(&self.head.0, meter).then(not_found)
    }

    fn overloaded() -> Self::Output {
        let mut response = made_up(StatusCode::SERVICE_UNAVAILABLE, cache_status::SHED);
        response
            .headers_mut()
            .insert(RETRY_AFTER, HeaderValue::from_static("1"));
        response.extensions_mut().insert(Overloaded);
        Ok(response)
    }

    fn into_origin(
        self,
        bound: &Arc<Bound<S, Http>>,
    ) -> impl Origin<Output = Self::Output> + use<S, B, ResBody> {
        Exchange {
            bound: bound.clone(),
            request: Request::from_parts(self.head.0, self.body),
        }
    }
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
    let response = bound.binding.engine.pass(bound.call(request)).await?;
    Ok(passed(response, reason))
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
