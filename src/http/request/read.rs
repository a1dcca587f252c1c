//! A read as the pipeline sees it, and the answer that it gets from an entry.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header::RETRY_AFTER};

use super::{key::Cacheable, options::RequestHead};
use crate::{
    engine::{Buffers, Comparer, Lookup, Origin, Role, Selector, Served, Tags},
    error::Overloaded,
    http::{
        HttpProtocol, InnerService, ResponseBody, cache_status, explain,
        response::exchange::Exchange,
        stored::{Stored, compare, conditional, range},
    },
    observe::{Explanation, Meter, Reason},
    pipeline::{Audience, Bound, Query, first_segment},
};

/// A request that may use the cache.
pub(crate) struct ReadRequest<B> {
    pub head: RequestHead,
    pub body: B,
    pub cacheable: Cacheable,
    pub audience: Audience,
}

impl<B> ReadRequest<B> {
    fn is_head(&self) -> bool {
        self.head.0.method == Method::HEAD
    }

    /// Its headers, if they ask for less than the whole response.
    fn conditions(&self) -> Option<&HeaderMap> {
        (self.cacheable.conditional || self.cacheable.ranged).then_some(&self.head.0.headers)
    }
}

impl<S, P, B> Query<Arc<Bound<S, P>>> for ReadRequest<B>
where
    S: InnerService<B>,
    P: HttpProtocol,
    B: Send + 'static,
{
    type Stored = Stored;
    type Output = Result<Response<ResponseBody>, S::Error>;

    #[inline]
    fn role(&self) -> Role {
        if self.is_head() {
            Role::ReadOnly(Reason::Head)
        } else if self.cacheable.ranged {
            // A client that seeks in a large file must not have all of it fetched.
            Role::ReadOnly(Reason::Range)
        } else {
            Role::Read
        }
    }

    fn can_refresh(&self) -> bool {
        !self.is_head()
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
    ) -> impl FnOnce(&Stored, Served) -> Self::Output + Send + 'static + use<S, P, B> {
        let (head_only, conditions) = (self.is_head(), self.conditions().cloned());
        move |stored, served| Ok(respond(stored, served, head_only, conditions.as_ref()))
    }

    #[inline]
    fn respond(&self, stored: &Stored, served: Served) -> Self::Output {
        Ok(respond(stored, served, self.is_head(), self.conditions()))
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
            let (head_only, conditions) = (self.is_head(), self.conditions().cloned());
            let again =
                move |it: &Stored, served| respond(it, served, head_only, conditions.as_ref());
            stored.lend(response, buffers, lookup, again);
        }
    }

    fn rejection(&self, bound: &Arc<Bound<S, P>>, meter: &Meter) -> Option<Self::Output> {
        let guard = bound.binding.protocol.http().guard.as_ref()?;
        let not_found = || Ok(own_response(StatusCode::NOT_FOUND, cache_status::REJECTED));
        guard(&self.head.0, meter).then(not_found)
    }

    fn overloaded() -> Self::Output {
        let mut response = own_response(StatusCode::SERVICE_UNAVAILABLE, cache_status::SHED);
        response
            .headers_mut()
            .insert(RETRY_AFTER, HeaderValue::from_static("1"));
        response.extensions_mut().insert(Overloaded);
        Ok(response)
    }

    fn into_origin(
        self,
        bound: &Arc<Bound<S, P>>,
    ) -> impl Origin<Output = Self::Output> + use<S, P, B> {
        Exchange {
            bound: bound.clone(),
            request: Request::from_parts(self.head.0, self.body),
        }
    }

    fn comparer(&self, bound: &Arc<Bound<S, P>>) -> Comparer {
        compare::comparer(
            explain::route(&self.head.0),
            bound.binding.protocol.http().common.unaudited.clone(),
        )
    }

    fn route(&self) -> Option<&str> {
        explain::route(&self.head.0)
    }

    fn share<'a>(&'a self, _: &'a Meter) -> &'a str {
        let request = &self.head.0;
        explain::route(request).unwrap_or_else(|| first_segment(request.uri.path(), "/"))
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
        if !head_only {
            let generated_etag = stored.flags.generated_etag;
            range::apply(conditions, &stored.body, generated_etag, &mut response);
        }
    }
    response
}

/// An empty response of the cache's own.
pub(crate) fn own_response(
    status: StatusCode,
    cache_status: HeaderValue,
) -> Response<ResponseBody> {
    let mut response = Response::default();
    *response.status_mut() = status;
    cache_status::append(response.headers_mut(), cache_status);
    response
}
