//! Clients that remember what they got, and come back with conditions and ranges.

use std::{collections::HashMap, sync::Arc};

use axum::body::Body;
use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream;
use http::{Method, Request, Response, StatusCode, request::Parts};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::{BoxError, ServiceExt};

use super::{
    judge::Visit,
    options::{Options, Scope, Site},
    page::{self, field},
};
use crate::tests::model::{
    draw::{Draw, With},
    world::{Item, MISSING, Script, Version, World},
};

/// Each with the offer that it prefers.
pub const LANGUAGES: [(&str, &str); 5] = [
    ("", "en"),
    ("en-US", "en"),
    ("de-AT, en;q=0.5", "de"),
    ("de-AT,en;q=0.5", "de"),
    ("ja", "en"),
];

pub const TYPES: [(&str, &str); 3] = [
    ("", "text/html"),
    ("text/*, */*;q=0.1", "text/html"),
    ("text/html;q=0.2, Application/JSON", "application/json"),
];

pub struct Client {
    world: Arc<World>,
    options: Arc<Options>,
    site: usize,
    query: &'static str,
    headers: Vec<(&'static str, &'static str)>,
    /// The last whole response to a GET of each item.
    has: Mutex<HashMap<Item, Response<Bytes>>>,
}

impl Client {
    /// Each differs from the first in little, so that they meet at the same entries.
    pub fn draw(rng: &mut Rng, world: &Arc<World>, options: &Arc<Options>) -> Vec<Arc<Self>> {
        let session = if options.credential_header {
            "x-session"
        } else {
            "authorization"
        };
        let first = rng.fork();
        let client = |_| {
            let mut first = first.clone();
            let mut choose = |count: usize, differs_once_in: u32| {
                let usual = first.usize(..count);
                if rng.one_in(differs_once_in) {
                    rng.usize(..count)
                } else {
                    usual
                }
            };
            let logins = [
                ("cookie", ""),
                ("cookie", "_ga=1"),
                ("cookie", "_ga=2; sid=ann"),
                ("authorization", "ann"),
                ("authorization", "bob"),
                (session, "eve"),
            ];
            let login = match (choose(6, 3), options.scope) {
                (1.., Scope::Anonymous) => choose(1 + usize::from(options.session_cookies), 2),
                (1.., Scope::PerUser) => 2 + choose(4, 3),
                _ => choose(logins.len(), 2),
            };
            let mut headers = vec![
                logins[login],
                ("accept", TYPES[choose(TYPES.len(), 4)].0),
                ("host", ["one", "two"][choose(2, 6)]),
                ("x-team", ["", "red", "blue"][choose(3, 2)]),
                ("accept-language", LANGUAGES[choose(LANGUAGES.len(), 3)].0),
                (
                    "accept-encoding",
                    ["", "gzip", "gzip, br", "gzip;q=0"][choose(4, 2)],
                ),
                ("origin", ["", "https://a", "https://b"][choose(3, 4)]),
            ];
            headers.retain(|(_, value)| !value.is_empty());
            Arc::new(Self {
                world: world.clone(),
                options: options.clone(),
                site: choose(1 + usize::from(options.partition), 2),
                query: ["", "?utm_id=1", "?page=2", "?utm_id=2&page=2"][choose(4, 5)],
                headers,
                has: Mutex::default(),
            })
        };
        (0..3).map(client).collect()
    }

