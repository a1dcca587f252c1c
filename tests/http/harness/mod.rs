//! A scripted origin behind the layer, and a client for it.
//!
//! Messages are written on one line: `"PUT /shops/7 | cookie: a=b"`, `"200 | vary: accept"`. The
//! method defaults to GET.

mod answer;
mod origin;

use std::{collections::BTreeMap, time::Duration};

use axum::body::Body;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tokio::{task::JoinHandle, time::Instant};
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxCloneSyncService};

pub use self::{
    answer::Answer,
    origin::{LATENCY, Origin, Reply, Step, reply},
};
pub use tokio::time::sleep;
pub use tower_cache_aside::{Cache, CacheBuilder, CacheLayer, Directive, Policy};

pub const TTL: Duration = secs(60);
pub const MUTEX: Policy = Policy::mutex(TTL).jitter(0.0);
pub const LOGICAL: Policy = Policy::logical_expire(TTL).jitter(0.0);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn request(text: &str) -> Request<Body> {
    let (line, headers) = message(text);
    let (method, uri) = line.split_once(' ').unwrap_or(("GET", line));
    let request = Request::builder().method(method).uri(uri);
    let mut request = request.body(Body::empty()).expect(text);
    *request.headers_mut() = headers;
    request
}

fn message(text: &str) -> (&str, HeaderMap) {
    let (first, rest) = text.split_once(" | ").unwrap_or((text, ""));
    (first, fields(rest))
}

fn fields(text: &str) -> HeaderMap {
    let field = |line: &str| {
        let (name, value) = line.split_once(':').expect(line);
        let name: HeaderName = name.parse().expect(line);
        let value = HeaderValue::from_bytes(value.trim_start().as_bytes());
        (name, value.expect(line))
    };
    text.split_terminator(" | ").map(field).collect()
}

/// Sends requests to any HTTP service.
#[derive(Clone)]
pub struct Client(BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>);

impl Client {
    pub fn new<S, B>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let service = service.map_response(|response: Response<B>| response.map(Body::new));
        Self(BoxCloneSyncService::new(service.map_err(Into::into)))
    }

    /// Returns at the response's head.
    pub async fn open(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        self.0.clone().oneshot(request).await
    }

    pub async fn send(&self, request: Request<Body>) -> Answer {
        let began = Instant::now();
        Answer::read(self.open(request).await.unwrap(), began).await
    }

    pub async fn ask(&self, text: &str) -> Answer {
        self.send(request(text)).await
    }

    /// Sends two at once, the first just ahead.
    pub async fn both(&self, first: &str, second: &str) -> (Answer, Answer) {
        tokio::join!(biased; self.ask(first), self.ask(second))
    }

    /// Sends a request from a task of its own. To abort that is to hang up.
    pub fn begin(&self, text: &str) -> JoinHandle<Result<Answer, BoxError>> {
        let (client, request, began) = (self.clone(), request(text), Instant::now());
        tokio::spawn(async move { Ok(Answer::read(client.open(request).await?, began).await) })
    }

    /// Sends all at once, and says how each ended: as its [`Answer`] shows, `error` or `panic`.
    pub async fn together(&self, texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
        let begin = |text| self.begin(AsRef::<str>::as_ref(&text));
        let mut endings = Vec::new();
        for request in texts.into_iter().map(begin).collect::<Vec<_>>() {
            endings.push(ending(request).await);
        }
        endings
    }

    /// Counts the endings of `size` requests at once: `"1 × 200 #1 fwd=uri-miss, 9 × …"`.
    pub async fn herd(&self, size: usize, text: &str) -> String {
        let mut counts = BTreeMap::new();
        for ending in self.together(vec![text; size]).await {
            *counts.entry(ending).or_insert(0) += 1;
        }
        let counts = counts.iter().map(|(it, count)| format!("{count} × {it}"));
        counts.collect::<Vec<_>>().join(", ")
    }

    /// Fills `/`, and counts the seconds for which it is then served fresh, and stale. It looks
    /// with HEAD, which refreshes nothing.
    pub async fn lifetime(&self) -> (u64, u64) {
        self.ask("/").await;
        sleep(ms(500)).await;
        let (mut fresh, mut stale) = (0, 0);
        while fresh + stale < 1000 {
            match self.ask("HEAD /").await.cache_status() {
                "hit" => fresh += 1,
                "hit; detail=stale" => stale += 1,
                _ => break,
            }
            sleep(secs(1)).await;
        }
        (fresh, stale)
    }
}

pub async fn ending(request: JoinHandle<Result<Answer, BoxError>>) -> String {
    match request.await {
        Ok(Ok(answer)) => answer.to_string(),
        Ok(Err(_)) => "error".into(),
        Err(error) if error.is_panic() => "panic".into(),
        Err(error) => error.to_string(),
    }
}

/// An [`Origin`] behind a layer. It derefs to its client.
pub struct App {
    pub cache: Cache,
    pub origin: Origin,
    client: Client,
}

impl App {
    pub fn new(policy: Policy, script: impl Into<Vec<Reply>>) -> Self {
        Self::build(Cache::builder(), policy, |layer| layer, script)
    }

    /// With options on the layer.
    pub fn with(
        options: impl FnOnce(CacheLayer) -> CacheLayer,
        script: impl Into<Vec<Reply>>,
    ) -> Self {
        Self::build(Cache::builder(), MUTEX, options, script)
    }

    /// With settings on the cache.
    pub fn on(settings: CacheBuilder, policy: Policy, script: impl Into<Vec<Reply>>) -> Self {
        Self::build(settings, policy, |layer| layer, script)
    }

    pub fn build(
        settings: CacheBuilder,
        policy: Policy,
        options: impl FnOnce(CacheLayer) -> CacheLayer,
        script: impl Into<Vec<Reply>>,
    ) -> Self {
        let (cache, origin) = (settings.build().unwrap(), Origin::new(script));
        let layer = options(CacheLayer::new(&cache, policy));
        Self {
            client: Client::new(layer.layer(origin.clone())),
            cache,
            origin,
        }
    }

    /// Whether `second` gets the response that the origin gave to `first`.
    pub async fn shares(&self, first: &str, second: &str) -> bool {
        self.ask(first).await.body == self.ask(second).await.body
    }
}

impl std::ops::Deref for App {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
