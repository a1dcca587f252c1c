//! One request to the origin, and what becomes of its response: the fill of HTTP and of gRPC.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, ETAG},
};
use http_body::Body;
use tokio::time::{Instant, timeout};

use super::{
    candidate::{Candidate, Renewal},
    protocol::Protocol,
    revalidation::Revalidation,
    storable,
    tee::{Pause, Relayed, Stop, Tee},
};
use crate::{
    directive::Class,
    engine::{Buffers, Draft, Ending, Engine, Miss, Origin, Outcome, Responder, Ticket},
    fields,
    http::{InnerService, ResponseBody, cache_status, stored::conditional},
    observe::Reason,
    pipeline::Inner,
};

pub(crate) struct Exchange<S, P, B> {
    pub inner: Arc<Inner<S, P>>,
    pub request: Request<B>,
}

impl<S, P, B> Origin for Exchange<S, P, B>
where
    S: InnerService<B>,
    P: Protocol,
    B: Send + 'static,
{
    type Output = Result<Response<ResponseBody>, S::Error>;

    async fn call(mut self, mut ticket: Box<Ticket>, responder: Responder<Self::Output>) {
        let (config, protocol) = (&self.inner.config, &self.inner.config.protocol);
        let mut renewal = Renewal {
            retention: match *self.request.method() {
                // To a POST, `If-None-Match` means "fail if it matches".
                Method::POST => Duration::ZERO,
                _ => protocol.common().rules.retention(&config.policy),
            },
            directed_ttl: None,
        };
        let (mut conditions, mut asked) = (None, None);
        if ticket.is_awaited() {
            conditions = protocol.detach(self.request.headers_mut());
            if !renewal.retention.is_zero() {
                asked = Revalidation::begin(&ticket, self.request.headers_mut());
            }
        }
        let (began, is_head) = (Instant::now(), self.request.method() == Method::HEAD);
        let mut response = match self.inner.call(self.request).await {
            Ok(response) => response.map(ResponseBody::stream),
            Err(error) => return responder.send(Err(error), ticket.fail().await),
        };
        protocol.add_vary(response.headers_mut());
        let unchanged = asked.filter(|_| response.status() == StatusCode::NOT_MODIFIED);
        let caller = Caller {
            responder,
            miss: ticket.miss(),
            revalidated: unchanged.is_some(),
            conditions,
            verbatim: ticket.is_dry_run().then(|| response.headers().clone()),
        };
        if let Some(unchanged) = unchanged {
            renewal.directed_ttl = unchanged.directed_ttl;
            response = unchanged.renew(response.into_parts().0, &mut ticket);
        }
        let (mut head, body) = response.into_parts();
        // A dry run leaves the request as it is, so its answer may be less than the whole response.
        let is_partial = is_head || storable::is_partial(head.status);
        if !ticket.is_kept() || (ticket.is_dry_run() && is_partial) {
            // A fill around this one still needs its tags, and a stale value may stand in for it.
            let candidate = Candidate::new(head, protocol, renewal, &mut ticket);
            let failed = Ending::unshared(candidate.class, Reason::Status).is_failure();
            return caller.answer(Response::from_parts(candidate.head, body), None, failed);
        }
        (protocol.common().rules).correct_age(&mut head.headers, began.elapsed());
        let candidate = Candidate::new(head, protocol, renewal, &mut ticket);
        keep(candidate, body, &config.engine, ticket, caller).await;
    }
}

/// The one whose request went to the origin.
struct Caller<E> {
    responder: Responder<Result<Response<ResponseBody>, E>>,
    miss: Miss,
    /// Whether the origin answered 304, and the body is the entry's.
    revalidated: bool,
    conditions: Option<HeaderMap>,
    /// The origin's own headers, if it has to get just those.
    verbatim: Option<HeaderMap>,
}

impl<E> Caller<E> {
    /// `unstored` is why the response is not stored, if that is known by now.
    fn answer(self, mut response: Response<ResponseBody>, unstored: Option<Reason>, failed: bool) {
        if let Some(headers) = self.verbatim {
            *response.headers_mut() = headers;
        }
        let status = cache_status::forwarded(self.miss, unstored, self.revalidated);
        cache_status::append(response.headers_mut(), status);
        if let Some(conditions) = &self.conditions {
            conditional::apply(conditions, &mut response);
        }
        self.responder.send(Ok(response), failed);
    }
}