    pub async fn visit(&self, rng: &mut Rng, mut item: Item, sites: &[Site]) {
        let (world, site) = (&*self.world, &sites[self.site]);
        let (method, content) = match rng.u8(..16) {
            0..4 if world.changes(rng) => (if rng.bool() { "PUT" } else { "POST" }, "write"),
            4 => ("HEAD", ""),
            5..13 if self.options.queries => (
                rng.pick(&["POST", "POST", "QUERY"]),
                rng.pick(&["tea", "tea", "tea", "rum", "typo", "tea, at some length"]),
            ),
            _ => ("GET", ""),
        };
        if self.options.guard && content != "write" && rng.one_in(6) {
            item.id = MISSING;
        }
        let held = self
            .has
            .lock()
            .get(&item)
            .filter(|_| content.is_empty())
            .cloned();
        let request = self.request(rng, item, method, held.as_ref());
        let body = match rng.maybe(8, &[10, 300]).filter(|_| !content.is_empty()) {
            None => Body::from(content),
            Some(pause) => Body::from_stream(stream::once(async move {
                sleep(pause).await;
                Ok::<_, BoxError>(content)
            })),
        };

        let before = world.before(item);
        world.tell(format_args!(
            "sends {content:?} {request:?} {:?}",
            request.extensions.get::<Script>()
        ));
        let (patience, dawdles) = (rng.maybe(10, &[0, 30, 300]), rng.maybe(10, &[400]));
        let exchange = async {
            let response = site
                .clone()
                .oneshot(Request::from_parts(request.clone(), body));
            let (head, body) = response.await?.into_parts();
            if let Some(pause) = dawdles {
                sleep(pause).await;
            }
            let body = if method == "HEAD" {
                Bytes::new()
            } else {
                body.collect().await?.to_bytes()
            };
            Ok::<_, BoxError>(Response::from_parts(head, body))
        };
        let answer = match patience {
            None => exchange.await,
            Some(patience) => match timeout(patience, exchange).await {
                Ok(answer) => answer,
                Err(_) => return,
            },
        };

        if content == "write" {
            let version = answer
                .as_ref()
                .ok()
                .and_then(|it| it.extensions().get::<Version>());
            if let Some(version) = version.filter(|_| self.options.invalidate_on_write) {
                world.settle(item, *version, false);
            }
            let verdict = version.map(|_| "write").ok_or("a write was lost");
            return world.judge(verdict, format_args!("{answer:?}"));
        }
        let visit = Visit {
            world,
            options: &self.options,
            site: self.site,
            request,
            content,
            held,
            before,
        };
        world.judge(
            visit.judge(&answer),
            format_args!("{:?} got {answer:?}", visit.request),
        );
        if let Ok(answer) = answer
            && method == "GET"
            && answer.status() == StatusCode::OK
        {
            self.has.lock().insert(item, answer);
        }
    }

    fn request(
        &self,
        rng: &mut Rng,
        item: Item,
        method: &str,
        held: Option<&Response<Bytes>>,
    ) -> Parts {
        let request = Request::builder()
            .method(method)
            .uri(page::path(item) + self.query)
            .when(item.tenant > 0 || !rng.one_in(10), |it| {
                it.header("x-tenant", item.tenant)
            })
            .extension(self.world.script(rng))
            .when(rng.one_in(12), |it| it.header("cache-control", "no-cache"));
        let request = self
            .headers
            .iter()
            .fold(request, |it, (name, value)| it.header(*name, *value));
        let known = |name| Some(field(held?.headers(), name)).filter(|it| !it.is_empty());
        let (etag, modified) = (known("etag"), known("last-modified"));
        let strong = etag.or(modified).filter(|it| !it.starts_with("W/"));
        let request = match rng.u8(..10) {
            0 => request.with(etag, |it, etag| it.header("if-none-match", etag)),
            1 => (request.with(etag.filter(|_| rng.bool()), |it, etag| {
                it.header("if-none-match", etag)
            }))
            .with(modified, |it, date| it.header("if-modified-since", date)),
            2 | 4 => request.with(strong, |it, known| {
                it.header("if-range", known).header("range", "bytes=12-")
            }),
            3 if method == Method::GET && rng.bool() => {
                request.header("range", rng.pick(&["bytes=5-", "bytes=999-"]))
            }
            _ => request,
        };
        request.body(()).unwrap().into_parts().0
    }
}
