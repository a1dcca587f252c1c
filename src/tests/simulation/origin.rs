//! The service behind every cache. Whatever it gives, a panic included, names the fill it came from.

use std::{io, panic, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Empty;
use tokio::time::sleep;

use super::{
    fleet::{Process, World},
    history::{Answer, Fill, FillEnd, Pace, Query},
    plan::{Route, ms, pick},
};

const MARK: &str = "fill#";
static PADDING: [u8; 2048] = [b' '; 2048];

/// The extension that tells which read a request belongs to.
#[derive(Clone, Copy)]
pub(super) struct Asker(pub usize, pub Query);

/// The origin's error, and the payload of its panic.
pub(super) struct Failed(pub usize);

/// What a body ends in, after any spaces.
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
pub(super) struct Running {
    world: Arc<World>,
    pub fill: usize,
    pub outcome: FillEnd,
}

impl Running {
    pub fn begin(process: &Process, read: usize, query: Query) -> Self {
        let world = process.link.world.clone();
        let tag = world.rng().u8(..2);
        let fill = world.record(|history, now| {
            history.fills.push(Fill {
                process: process.link.process,
                read,
                query,
                tag,
                outcome: FillEnd::Dropped,
                pace: Pace::Prompt,
                parts: Vec::new(),
                began: now,
                ended: now,
                written: None,
                leased: None,
            });
            history.fills.len() - 1
        });
        let outcome = FillEnd::Dropped;
        Self {
            world,
            fill,
            outcome,
        }
    }

    /// Some fills outlast the lease, and with failures on, a few hang.
    pub async fn work(&self, process: &Process) {
        let world = &self.world;
        let slowest = if world.chance(world.plan.failed_fills / 4.0) {
            pick(&mut world.rng(), &[2000, 5000])
        } else {
            pick(&mut world.rng(), &[0, 20, 100, 100, 600])
        };
        world.idle(slowest).await;
        process.link.awake().await;
    }

    pub fn tag(&self) -> String {
        let tag = self.world.record(|history, _| history.fills[self.fill].tag);
        format!("tag-{tag}")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.world.record(|history, now| {
            let fill = &mut history.fills[self.fill];
            (fill.outcome, fill.ended) = (self.outcome, now);
        });
    }
}

/// Boxed, since a page's fill comes back here for its parts.
pub(super) fn serve(
    process: Arc<Process>,
    request: Request<Empty<Bytes>>,
) -> BoxFuture<'static, Result<Response<Body>, Failed>> {
    async move {
        match request.extensions().get() {
            Some(&Asker(read, query)) => fill(process, read, query).await,
            None if request.method() == Method::PUT => Ok(Response::default()),
            None => Ok(Response::new(frames(24, None, async { Ok(Bytes::new()) }))),
        }
    }
    .boxed()
}

async fn fill(process: Arc<Process>, read: usize, query: Query) -> Result<Response<Body>, Failed> {
    let mut running = Running::begin(&process, read, query);
    let (world, fill) = (running.world.clone(), running.fill);
    let outcome = draw_outcome(&world);
    if query.resource.route == Route::Page {
        read_parts(&process, fill).await;
    } else {
        running.work(&process).await;
    }

    let mut response = Response::builder()
        .header("fill", fill)
        .header("cache-tag", running.tag());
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
    let padding = if world.plan.has_downloads() && !query.head {
        9
    } else {
        0
    };
    if outcome == FillEnd::Value && !query.head && world.chance(world.plan.slow_bodies) {
        let pace = pick(
            &mut world.rng(),
            &[Pace::SlowWithLength, Pace::SlowWithoutLength],
        );
        world.record(|history, _| history.fills[fill].pace = pace);
        if pace == Pace::SlowWithLength {
            response = response.header("content-length", padding * PADDING.len() + text.len());
        }
        let pause = world.plan.settings.body_timeout + ms(world.rng().u64(50..300));
        let end = async move {
            let mut running = running;
            running.outcome = outcome;
            Ok(text)
        };
        return Ok(response.body(frames(padding, Some(pause), end)).unwrap());
    }

    running.outcome = outcome;
    response = match outcome {
        FillEnd::Value | FillEnd::Dropped => response,
        FillEnd::Absent => response.status(StatusCode::NOT_FOUND),
        FillEnd::Private => response.header("set-cookie", "session=1"),
        FillEnd::Redirect => response.status(StatusCode::SEE_OTHER),
        FillEnd::ServerError => response.status(StatusCode::BAD_GATEWAY),
        FillEnd::PrivateError => response.status(503).header("cache-control", "no-store"),
        FillEnd::TooManyRequests => response.status(StatusCode::TOO_MANY_REQUESTS),
        FillEnd::Error => return Err(Failed(fill)),
        // Unlike `panic!`, this prints nothing.
        FillEnd::Panic => panic::resume_unwind(Box::new(Failed(fill))),
        FillEnd::Torn => {
            let torn = frames(1, None, async { Err(io::Error::other("torn")) });
            return Ok(response.body(torn).unwrap());
        }
    };
    let body = match padding {
        0 => Body::from(text),
        _ => frames(padding, None, async { Ok(text) }),
    };
    Ok(response.body(body).unwrap())
}

fn draw_outcome(world: &World) -> FillEnd {
    use FillEnd::*;
    if world.chance(world.plan.failed_fills) {
        let failures = [
            ServerError,
            PrivateError,
            TooManyRequests,
            Error,
            Panic,
            Torn,
        ];
        pick(&mut world.rng(), &failures)
    } else if world.chance(world.plan.private_fills) {
        Private
    } else if world.chance(world.plan.redirects) {
        Redirect
    } else if world.chance(0.15) {
        Absent
    } else {
        Value
    }
}

/// A page is built from the other resources, which it reads through the cache, all at once.
async fn read_parts(process: &Arc<Process>, page: usize) {
    let world = &process.link.world;
    let resources = world
        .plan
        .resources
        .iter()
        .filter(|it| it.route != Route::Page);
    let reads = resources.map(|&resource| {
        let user = resource.route.has_users().then_some(0);
        process.read(
            Query {
                resource,
                user,
                language: 0,
                head: false,
            },
            None,
        )
    });
    for answer in join_all(reads).await {
        if let Answer::Fill(part) = answer {
            world.record(|history, _| {
                if matches!(
                    history.fills[part].outcome,
                    FillEnd::Value | FillEnd::Absent
                ) {
                    history.fills[page].parts.push(part);
                }
            });
        }
    }
}

/// A body of unknown length: a pause, so many frames of padding, and its end.
fn frames(
    padding: usize,
    pause: Option<Duration>,
    end: impl Future<Output = io::Result<Bytes>> + Send + 'static,
) -> Body {
    let pause = stream::iter(pause).then(sleep).map(|()| Ok(Bytes::new()));
    let padding = stream::repeat_with(|| Ok(Bytes::from_static(&PADDING))).take(padding);
    Body::from_stream(pause.chain(padding).chain(stream::once(end)))
}
