//! The requests. Their parts are static, so building one adds as little as it can to every figure.

use http::header::{self, HeaderName, HeaderValue};
use http::{HeaderMap, Request, Uri};

pub type Headers = &'static [(HeaderName, HeaderValue)];

pub const ROUTE: &str = "/shops/{id}";
/// The id behind [`HOT_PATH`].
pub const HOT: u64 = u64::MAX;
pub const HOT_PATH: &str = "/shops/hot";

const fn pair(name: HeaderName, value: &'static str) -> (HeaderName, HeaderValue) {
    (name, HeaderValue::from_static(value))
}

pub static PLAIN: [(HeaderName, HeaderValue); 3] = [
    pair(header::HOST, "shop.example"),
    pair(header::ACCEPT, "application/json"),
    pair(header::USER_AGENT, "bench/1.0"),
];

pub static AUTHORIZED: [(HeaderName, HeaderValue); 3] = [
    pair(header::HOST, "shop.example"),
    pair(header::ACCEPT, "application/json"),
    pair(header::AUTHORIZATION, "Bearer token"),
];

pub static GRPC: [(HeaderName, HeaderValue); 3] = [
    pair(header::CONTENT_TYPE, "application/grpc"),
    pair(header::TE, "trailers"),
    pair(header::USER_AGENT, "bench/1.0"),
];

pub static BROWSER: [(HeaderName, HeaderValue); 15] = [
    pair(header::HOST, "shop.example"),
    pair(
        header::ACCEPT,
        "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    ),
    pair(header::ACCEPT_ENCODING, "gzip, deflate, br, zstd"),
    pair(header::ACCEPT_LANGUAGE, "en-US,en;q=0.9"),
    pair(
        header::REFERER,
        "https://shop.example/categories/coffee?page=2",
    ),
    pair(header::UPGRADE_INSECURE_REQUESTS, "1"),
    pair(
        header::USER_AGENT,
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    pair(HeaderName::from_static("priority"), "u=0, i"),
    pair(
        HeaderName::from_static("sec-ch-ua"),
        r#""Chromium";v="140", "Not=A?Brand";v="24""#,
    ),
    pair(HeaderName::from_static("sec-ch-ua-mobile"), "?0"),
    pair(HeaderName::from_static("sec-ch-ua-platform"), r#""Linux""#),
    pair(HeaderName::from_static("sec-fetch-dest"), "document"),
    pair(HeaderName::from_static("sec-fetch-mode"), "navigate"),
    pair(HeaderName::from_static("sec-fetch-site"), "same-origin"),
    pair(HeaderName::from_static("sec-fetch-user"), "?1"),
];

pub fn get<B: Default>(id: u64, headers: Headers) -> Request<B> {
    let uri = match id {
        HOT => Uri::from_static(HOT_PATH),
        _ => Uri::try_from(format!("/shops/{id}")).expect("a valid path"),
    };
    build(uri, headers, B::default())
}

pub fn build<B>(uri: Uri, headers: Headers, body: B) -> Request<B> {
    let mut map = HeaderMap::with_capacity(headers.len());
    for (name, value) in headers {
        map.append(name.clone(), value.clone());
    }
    let mut request = Request::new(body);
    *request.uri_mut() = uri;
    *request.headers_mut() = map;
    request
}

/// The id in a path made by [`get`].
pub fn id(uri: &Uri) -> Option<u64> {
    uri.path().strip_prefix("/shops/")?.parse().ok()
}
