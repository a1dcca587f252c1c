//! Tells the layers outside, and a client that may know, why a response is what it is.

use std::sync::Arc;

use http::{Response, request::Parts};

use super::cache_status;
use crate::{observe::Explanation, pipeline::Audience};

/// Says whether a request may see its entry's key and time left.
pub(crate) type Authorizer = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

#[inline]
pub(crate) fn audience(authorizer: Option<&Authorizer>, request: &Parts) -> Audience {
    match authorizer {
        None => Audience::Nobody,
        Some(may_see) if may_see(request) => Audience::Client,
        Some(_) => Audience::Program,
    }
}

pub(crate) fn attach<B>(response: &mut Response<B>, explanation: Explanation, audience: Audience) {
    if audience == Audience::Client {
        cache_status::extend(response.headers_mut(), &explanation);
    }
    if audience != Audience::Nobody {
        response.extensions_mut().insert(explanation);
    }
}

/// The pattern of the route that a router has matched. The path itself may hold a secret.
pub(crate) fn route(request: &Parts) -> Option<&str> {
    #[cfg(feature = "axum")]
    if let Some(matched) = request.extensions.get::<axum::extract::MatchedPath>() {
        return Some(matched.as_str());
    }
    let _ = request;
    None
}
