//! Holds one answer to what the origin would have given its request.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::GzDecoder;
use http::{Method, Response, StatusCode, request::Parts};
use tower::{BoxError, timeout::error::Elapsed};

use super::{
    client::{LANGUAGES, TYPES},
    options::{Neighbour, Options},
    origin,
    page::{self, Page, field},
};
use crate::{
    Overloaded,
    tests::model::{
        draw::ms,
        world::{Before, MISSING, Script, World},
    },
};

type Verdict = Result<&'static str, &'static str>;

pub struct Visit<'a> {
    pub world: &'a World,
    pub options: &'a Options,
    pub site: usize,
    pub request: Parts,
    pub content: &'a str,
    /// The response that its conditions are about.
    pub held: Option<Response<Bytes>>,
    pub before: Before,
}

impl Visit<'_> {
    pub fn judge(&self, answer: &Result<Response<Bytes>, BoxError>) -> Verdict {
        let script = self.request.extensions.get::<Script>().unwrap();
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) if script.fails || error.is::<Elapsed>() => return Ok("failure"),
            Err(_) => return Err("another's error"),
        };
        let header = |name| field(answer.headers(), name);
        if answer.extensions().get::<Overloaded>().is_some() {
            let may_shed = self.world.may_shed() || self.options.has(Neighbour::Timeout);
            return may_shed.then_some("shed").ok_or("shed for nothing");
        }
        if header("cache-status").contains("guard") {
            let is_missing = page::item(&self.request).id == MISSING;
            return is_missing
                .then_some("guarded")
                .ok_or("rejected, but it exists");
        }
        match header("x-failed") {
            "" => self.judge_page(answer),
            id if id.parse() == Ok(script.id) => Ok("failure"),
            _ => {
                let is_recent = header("x-failed-at")
                    .parse()
                    .is_ok_and(|at| ms(at) >= self.before.at);
                let is_own =
                    header("x-failed-for") == origin::audience(self.options, &self.request);
                (is_recent && is_own)
                    .then_some("shared failure")
                    .ok_or("another's failure")
            }
        }
    }

    fn judge_page(&self, answer: &Response<Bytes>) -> Verdict {
        let (asked, header) = (
            |name| field(&self.request.headers, name),
            |name| field(answer.headers(), name),
        );
        if !header("content-encoding").is_empty()
            && !["gzip", "gzip, br"].contains(&asked("accept-encoding"))
        {
            return Err("an encoding that it does not take");
        }
        if self.options.has(Neighbour::Cors)
            && header("access-control-allow-origin") != asked("origin")
        {
            return Err("another origin's permission");
        }
        let mut request = self.request.clone();
        for (is_negotiated, name, choices) in [
            (
                self.options.negotiate_language,
                "accept-language",
                &LANGUAGES[..],
            ),
            (self.options.negotiate_type, "accept", &TYPES),
        ] {
            if is_negotiated {
                let (_, choice) = choices.iter().find(|it| it.0 == asked(name)).unwrap();
                request.headers.insert(name, choice.parse().unwrap());
            }
        }

        let how = header("cache-status");
        let wants_latest = self.options.honor_client_no_cache && !asked("cache-control").is_empty();
        let mut verdict = Err("not its page at any valid version");
        for version in self.world.valid(&self.before) {
            let mut page = Page::of(
                self.world,
                self.options,
                self.site,
                &request,
                self.content.as_bytes(),
                version,
            );
            let Some(kind) = self.compare(answer, &page) else {
                continue;
            };
            if !how.contains("detail=stale") {
                page.life.stale = ms(0);
            }
            let is_timely = match wants_latest {
                true => self.before.is_latest(version),
                // The origin has vouched for it to this very request, rightly or not.
                false => {
                    how.contains("fwd-status=304")
                        || self.world.is_timely(&self.before, version, page.life)
                }
            };
            if is_timely {
                return Ok(kind);
            }
            verdict = Err("too old");
        }
        verdict
    }

    /// What kind of answer it is, if it is `page`.
    fn compare(&self, answer: &Response<Bytes>, page: &Page) -> Option<&'static str> {
        let (asked, header) = (
            |name| field(&self.request.headers, name),
            |name| field(answer.headers(), name),
        );
        let is_page = |coded: &Response<Bytes>, bytes: &[u8]| {
            decoded(coded, bytes).as_ref() == Some(&page.text)
        };
        let is_ok = page.status == StatusCode::OK;
        let (kind, is_right) = match (answer.status().as_u16(), &self.held) {
            (304, Some(held)) => {
                let has_it = is_ok && is_page(held, held.body());
                (
                    "not modified",
                    has_it || page.is_known_to(&self.request.headers),
                )
            }
            (416, _) => (
                "range",
                is_ok && asked("range") == "bytes=999-" && header("cache-control").is_empty(),
            ),
            _ if header("x-page") != page.text => return None,
            (206, Some(held)) if !asked("if-range").is_empty() => {
                let joined = [&held.body()[..12], answer.body()].concat();
                ("resumed", is_ok && is_page(held, &joined))
            }
            (206, _) => {
                let is_cut =
                    !header("content-encoding").is_empty() || answer.body() == &page.text[5..];
                ("range", is_ok && asked("range") == "bytes=5-" && is_cut)
            }
            _ => {
                let is_whole =
                    self.request.method == Method::HEAD || is_page(answer, answer.body());
                let length = header("content-length").parse::<usize>().ok();
                let fits = self.request.method == Method::HEAD
                    || length.is_none_or(|it| it == answer.body().len());
                (
                    source(header("cache-status")),
                    answer.status() == page.status && is_whole && fits,
                )
            }
        };
        is_right.then_some(kind)
    }
}

fn source(cache_status: &str) -> &'static str {
    let kinds = [
        ("detail=stale", "stale"),
        ("; hit", "hit"),
        ("collapsed", "collapsed"),
        ("fwd-status=304", "revalidated"),
    ];
    let kind = kinds.iter().find(|(sign, _)| cache_status.contains(sign));
    kind.map_or("forwarded", |(_, kind)| kind)
}

/// `bytes` as text, in the encoding that `response` names.
fn decoded(response: &Response<Bytes>, mut bytes: &[u8]) -> Option<String> {
    let mut text = String::new();
    let read = match field(response.headers(), "content-encoding") {
        "" => bytes.read_to_string(&mut text),
        _ => GzDecoder::new(bytes).read_to_string(&mut text),
    };
    read.ok().map(|_| text)
}
