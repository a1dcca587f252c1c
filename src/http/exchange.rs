//! One request to the origin, and what becomes of its response: the fill of HTTP and of gRPC.

use std::sync::Arc;

use http::{HeaderMap, Request, Response, header::CONTENT_LENGTH, response::Parts};
use http_body::Body;
use tokio::time::timeout;
use tower_service::Service;

use super::{
    access::Access,
    body::{BoxError, ResponseBody},
    cache_status, conditional, fields, storable,
    stored::Stored,
    tee::{Pause, Stop, Tee},
};
use crate::{
    directive::{Class, Directive},
    engine::{
        Draft, Ending, Engine, Kind, Lifetime, Miss, Origin, Outcome, Payload, Responder, Ticket,
    },
    observe::Reason,
    pipeline::Bound,
};

/// Where HTTP and gRPC differ in a fill.
pub(crate) trait Dialect: Send + Sync + 'static {
    const SHOWS_AGE: bool;

    fn access(&self) -> &Access;

    /// Takes off a request what must not shape a response that others wait for. Gives the headers
    /// to check the leader's own response against, if it is conditional.
    fn detach(&self, request: &mut HeaderMap) -> Option<HeaderMap>;

    /// What the head says, and whether the rest of the response can change that.
    fn class_at_head(&self, head: &Parts, directive: &Directive) -> (Class, Certainty);

    /// What the whole response says. May add to the handler's directive.
    fn class_at_end(
        &self,
        head: &Parts,
        body: &[u8],
        trailers: Option<&HeaderMap>,
        directive: &mut Directive,
    ) -> Result<Class, Reason>;
}

#[derive(PartialEq, Eq)]
pub(crate) enum Certainty {
    Final,
    Tentative,
}

pub(crate) struct Exchange<S, P, B> {
    pub bound: Arc<Bound<S, P>>,
    pub request: Request<B>,
}

impl<S, P, B, ResBody> Origin for Exchange<S, P, B>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send, Error: Send + 'static>
        + Clone
        + Send
        + 'static,
    P: Dialect,
    B: Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<ResponseBody>, S::Error>;

    async fn call(mut self, ticket: Ticket, responder: Responder<Self::Output>) {
        let (engine, dialect) = (&self.bound.binding.engine, &self.bound.binding.protocol);
        let conditions = ticket
            .is_awaited()
            .then(|| dialect.detach(self.request.headers_mut()))
            .flatten();
        let response = match self.bound.call(self.request).await {
            Ok(response) => response.map(ResponseBody::stream),
            Err(error) => return responder.send(Err(error), ticket.fail().await),
        };
        let caller = Caller {
            responder,
            miss: ticket.miss,
            conditions,
        };
        if ticket.is_kept() {
            keep(response, dialect, engine, ticket, caller).await;
        } else {
            caller.answer(response, None, false);
        }
    }
}

/// The one whose request went to the origin.
struct Caller<E> {
    responder: Responder<Result<Response<ResponseBody>, E>>,
    miss: Miss,
    conditions: Option<HeaderMap>,
}

impl<E> Caller<E> {
    /// `unstored` is why the response is not stored, if that is known by now.
    fn answer(self, mut response: Response<ResponseBody>, unstored: Option<Reason>, failed: bool) {
        let status = cache_status::forwarded(self.miss, unstored);
        cache_status::append(response.headers_mut(), status);
        if let Some(conditions) = &self.conditions {
            conditional::apply(conditions, &mut response);
        }
        self.responder.send(Ok(response), failed);
    }
}

