//! An origin whose answer depends on the id.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::service_fn;
use tower::util::BoxCloneService;

use super::contender::NoBody;
use super::origin::Origin;
use super::request;

pub type Handler = BoxCloneService<Request<NoBody>, Response<Full<Bytes>>, Infallible>;

/// Answers with `respond`, and counts its calls on `origin`.
pub fn handler(origin: Origin, respond: fn(Origin, u64) -> Response<Full<Bytes>>) -> Handler {
    BoxCloneService::new(service_fn(move |request: Request<NoBody>| {
        origin.count();
        ready(Ok(respond(
            origin,
            request::id(request.uri()).expect("a numeric id"),
        )))
    }))
}
