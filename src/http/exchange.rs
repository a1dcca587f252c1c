//! One request to the origin, and what becomes of its response: the fill of HTTP and of gRPC.

use std::sync::Arc;

use http::{HeaderMap, Request, Response, header::CONTENT_LENGTH, response::Parts};
use http_body::Body;
use tower_service::Service;

use super::{
    access::Access,
    body::{BoxError, ResponseBody},
    cache_status, conditional, fields, storable,
    stored::Stored,
    tee::{Stop, Tee},
};
use crate::{
    directive::{Class, Directive},
    engine::{Bound, Draft, Fill, Filled, Kind, Life, Origin, Payload, Reply, Tags},
    observe::Reason,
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
    pub tags: Tags,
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

    async fn call(mut self, fill: Fill, reply: Reply<Self::Output>) {
        let dialect = &self.bound.binding.protocol;
        let conditions = fill
            .is_awaited()
            .then(|| dialect.detach(self.request.headers_mut()))
            .flatten();
        let response = match self.bound.call(self.request).await {
            Ok(response) => response.map(ResponseBody::stream),
            Err(error) => {
                fill.finish(Filled::Failed).await;
                return reply.send(Err(error), true);
            }
        };
        let miss = fill.miss();
        let answer = move |mut response: Response<ResponseBody>, unstored, failed| {
            cache_status::append(
                response.headers_mut(),
                cache_status::forwarded(miss, unstored),
            );
            conditions
                .iter()
                .for_each(|conditions| conditional::apply(conditions, &mut response));
            reply.send(Ok(response), failed);
        };
        if fill.is_kept() {
            keep(response, dialect, self.tags, fill, answer).await;
        } else {
            answer(response, None, false);
        }
    }
}

/// Finishes the fill with the response, and gives `answer` the caller's own copy, the reason why it
/// is not stored, and whether it is a failure.
async fn keep<P: Dialect>(
    response: Response<ResponseBody>,
    dialect: &P,
    tags: Tags,
    fill: Fill,
    answer: impl FnOnce(Response<ResponseBody>, Option<Reason>, bool),
) {
    let (head, body) = response.into_parts();
    let mut candidate = Candidate::new(&head, dialect, tags);
    if let Err(reason) = candidate.check_head(&head, &fill) {
        let failed = candidate.class == Class::Failed;
        fill.finish(candidate.refuse(reason)).await;
        return answer(Response::from_parts(head, body), Some(reason), failed);
    }

    let content_length = head
        .headers
        .get(CONTENT_LENGTH)
        .and_then(|length| fields::number(length.as_bytes()));
    let (mut tee, own_body) = Tee::new(body, content_length, &fill);
    let unstored = (candidate.class == Class::Failed).then_some(Reason::Status);
    let mut unanswered = Some((answer, Response::from_parts(head.clone(), own_body)));
    // A caller who would get a stale value in place of a failure has to wait for the end.
    let streams = !fill.has_fallback();
    let read = tee.read(&fill, || {
        if let Some((answer, response)) = unanswered.take_if(|_| streams) {
            answer(response, unstored, false);
        }
    });
    let draft = match read.await {
        Ok(()) => candidate.draft(&head, &tee, &fill),
        Err(Stop::Unstorable(reason)) => Err(reason),
        Err(Stop::Torn) => {
            candidate.class = Class::Failed;
            Err(Reason::Torn)
        }
    };
    let failed = candidate.class == Class::Failed;
    let unstored = draft
        .as_ref()
        .err()
        .copied()
        .or(failed.then_some(Reason::Status));
    fill.finish(draft.map_or_else(|reason| candidate.refuse(reason), Filled::Shareable))
        .await;
    tee.release();
    if let Some((answer, response)) = unanswered {
        answer(response, unstored, failed);
    }
}

/// What is known so far about a response that might be stored.
struct Candidate<'a, P> {
    dialect: &'a P,
    directive: Directive,
    class: Class,
    certainty: Certainty,
    tags: Tags,
}

impl<'a, P: Dialect> Candidate<'a, P> {
    fn new(head: &Parts, dialect: &'a P, mut tags: Tags) -> Self {
        let mut directive = head
            .extensions
            .get::<Directive>()
            .cloned()
            .unwrap_or_default();
        storable::add_tags(&mut tags, &head.headers);
        tags.extend(directive.tags.drain(..));
        let (class, certainty) = dialect.class_at_head(head, &directive);
        Self {
            dialect,
            directive,
            class,
            certainty,
            tags,
        }
    }

    fn check_head(&self, head: &Parts, fill: &Fill) -> Result<(), Reason> {
        storable::check_shareable(&head.headers, self.dialect.access().is_per_user())?;
        storable::vary(&head.headers)?;
        self.tags.check()?;
        if self.certainty == Certainty::Final {
            self.terms(head, fill)?;
        }
        Ok(())
    }

    fn terms(&self, head: &Parts, fill: &Fill) -> Result<(Kind, Life), Reason> {
        fill.terms(
            self.class,
            storable::declared(&head.headers, &self.directive),
        )
    }

    fn draft(&mut self, head: &Parts, body: &Tee, fill: &Fill) -> Result<Draft, Reason> {
        let trailers = body.trailers.as_ref();
        self.class = self
            .dialect
            .class_at_end(head, &body.data, trailers, &mut self.directive)?;
        self.tags.extend(&self.directive.tags);
        if let Some(trailers) = trailers {
            storable::check_shareable(trailers, self.dialect.access().is_per_user())?;
            storable::add_tags(&mut self.tags, trailers);
        }
        self.tags.check()?;
        let (kind, life) = self.terms(head, fill)?;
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
            kind,
            life,
            self.tags.clone(),
            storable::vary(&head.headers)?,
        ))
    }

    fn refuse(self, reason: Reason) -> Filled {
        Filled::unshared(self.class, reason, self.tags)
    }
}
