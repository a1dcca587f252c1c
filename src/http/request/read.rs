//! A read as the pipeline sees it, for HTTP and gRPC, and the answer that it gets from an entry.

use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response, StatusCode, request::Parts};

use super::options::RequestHead;
use crate::{
    engine::{Buffers, Comparer, Lookup, Origin, Role, Selector, Served, Tags},
    error::Overloaded,
    http::{
        InnerService, Protocol, ResponseBody, cache_status, explain,
        response::exchange::Exchange,
        stored::{Stored, compare, conditional, range},
    },
    observe::{Explanation, Meter, Reason},
    pipeline::{Audience, Inner, Query, first_segment},
};

/// A request that may use the cache.
pub(crate) struct ReadRequest<F, N> {
    pub head: RequestHead,
    /// Makes its body, which only a miss needs.
    pub body: F,
    pub wants: Wants,
    pub notes: N,
    pub audience: Audience,
}

/// What the protocol `P` has found out about a read while it made its key.
pub(crate) trait Notes<P>: Send + 'static {
    fn tags(&self, request: &Parts) -> Tags;

    /// Whether a guard says that what it asks for does not exist.
    fn is_rejected(&self, request: &Parts, protocol: &P, meter: &Meter) -> bool;

    fn route(request: &Parts) -> Option<&str>;

    /// An empty response that means the same as `status`, which is 404 or 503.
    fn refusal(status: StatusCode) -> Response<ResponseBody>;
}

/// How much of a response a request asks for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wants {
    Whole,
    IfChanged,
    Range,
}

impl<S, P, B, F, N> Query<Arc<Inner<S, P>>> for ReadRequest<F, N>
where
    S: InnerService<B>,
    P: Protocol,
    B: Send + 'static,
    F: FnOnce() -> B,
    N: Notes<P>,
{
    type Stored = Stored;
    type Output = Result<Response<ResponseBody>, S::Error>;

    #[inline]
    fn role(&self) -> Role {
        match self.wants {
            _ if self.is_head() => Role::ReadOnly(Reason::Head),
            // A client that seeks in a large file must not have all of it fetched.
            Wants::Range => Role::ReadOnly(Reason::Range),
            _ => Role::Read,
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
        self.notes.tags(&self.head.0)
    }

    fn responder(
        &self,
    ) -> impl FnOnce(&Stored, Served) -> Self::Output + Send + 'static + use<S, P, B, F, N> {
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
        if let (Ok(response), true) = (answer, stored.is_large()) {
            let conditions = self.conditions().cloned();
            let again = move |it: &Stored, served| respond(it, served, false, conditions.as_ref());
            stored.lend(response, buffers, lookup, again);
        }
    }

    fn rejection(&self, inner: &Arc<Inner<S, P>>, meter: &Meter) -> Option<Self::Output> {
        let is_rejected = (self.notes).is_rejected(&self.head.0, &inner.config.protocol, meter);
        let mut response = is_rejected.then(|| N::refusal(StatusCode::NOT_FOUND))?;
        cache_status::append(response.headers_mut(), cache_status::REJECTED);
        Some(Ok(response))
    }

    fn overloaded() -> Self::Output {
        let mut response = N::refusal(StatusCode::SERVICE_UNAVAILABLE);
        cache_status::append(response.headers_mut(), cache_status::SHED);
        response.extensions_mut().insert(Overloaded);
        Ok(response)
    }

    fn into_origin(
        self,
        inner: &Arc<Inner<S, P>>,
    ) -> impl Origin<Output = Self::Output> + use<S, P, B, F, N> {
        Exchange {
            inner: inner.clone(),
            request: Request::from_parts(self.head.0, (self.body)()),
        }
    }

    fn comparer(&self, inner: &Arc<Inner<S, P>>) -> Comparer {
        let ignored = inner.config.protocol.common().unaudited.clone();
        compare::comparer(N::route(&self.head.0), ignored)
    }

    fn route(&self) -> Option<&str> {
        N::route(&self.head.0)
    }

    fn share<'a>(&'a self, _: &'a Meter) -> &'a str {
        N::route(&self.head.0).unwrap_or_else(|| first_segment(self.head.0.uri.path(), "/"))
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

impl<F, N> ReadRequest<F, N> {
    fn is_head(&self) -> bool {
        self.head.0.method == Method::HEAD
    }

    /// Its headers, if they ask for less than the whole response.
    fn conditions(&self) -> Option<&HeaderMap> {
        (self.wants != Wants::Whole).then_some(&self.head.0.headers)
    }
}

#[inline]
fn respond(
    stored: &Stored,
    served: Served,
    head_only: bool,
    conditions: Option<&HeaderMap>,
) -> Response<ResponseBody> {
    let mut response = match head_only {
        true => stored.head(served),
        false => stored.response(served),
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
