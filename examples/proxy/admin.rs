//! `POST /invalidate?path=…&tag=…`, with any number of each.

use std::convert::Infallible;

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tower_cache_aside::{Cache, Invalidation};

pub async fn handle(
    cache: Cache,
    request: Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::POST, "/invalidate") => match parse(request.uri().query().unwrap_or_default()) {
            Some(what) => match cache.invalidate(what).await {
                Ok(()) => (StatusCode::NO_CONTENT, String::new()),
                Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
            },
            None => (
                StatusCode::BAD_REQUEST,
                "give path=… or tag=…, and nothing else\n".to_owned(),
            ),
        },
        (_, "/invalidate") => (StatusCode::METHOD_NOT_ALLOWED, "use POST\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "use POST /invalidate\n".to_owned()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    Ok(response)
}

fn parse(query: &str) -> Option<Invalidation> {
    let mut pairs = form_urlencoded::parse(query.as_bytes()).peekable();
    pairs.peek()?;
    pairs.try_fold(Invalidation::new(), |what, (name, value)| match &*name {
        _ if value.trim().is_empty() => None,
        "path" => Some(what.path(value)),
        "tag" => Some(what.tag(value)),
        _ => None,
    })
}