/// Completes the ticket with the response, and gives the caller its own copy.
async fn keep<P: Protocol, E>(
    mut candidate: Candidate<'_, P>,
    mut body: ResponseBody,
    engine: &Engine,
    mut ticket: Box<Ticket>,
    caller: Caller<E>,
) {
    if let Err(reason) = candidate.admit_head(&mut ticket) {
        let (unstored, failed) = complete(ticket, Err(reason), candidate.class).await;
        return caller.answer(Response::from_parts(candidate.head, body), unstored, failed);
    }

    let content_length = candidate.head.headers.get(CONTENT_LENGTH);
    let content_length = content_length.and_then(|length| fields::number(length.as_bytes()));
    let hinted = body.size_hint().exact();
    // Most bodies are small and in memory, and need no relay to their caller.
    let whole = body.peek_whole(engine.settings.max_body.min(Buffers::ALLOWANCE));
    if let Some(data) = whole.filter(|it| content_length.is_none_or(|len| len == it.len() as u64)) {
        let draft = candidate.draft(data, None, &mut ticket);
        let (unstored, failed) = complete(ticket, draft, candidate.class).await;
        return caller.answer(Response::from_parts(candidate.head, body), unstored, failed);
    }
    let tee = Tee::new(body, hinted, content_length, engine);
    Box::pin(relay(candidate, tee, engine, ticket, caller)).await;
}

/// As [`keep`], for a body that its caller gets as it comes.
async fn relay<P: Protocol, E>(
    mut candidate: Candidate<'_, P>,
    (mut tee, own_body): (Tee<'_>, Relayed),
    engine: &Engine,
    mut ticket: Box<Ticket>,
    caller: Caller<E>,
) {
    let mut unanswered = Some((caller, candidate.head.clone(), own_body));
    let mut answer = |unstored, failed, etag: Option<HeaderValue>| {
        if let Some((caller, mut head, body)) = unanswered.take() {
            head.headers.extend(etag.map(|etag| (ETAG, etag)));
            let body = body.attended_by(caller.responder.presence());
            caller.answer(Response::from_parts(head, body), unstored, failed);
        }
    };
    // A caller waits for the end, if it can, where that may bring it a stale value or an ETag.
    let gets_etag = candidate.wants_etag() && tee.has_known_length() && !ticket.is_dry_run();
    let streams = !ticket.has_fallback() && !gets_etag;
    let is_error = candidate.class == Class::Failed;
    let pause = |pause| {
        if streams || pause == Pause::ForClient {
            answer(is_error.then_some(Reason::Status), is_error, None);
        }
    };
    let draft = match read(&mut tee, &mut ticket, is_error, engine, pause).await {
        Ok(()) => candidate.draft(&tee.data, tee.trailers(), &mut ticket),
        Err(Stop::Unstorable(reason)) => Err(reason),
        Err(Stop::Failed(reason)) => {
            candidate.class = Class::Failed;
            Err(reason)
        }
    };
    let (unstored, failed) = complete(ticket, draft, candidate.class).await;
    drop(tee);
    answer(unstored, failed, candidate.etag);
}

/// Gives the reason why the response is not stored, if it is not, and whether the fill has failed.
fn complete(
    ticket: Box<Ticket>,
    draft: Result<Draft, Reason>,
    class: Class,
) -> impl Future<Output = (Option<Reason>, bool)> {
    let unstored = draft.as_ref().err().copied();
    let outcome = Outcome::of(draft, class);
    let failed = outcome.ending().is_failure();
    let unstored = unstored.or(failed.then_some(Reason::Status));
    ticket.complete(outcome).map(move |()| (unstored, failed))
}

/// Reads a body for as long as the fill may take. One that might be a stream holds up its waiters
/// only for `body_timeout`, and is then read on without them.
async fn read(
    tee: &mut Tee<'_>,
    ticket: &mut Ticket,
    is_error: bool,
    engine: &Engine,
    mut pause: impl FnMut(Pause),
) -> Result<(), Stop> {
    if !tee.has_known_length() && !ticket.is_refresh() {
        // Before the fill timeout in any case, or a stream would count as a failure.
        let wait = engine.settings.body_timeout.min(ticket.time_left() / 8 * 7);
        match timeout(wait, tee.read(&mut pause)).await {
            Ok(read) => return read,
            Err(_) if is_error => return Err(Stop::Failed(Reason::Streaming)),
            Err(_) => tee.linger()?,
        }
        ticket.release_waiters().await;
    }
    let timed_out = match ticket.is_awaited() {
        true => Stop::Failed(Reason::Streaming),
        false => Stop::Unstorable(Reason::Streaming),
    };
    let read = timeout(ticket.time_left(), tee.read(pause)).await;
    read.unwrap_or(Err(timed_out))
}
