//! The processes of a run, and what they share.

use std::{fmt::Debug, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;
use http::{Method, Request, Response, header::AUTHORIZATION, request::Parts};
use http_body_util::{BodyExt, Empty};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use super::{
    history::{
        Answer, Cause, EventTime, FillEnd, History, Invalidation, Query, Read, Rejection, Target,
        Trouble,
    },
    link::Link,
    origin::{self, Asker, Failed},
    plan::{Plan, Resource, Route, ms},
    promises::Violation,
};
use crate::{
    Cache, CacheLayer, Guard, Overloaded, ResponseBody, engine::Engine, observe::Meter,
    store::Store,
};

/// What a store can lose, as to eviction or a flush.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Entries,
    Leases,
    Log,
    Bitmaps,
}

pub(super) trait Backend {
    fn connect(&self) -> Arc<dyn Store>;

    async fn lose(&self, part: Part);

    /// The leases and the registered processes.
    async fn leftovers(&self) -> usize;
}

pub(super) struct World {
    pub plan: Plan,
    began: Instant,
    rng: Mutex<Rng>,
    history: Mutex<History>,
}

impl World {
    pub fn new(plan: Plan) -> Arc<Self> {
        Arc::new(Self {
            began: Instant::now(),
            rng: Mutex::new(Rng::with_seed(plan.seed).fork()),
            history: Mutex::default(),
            plan,
        })
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn rng(&self) -> MutexGuard<'_, Rng> {
        self.rng.lock()
    }

    pub fn chance(&self, chance: f64) -> bool {
        chance > 0.0 && self.rng().f64() < chance
    }

    /// Lets up to `most` ms pass.
    pub async fn idle(&self, most: u64) {
        let span = self.rng().u64(..=most);
        if span > 0 {
            sleep(ms(span)).await;
        }
    }

    pub fn record<T>(&self, change: impl FnOnce(&mut History, EventTime) -> T) -> T {
        let mut history = self.history.lock();
        history.ticks += 1;
        let (tick, at) = (history.ticks, self.now());
        change(&mut history, EventTime { tick, at })
    }

    pub fn event_time(&self) -> EventTime {
        self.record(|_, now| now)
    }

    pub fn trouble(&self, cause: Cause, from: Duration, lasting: Duration) {
        let until = from + lasting;
        self.record(|history, _| history.troubles.push(Trouble { cause, from, until }));
    }

    pub fn violate(&self, promise: &'static str, evidence: impl Debug) {
        let violation = Violation::new(promise, evidence);
        self.record(|history, _| history.violations.push(violation));
    }
}

pub(super) struct Process {
    pub link: Link,
    pub cache: Cache,
    pub guard: Guard,
    layers: [CacheLayer; Route::ALL.len()],
}

fn id(parts: &Parts) -> Option<usize> {
    parts.uri.path().rsplit('/').next()?.parse().ok()
}

fn user(parts: &Parts) -> Option<String> {
    Some(parts.headers.get(AUTHORIZATION)?.to_str().ok()?.to_owned())
}

impl Process {
    pub fn start(link: Link, local_tier: bool) -> Arc<Self> {
        let plan = &link.world.plan;
        let mut settings = plan.settings.clone();
        if !local_tier {
            settings.local_capacity = 0;
        }
        let (meter, seed) = (Meter::new(&settings.namespace), link.world.rng().u64(..));
        let engine = Engine::new(settings, Arc::new(link.clone()), meter, seed);
        let cache = Cache::of(engine);
        let guard = cache.guard("rows", 100, 0.01).unwrap();
        let layers = Route::ALL.map(|route| {
            let policy = match plan.terms(route).policy {
                policy if plan.takes_unverified => policy.stale_if_unverified(),
                policy => policy,
            };
            let layer = CacheLayer::new(&cache, policy);
            let key = move |id| Resource { route, id }.key();
            match route {
                Route::Plain | Route::Varied | Route::Page => layer,
                Route::PerUser => layer.per_user(user),
                Route::Tenanted => layer.public().tenant(user),
                Route::Keyed => layer.key(move |parts| id(parts).map(key)),
                Route::Guarded => layer.guard(&guard, id),
            }
        });
        Arc::new(Self {
            link,
            cache,
            guard,
            layers,
        })
    }

