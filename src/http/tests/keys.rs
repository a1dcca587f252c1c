//! Requests that differ never share a key, wherever their parts meet.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Request, Response, request::Parts};
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, ServiceExt, service_fn};

use crate::{Cache, CacheLayer, Policy};

/// Made of the marks that keys use, so that one part could pass for the start of the next.
const TEXTS: [Option<&str>; 6] = [
    None,
    Some(""),
    Some("a"),
    Some("a,"),
    Some("a@a"),
    Some("a//"),
];

#[tokio::test]
async fn requests_that_differ_in_user_host_path_or_header_get_their_own_responses() {
    let user = |parts: &Parts| Some(parts.headers.get("user")?.to_str().ok()?.to_owned());
    let layer = CacheLayer::new(&Cache::memory(), Policy::mutex(Duration::from_secs(600)))
        .per_user(user)
        .key_header(HeaderName::from_static("keyed"));
    let calls = Arc::new(parking_lot::Mutex::new(HashMap::<String, usize>::new()));
    let counted = calls.clone();
    let service = layer.layer(service_fn(move |request: Request<Empty<Bytes>>| {
        let text = format!("{request:?}");
        *counted.lock().entry(text.clone()).or_default() += 1;
        let response = Response::builder().header("vary", "varied");
        std::future::ready(response.body(Full::<Bytes>::from(text)))
    }));

    let names = ["host", "keyed", "varied"];
    let mut requests = Vec::new();
    for (user, path) in [("a", "/"), ("a", "//"), ("a", "/?a"), ("ah", "/")] {
        for choice in 0..TEXTS.len().pow(3) {
            let mut request = Request::get(path).header("user", user);
            for (digit, name) in (0..).zip(names) {
                if let Some(text) = TEXTS[choice / TEXTS.len().pow(digit) % TEXTS.len()] {
                    request = request.header(name, text);
                }
            }
            requests.push(request.body(Empty::new()).unwrap());
        }
    }
    for request in requests.iter().chain(&requests) {
        let response = service.clone().oneshot(request.clone()).await.unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        assert_eq!(body, format!("{request:?}"));
    }
    assert!(calls.lock().values().all(|&calls| calls == 1));
}
