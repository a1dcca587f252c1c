//! The service behind every cache. Whatever it gives, a panic included, names the fill it came from.

use std::{io, panic};

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, Empty, Full, StreamBody, combinators::BoxBody};

use super::{
    history::{Fill, Outcome, Query},
    link::Link,
    plan::{Route, pick},
};

const MARK: &str = "fill#";

/// The extension that tells which read a request belongs to.
#[derive(Clone, Copy)]
pub(super) struct Asker(pub usize, pub Query);

/// The origin's error, and the payload of its panic.
pub(super) struct Failed(pub usize);

pub(super) fn body(fill: usize) -> String {
    format!("{MARK}{fill:06}")
}

/// The fill whose body is in these bytes.
pub(super) fn fill_in(bytes: &[u8]) -> Option<usize> {
    let mut windows = bytes.windows(MARK.len() + 6).rev();
    let digits = windows.find_map(|text| text.strip_prefix(MARK.as_bytes()))?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Records a fill's end, however it comes.
struct Running {
    link: Link,
    fill: usize,
    outcome: Outcome,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.link.world.record(|history, now| {
            let fill = &mut history.fills[self.fill];
            (fill.outcome, fill.ended) = (self.outcome, now);
        });
    }
}

pub(super) async fn serve(
    link: Link,
    request: Request<Empty<Bytes>>,
) -> Result<Response<BoxBody<Bytes, io::Error>>, Failed> {
    if request.method() == Method::PUT {
        return Ok(Response::default());
    }
    let (world, &Asker(read, query)) = (link.world.clone(), request.extensions().get().unwrap());
    let tag = world.rng().u8(..2);
    let fill = world.record(|history, now| {
        history.fills.push(Fill {
            process: link.process,
            read,
            query,
            tag,
            outcome: Outcome::Dropped,
            began: now,
            ended: now,
            written: None,
            leased: None,
        });
        history.fills.len() - 1
    });
    let mut running = Running {
        link,
        fill,
        outcome: Outcome::Dropped,
    };

    let outcome = if world.chance(world.plan.failed_fills) {
        use Outcome::*;
        let failures = [ServerError, TooManyRequests, Error, Panic, Torn];
        pick(&mut world.rng(), &failures)
    } else if world.chance(world.plan.private_fills) {
        Outcome::Private
    } else if world.chance(0.15) {
        Outcome::Absent
    } else {
        Outcome::Value
    };
    // Some outlast the lease, and with failures on, a few the fill timeout.
    let slowest = if world.chance(world.plan.failed_fills / 4.0) {
        2000
    } else {
        pick(&mut world.rng(), &[0, 20, 100, 100, 600])
    };
    world.idle(slowest).await;
    running.link.awake().await;
    running.outcome = outcome;

    let mut response = Response::builder()
        .header("fill", fill)
        .header("cache-tag", format!("tag-{tag}"));
    response = match query.resource.route {
        Route::Varied => response.header("vary", "accept-language"),
        Route::PerUser => response.header("cache-control", "private"),
        _ => response,
    };
    let text = Bytes::from(if query.head {
        String::new()
    } else {
        body(fill)
    });
    response = match outcome {
        Outcome::Value | Outcome::Dropped => response,
        Outcome::Absent => response.status(StatusCode::NOT_FOUND),
        Outcome::Private => response.header("set-cookie", "session=1"),
        Outcome::ServerError => response.status(StatusCode::BAD_GATEWAY),
        Outcome::TooManyRequests => response.status(StatusCode::TOO_MANY_REQUESTS),
        Outcome::Error => return Err(Failed(fill)),
        // Unlike `panic!`, this prints nothing.
        Outcome::Panic => panic::resume_unwind(Box::new(Failed(fill))),
        Outcome::Torn => {
            let frames = [Ok(Frame::data(text)), Err(io::Error::other("torn"))];
            let body = StreamBody::new(stream::iter(frames));
            return Ok(response.body(BoxBody::new(body)).unwrap());
        }
    };
    let body = Full::new(text).map_err(|never| match never {});
    Ok(response.body(body.boxed()).unwrap())
}
