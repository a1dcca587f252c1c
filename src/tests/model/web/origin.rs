//! Serves the pages in ways that are legal but awkward.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode, request::Parts, response::Builder};
use tokio::time::sleep;
use tower::{BoxError, service_fn};

use super::{
    options::{Neighbour, Options, Scope, Site, boxed},
    page::{self, Page, field},
};
use crate::{
    Directive,
    tests::model::{
        draw::{Draw, With, ms},
        world::{Script, Version, World},
    },
};

pub fn serve(world: Arc<World>, options: Arc<Options>, site: usize) -> Site {
    boxed(service_fn(move |request: Request<Body>| {
        let (world, options) = (world.clone(), options.clone());
        async move {
            let (request, body) = request.into_parts();
            let content = to_bytes(body, usize::MAX).await?;
            let script = *request.extensions.get::<Script>().unwrap();
            world.tell(format_args!(
                "origin gets {} {:?}",
                script.id, request.headers
            ));
            match &content[..] {
                b"write" => Ok(write(world, &options, &request, script).await),
                _ if script.fails => fail(&world, &options, &request, script).await,
                content => read(&world, &options, site, &request, content, script).await,
            }
        }
    }))
}

async fn write(
    world: Arc<World>,
    options: &Options,
    request: &Parts,
    script: Script,
) -> Response<Body> {
    let (item, invalidates) = (page::item(request), options.invalidate_on_write);
    sleep(ms(20)).await;
    let version = world.commit(item, false);
    sleep(ms(20)).await;
    if invalidates {
        // Whether or not its client is still there.
        tokio::spawn(async move {
            sleep(ms(1)).await;
            world.settle(item, version, false);
        });
    }
    let response = Response::builder().status(if script.fails { 500 } else { 204 });
    response
        .extension::<Version>(version)
        .body(Body::empty())
        .unwrap()
}

/// Whom a failure is for, as far as it may be shared.
pub fn audience(options: &Options, request: &Parts) -> String {
    let user = if options.scope == Scope::Public {
        ""
    } else {
        page::user(request)
    };
    format!("{:?} {user}", page::item(request))
}

async fn fail(
    world: &World,
    options: &Options,
    request: &Parts,
    script: Script,
) -> Result<Response<Body>, BoxError> {
    sleep(script.latency).await;
    let head = Response::builder().header("x-failed", script.id);
    let head = match world.rng([7, script.id as usize]).u8(..6) {
        0 => return Err("down".into()),
        1 => {
            let frames = stream::iter([Ok("a body that breaks off"), Err("torn")]);
            return Ok(head.body(Body::from_stream(frames))?);
        }
        2 => head.status(429),
        3 => head.status(500).header("set-cookie", "visit=1"),
        _ => (head.status(500))
            .header("x-failed-at", world.now().as_millis() as u64)
            .header("x-failed-for", audience(options, request)),
    };
    Ok(head.body(Body::empty())?)
}

async fn read(
    world: &World,
    options: &Options,
    site: usize,
    request: &Parts,
    content: &[u8],
    script: Script,
) -> Result<Response<Body>, BoxError> {
    let item = page::item(request);
    let pause = world.rng([8, script.id as usize]).maybe(4, &[0, 30, 300]);
    let takes = script.latency + pause.unwrap_or_default();
    let version = world.read(item, takes);
    let page = Page::of(world, options, site, request, content, version);
    sleep(script.latency).await;

    let mut habits = world.rng([9, item.id]);
    let (heeds_conditions, heeds_ranges) = (!habits.one_in(6), habits.bool());
    let is_known =
        heeds_conditions && request.method != Method::POST && page.is_known_to(&request.headers);
    // A 304 may leave out anything.
    let mut says = || !is_known || habits.bool();
    let (vary, etag, date, control, tags) = (says(), says(), says(), says(), says());
    let date = date || page::rolls_back(world, item);
    let mut head = Response::builder()
        .with(page.etag.as_ref().filter(|_| etag), |it, etag| {
            it.header("etag", etag)
        })
        .with(page.modified.filter(|_| date), |it, date| {
            it.header("last-modified", httpdate::fmt_http_date(date))
        });
    for name in page.vary.iter().take(if vary {
        usize::MAX
    } else {
        page.vary.len().saturating_sub(1)
    }) {
        head = head.header("vary", *name);
    }
    let mut directive = Directive::new();
    // `Age` and `Date` are about the message, and not about the page.
    for field in
        (page.control.fields.iter()).filter(|(name, _)| control || ["age", "date"].contains(name))
    {
        match *field {
            ("x-directive", "skip") => directive = directive.skip(),
            ("x-directive", _) => directive = directive.ttl(ms(300)),
            (name, value) => head = head.header(name, value),
        }
    }
    match world.rng([10, item.id]).u8(..3) {
        _ if !tags => {}
        _ if options.classify => head = head.header("x-tag", page::tag(item)),
        0 => head = head.header("cache-tag", page::tag(item)),
        _ => directive = directive.tag(page::tag(item)),
    }
    match script.id % 2 {
        0 => directive.apply(),
        _ => head = head.extension(directive),
    }
    if is_known {
        world.confirm(item, Duration::ZERO, |other| other.major == version.major);
        return Ok(head.status(304).body(Body::empty())?);
    }

    let head = head.status(page.status).header("x-page", &page.text);
    // Compression would leave the validators as they are, and tear a download with no cache's help.
    let heeds_ranges = heeds_ranges && !options.has(Neighbour::Compression);
    Ok(
        match start_of_range(request, &page).filter(|_| heeds_ranges) {
            _ if request.method == Method::HEAD => head.body(Body::empty())?,
            Some(from) => partial(head, &page.text, from),
            None => whole(head, page.text.into(), pause, script.id.is_multiple_of(3)),
        },
    )
}

fn start_of_range(request: &Parts, page: &Page) -> Option<usize> {
    let from = field(&request.headers, "range")
        .strip_prefix("bytes=")?
        .strip_suffix('-')?;
    let known = field(&request.headers, "if-range");
    let is_current = known.is_empty() || page.etag.as_deref() == Some(known);
    let from = from.parse().ok().filter(|&from| from < page.text.len());
    from.filter(|_| is_current && page.status == StatusCode::OK)
}

fn partial(head: Builder, text: &str, from: usize) -> Response<Body> {
    let range = format!("bytes {from}-{}/{}", text.len() - 1, text.len());
    let head = head.status(206).header("content-range", range);
    head.body(text[from..].to_owned().into()).unwrap()
}

fn whole(
    head: Builder,
    text: Bytes,
    pause: Option<Duration>,
    states_length: bool,
) -> Response<Body> {
    let head = head.when(states_length, |it| it.header("content-length", text.len()));
    let Some(pause) = pause else {
        return head.body(text.into()).unwrap();
    };
    let frames = stream::iter([(ms(0), text.slice(..20)), (pause, text.slice(20..))]);
    let frames = frames.then(async |(pause, data)| {
        sleep(pause).await;
        Ok::<_, BoxError>(data)
    });
    head.body(Body::from_stream(frames)).unwrap()
}