/// Completes the ticket with the response, and gives the caller its own copy.
async fn keep<P: Dialect, E>(
    response: Response<ResponseBody>,
    dialect: &P,
    engine: &Engine,
    mut ticket: Ticket,
    caller: Caller<E>,
) {
    let (head, body) = response.into_parts();
    let mut candidate = Candidate::new(&head, dialect, &mut ticket);
    if let Err(reason) = candidate.check_head(&head, &ticket) {
        let ending = Ending::unshared(candidate.class, reason);
        ticket.complete(Outcome::Unshared(ending)).await;
        let response = Response::from_parts(head, body);
        return caller.answer(response, Some(reason), ending.is_failure());
    }

    let content_length = head
        .headers
        .get(CONTENT_LENGTH)
        .and_then(|length| fields::number(length.as_bytes()));
    let (mut tee, own_body) = Tee::new(body, content_length, engine);
    let mut unanswered = Some((caller, head.clone(), own_body));
    let mut answer = |unstored, failed| {
        if let Some((caller, head, body)) = unanswered.take() {
            let body = body.attended_by(caller.responder.presence());
            caller.answer(Response::from_parts(head, body), unstored, failed);
        }
    };
    // A caller who would get a stale value in place of a failure waits for the end, if it can.
    let (streams, is_error) = (
        ticket.fallback().is_none(),
        candidate.class == Class::Failed,
    );
    let pause = |pause| {
        if streams || pause == Pause::ForClient {
            answer(is_error.then_some(Reason::Status), is_error);
        }
    };
    let draft = match read(&mut tee, &mut ticket, is_error, engine, pause).await {
        Ok(()) => candidate.draft(&head, &tee, &mut ticket),
        Err(Stop::Unstorable(reason)) => Err(reason),
        Err(Stop::Failed(reason)) => {
            candidate.class = Class::Failed;
            Err(reason)
        }
    };
    let (outcome, unstored) = match draft {
        Ok(draft) => (Outcome::Shareable(draft), None),
        Err(reason) => (
            Outcome::Unshared(Ending::unshared(candidate.class, reason)),
            Some(reason),
        ),
    };
    let failed = outcome.ending().is_failure();
    ticket.complete(outcome).await;
    tee.release();
    answer(unstored.or(failed.then_some(Reason::Status)), failed);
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
    let body_timeout = engine.settings.body_timeout;
    if !tee.has_known_length() && !ticket.is_refresh() && body_timeout < ticket.time_left() {
        match timeout(body_timeout, tee.read(&mut pause)).await {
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
    timeout(ticket.time_left(), tee.read(pause))
        .await
        .unwrap_or(Err(timed_out))
}

/// What is known so far about a response that might be stored.
struct Candidate<'a, P> {
    dialect: &'a P,
    directive: Directive,
    class: Class,
    certainty: Certainty,
}

impl<'a, P: Dialect> Candidate<'a, P> {
    fn new(head: &Parts, dialect: &'a P, ticket: &mut Ticket) -> Self {
        let mut directive = head
            .extensions
            .get::<Directive>()
            .cloned()
            .unwrap_or_default();
        storable::add_tags(&mut ticket.tags, &head.headers);
        ticket.collect(&mut directive);
        let (class, certainty) = dialect.class_at_head(head, &directive);
        Self {
            dialect,
            directive,
            class,
            certainty,
        }
    }

    fn check_head(&self, head: &Parts, ticket: &Ticket) -> Result<(), Reason> {
        storable::check_shareable(&head.headers, self.dialect.access().is_per_user())?;
        storable::vary(&head.headers)?;
        ticket.tags.check()?;
        if self.certainty == Certainty::Final {
            self.terms(head, ticket)?;
        }
        Ok(())
    }

    fn terms(&self, head: &Parts, ticket: &Ticket) -> Result<(Kind, Lifetime), Reason> {
        ticket.terms(
            self.class,
            storable::declared(&head.headers, &self.directive),
        )
    }

    fn draft(
        &mut self,
        head: &Parts,
        body: &Tee<'_>,
        ticket: &mut Ticket,
    ) -> Result<Draft, Reason> {
        let trailers = body.trailers.as_ref();
        // Before the classifier, what the body's stream applied; and after it, the classifier's tags.
        ticket.collect(&mut self.directive);
        self.class = self
            .dialect
            .class_at_end(head, &body.data, trailers, &mut self.directive)?;
        if let Some(trailers) = trailers {
            storable::check_shareable(trailers, self.dialect.access().is_per_user())?;
            storable::add_tags(&mut ticket.tags, trailers);
        }
        ticket.collect(&mut self.directive);
        let terms = self.terms(head, ticket)?;
        // Decoded from its encoding, so that every tier serves the very same response.
        let payload = Stored::encode(
            head.status,
            &head.headers,
            &body.data,
            trailers,
            P::SHOWS_AGE,
        );
        let stored = Stored::decode(payload.clone()).ok_or(Reason::Unencodable)?;
        Ok(Draft::new(
            stored,
            payload,
            terms,
            storable::vary(&head.headers)?,
        ))
    }
}
