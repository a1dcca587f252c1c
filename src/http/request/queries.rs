//! Reads that travel in the body of a POST or QUERY.

use std::{fmt, sync::Arc};

use http::{Method, Request, request::Parts};
use http_body::Body;

use super::body::{BodyReader, RequestBody};
use crate::{
    future::ResponseFuture,
    http::{Answer, Http, HttpProtocol, InnerService, serve},
    observe::Reason,
    pipeline::Inner,
};

type IsRead = Arc<dyn Fn(&Parts, &[u8]) -> Option<bool> + Send + Sync>;

/// The protocol of [`CacheLayer::queries`](crate::CacheLayer::queries): HTTP, with reads by POST
/// and QUERY.
#[derive(Clone)]
pub struct Queries {
    pub(crate) http: Http,
    pub(crate) is_read: IsRead,
    pub(crate) max_request: usize,
}

impl HttpProtocol for Queries {
    fn http(&self) -> &Http {
        &self.http
    }

    fn http_mut(&mut self) -> &mut Http {
        &mut self.http
    }
}

impl fmt::Debug for Queries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queries").finish_non_exhaustive()
    }
}

pub(crate) fn call<S: InnerService<RequestBody>>(
    inner: &Arc<Inner<S, Queries>>,
    request: Request<RequestBody>,
) -> Answer<S::Error> {
    if request.method() != Method::POST && request.method() != "QUERY" {
        return serve::call(inner, request);
    }
    let (inner, (mut parts, body)) = (inner.clone(), request.into_parts());
    (inner.config.protocol.http.negotiation).choose(&mut parts.headers);
    ResponseFuture::running(async move {
        let (queries, settings) = (&inner.config.protocol, &inner.config.engine.settings);
        let fits = |len: u64| match len <= queries.max_request as u64 {
            true => Ok(()),
            false => Err(Reason::RequestTooBig),
        };
        if let Err(reason) = fits(body.size_hint().lower()) {
            return serve::pass(&inner, parts, body, reason).await;
        }
        let reader = BodyReader::new(body, |read: &[u8]| fits(read.len() as u64));
        let answer = match reader.within(settings.body_timeout).await {
            Ok(content) => {
                let body = RequestBody::whole(content.clone());
                match (queries.is_read)(&parts, &content) {
                    Some(true) => serve::read(&inner, parts, body, Some(&content)),
                    Some(false) => serve::forward(&inner, parts, body),
                    None => serve::pass(&inner, parts, body, Reason::Method),
                }
            }
            Err((reason @ Reason::RequestTooBig, body)) => serve::pass(&inner, parts, body, reason),
            // Slow or torn, so nobody can say that it is no write.
            Err((_, body)) => serve::forward(&inner, parts, body),
        };
        answer.await
    })
}
