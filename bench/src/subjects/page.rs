//! A page in three languages, and the clients that ask for it.

use std::convert::Infallible;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::task::{Context, Poll};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, CONTENT_LANGUAGE};
use http::header::{CONTENT_TYPE, VARY};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::util::{BoxCloneService, MapRequest};
use tower::{Service, ServiceExt, service_fn};
use tower_http::compression::Compression;

use super::contender::NoBody;
use super::origin::{Origin, Reply};
use super::request::{self, HOT, PLAIN};

pub const LANGUAGES: [&str; 3] = ["en", "de", "fr"];
pub const PAGE_LEN: usize = 100_000;

const MODERN: &str = "gzip, deflate, br, zstd";
const OLDER: &str = "gzip, deflate, br";

/// `Accept-Language` and `Accept-Encoding` in the forms of Chrome, Firefox, Safari, crawlers and
/// command-line tools, and the language that each should get. An empty header is not sent.
pub const CLIENTS: [(&str, &str, &str); 17] = [
    ("en-US,en;q=0.9", MODERN, "en"),
    ("en-GB,en-US;q=0.9,en;q=0.8", MODERN, "en"),
    ("de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7", MODERN, "de"),
    ("de-AT,de;q=0.9,en;q=0.8", MODERN, "de"),
    ("fr-FR,fr;q=0.9,en-US;q=0.8,en;q=0.7", MODERN, "fr"),
    ("es-ES,es;q=0.9", MODERN, "en"),
    ("en-US,en;q=0.5", MODERN, "en"),
    ("de,en-US;q=0.7,en;q=0.3", MODERN, "de"),
    ("fr,fr-FR;q=0.8,en-US;q=0.5,en;q=0.3", MODERN, "fr"),
    ("en-US,en;q=0.9", OLDER, "en"),
    ("en-GB,en;q=0.9", OLDER, "en"),
    ("de-DE,de;q=0.9", OLDER, "de"),
    ("fr-CA,fr;q=0.9", OLDER, "fr"),
    ("", OLDER, "en"),
    ("", "gzip, deflate", "en"),
    ("", "gzip", "en"),
    ("", "", "en"),
];

/// Markup that repeats around words that do not, so that it compresses as a listing does.
static HTML: LazyLock<Bytes> = LazyLock::new(|| {
    let (mut rng, mut html) = (fastrand::Rng::with_seed(1), String::new());
    while html.len() < PAGE_LEN {
        let (id, price) = (rng.u32(..100_000), rng.u32(100..10_000));
        let name: String = (0..12).map(|_| rng.lowercase()).collect();
        html += &format!(r#"<li class="product"><a href="/products/{id}">{name}</a>"#);
        html += &format!(r#"<span class="price">{price}</span></li>"#);
    }
    Bytes::from(html).slice(..PAGE_LEN)
});

/// The origin, with or without tower-http's compression.
#[derive(Clone, Copy)]
pub struct Page {
    compresses: bool,
    counter: Origin,
}

impl Page {
    pub fn new(compresses: bool) -> Self {
        Self {
            compresses,
            counter: Reply::PLAIN.origin(),
        }
    }

    pub fn calls(self) -> u64 {
        self.counter.calls().unwrap_or(0)
    }
}

async fn render(request: Request<()>) -> Result<Response<Full<Bytes>>, Infallible> {
    let wanted = text(request.headers().get(ACCEPT_LANGUAGE));
    let offered = |tag: &str| LANGUAGES.into_iter().find(|it| tag.starts_with(it));
    let language = wanted.split(',').find_map(offered).unwrap_or(LANGUAGES[0]);
    let response = Response::builder()
        .header(CONTENT_TYPE, "text/html; charset=utf-8")
        .header(CONTENT_LANGUAGE, language)
        .header(VARY, "accept-language");
    Ok(response.body(HTML.clone().into()).expect("valid headers"))
}

fn text(value: Option<&HeaderValue>) -> &str {
    value.map_or("", |value| value.to_str().expect("ASCII"))
}

async fn collect(response: Response<impl Body<Error: Debug>>) -> Response<Bytes> {
    let (head, body) = response.into_parts();
    Response::from_parts(head, body.collect().await.expect("a body").to_bytes())
}

impl<B> Service<Request<B>> for Page {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (page, request) = (*self, request.map(drop));
        Box::pin(async move {
            page.counter.count();
            if !page.compresses {
                return render(request).await;
            }
            let response = Compression::new(service_fn(render)).call(request);
            Ok(collect(response.await?).await.map(Full::new))
        })
    }
}

type Rewrite = fn(Request<NoBody>) -> Request<NoBody>;

/// For a cache that does not follow `Vary`: gives each pair of the two headers a path of its own.
pub fn keyed_by_headers<S>(service: S) -> MapRequest<S, Rewrite> {
    MapRequest::new(service, |mut request| {
        let mut hasher = DefaultHasher::new();
        let values = [ACCEPT_LANGUAGE, ACCEPT_ENCODING].map(|name| request.headers().get(name));
        values.hash(&mut hasher);
        let path = format!("/shops/{}", hasher.finish());
        *request.uri_mut() = path.parse().expect("a valid path");
        request
    })
}

/// The page behind whatever is measured.
pub struct Site(BoxCloneService<Request<NoBody>, Response<Bytes>, Infallible>);

impl Site {
    pub fn new<S, R>(service: S) -> Self
    where
        S: Service<Request<NoBody>, Response = Response<R>, Error: Debug, Future: Send>,
        S: Clone + Send + 'static,
        R: Body<Data: Send, Error: Debug> + Send,
    {
        Self(BoxCloneService::new(service_fn(move |request| {
            let response = service.clone().oneshot(request);
            async move {
                let response = response.await.expect("a response");
                Ok(collect(response).await)
            }
        })))
    }

    /// Has each of [`CLIENTS`] ask once, and checks its language and encoding.
    pub async fn visit(&mut self) -> Result<()> {
        for (languages, encodings, language) in CLIENTS {
            let mut request = request::get(HOT, &PLAIN);
            for (name, value) in [(ACCEPT_LANGUAGE, languages), (ACCEPT_ENCODING, encodings)] {
                if !value.is_empty() {
                    (request.headers_mut()).insert(name, HeaderValue::from_static(value));
                }
            }
            let (head, body) = self.0.call(request).await?.into_parts();
            check(&head.headers, &body, language, !encodings.is_empty())?;
        }
        Ok(())
    }
}

fn check(headers: &HeaderMap, body: &[u8], language: &str, takes_gzip: bool) -> Result<()> {
    let is_right = match text(headers.get(CONTENT_ENCODING)) {
        "gzip" => takes_gzip && body.ends_with(&(PAGE_LEN as u32).to_le_bytes()),
        _ => !takes_gzip && body.len() == PAGE_LEN,
    };
    ensure!(
        is_right && text(headers.get(CONTENT_LANGUAGE)) == language,
        "a client of `{language}` got {} bytes with {headers:?}",
        body.len()
    );
    Ok(())
}