    pub async fn send(
        self: &Arc<Self>,
        resource: Resource,
        request: http::request::Builder,
    ) -> Result<Response<ResponseBody>, Failed> {
        let process = self.clone();
        let origin = service_fn(move |request| origin::serve(process.clone(), request));
        let request: Request<Empty<Bytes>> =
            request.uri(resource.path()).body(Empty::new()).unwrap();
        let service = self.layers[resource.route as usize].layer(origin);
        service.oneshot(request).boxed().await
    }

    pub async fn invalidate(&self, target: Target) {
        self.invalidate_as(target, None, false).await;
    }

    pub async fn invalidate_as(&self, target: Target, tenant: Option<u8>, is_soft: bool) {
        let view = tenant.map(|it| self.cache.tenant(it.to_string()));
        let (world, cache) = (&self.link.world, view.as_ref().unwrap_or(&self.cache));
        let called = world.event_time();
        let what = match is_soft {
            true => crate::Invalidation::new().soft(),
            false => crate::Invalidation::new(),
        };
        let result = match target {
            Target::Path(resource) => cache.invalidate(what.path(resource.path())).await,
            Target::Key(resource) => cache.invalidate(what.key(resource.key())).await,
            Target::Tag(tag) => cache.invalidate(what.tag(format!("tag-{tag}"))).await,
            Target::Prefix(route) => cache.invalidate(what.prefix(format!("{route:?}"))).await,
            Target::All => cache.invalidate(what.all()).await,
        };
        world.record(|history, returned| {
            history.invalidations.push(Invalidation {
                process: self.link.process,
                target,
                tenant,
                is_soft,
                called,
                returned,
                settled: result.is_ok().then_some(returned),
            });
        });
    }

    /// Makes a request and records it. The caller hangs up after `patience`.
    pub async fn read(self: &Arc<Self>, query: Query, patience: Option<Duration>) -> Answer {
        let world = &self.link.world;
        let (number, began) = world.record(|history, began| {
            history.reads.push(Read {
                process: self.link.process,
                query,
                began,
                ended: None,
                answer: None,
                status: String::new(),
            });
            (history.reads.len() - 1, began)
        });
        let answer = AssertUnwindSafe(self.answer(number, query)).catch_unwind();
        let answer = match patience {
            Some(patience) => timeout(patience, answer).await.ok(),
            None => Some(answer.await),
        };
        let (answer, status) = match answer {
            None => (Answer::HungUp, String::new()),
            Some(Ok(answer)) => answer,
            Some(Err(panic)) => match panic.downcast::<Failed>() {
                Ok(failed) => (Answer::Fill(failed.0), String::new()),
                Err(_) => {
                    world.violate("no panic", number);
                    return Answer::HungUp;
                }
            },
        };
        world.record(|history, now| {
            let read = &mut history.reads[number];
            (read.ended, read.answer, read.status) = (Some(now), Some(answer), status);
            if answer == Answer::Rejected {
                let (id, asked) = (query.resource.id, began);
                history.rejections.push(Rejection { id, asked });
            }
        });
        answer
    }

    async fn answer(self: &Arc<Self>, number: usize, query: Query) -> (Answer, String) {
        let method = if query.head {
            Method::HEAD
        } else {
            Method::GET
        };
        let mut request = Request::builder()
            .method(method)
            .header("accept-language", u16::from(query.language))
            .extension(Asker(number, query));
        if let Some(user) = query.user {
            request = request.header(AUTHORIZATION, u16::from(user));
        }
        let (head, body) = match self.send(query.resource, request).await {
            Ok(response) => response.into_parts(),
            Err(Failed(fill)) => return (Answer::Fill(fill), String::new()),
        };
        let text = |name| Some(head.headers.get(name)?.to_str().unwrap());
        let status = text("cache-status").unwrap().to_owned();
        let Some(fill) = text("fill").map(|fill| fill.parse::<usize>().unwrap()) else {
            return match head.extensions.get::<Overloaded>() {
                Some(_) => (Answer::Shed, status),
                None => (Answer::Rejected, status),
            };
        };

        let world = &self.link.world;
        let body = body.collect().await.ok().map(|body| body.to_bytes());
        let body =
            body.map(|body| body.slice(body.len().saturating_sub(origin::body(fill).len())..));
        let whole = match world.record(|history, _| history.fills[fill].outcome) {
            FillEnd::Torn => None,
            _ if query.head => Some(Bytes::new()),
            _ => Some(origin::body(fill).into()),
        };
        if body != whole {
            world.violate("a response is whole", (number, fill, body));
        }
        (Answer::Fill(fill), status)
    }
}
