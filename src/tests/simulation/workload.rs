//! A run: random steps, then calm, a last look at everything, and the end of every process.

use std::{
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use http::{Method, Request, header::AUTHORIZATION};
use http_body_util::BodyExt;
use tokio::{
    runtime::Handle,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    fleet::{Backend, Process, World},
    history::{Cause, History, Invalidation, Query, Rejection, Row, Target, Trouble},
    link::Link,
    plan::{Resource, Route, Step, ms, pick},
};
use crate::engine::Engine;

/// Longer than the slowest request can take: a row of slow fills that fail, with pauses between.
const PATIENCE: Duration = Duration::from_secs(30);

type Fleet = Vec<Arc<Process>>;

struct Run<B> {
    world: Arc<World>,
    backend: B,
    fleet: Fleet,
    /// Of every process that ever ran. A flight or a fill keeps its engine alive.
    engines: Vec<Weak<Engine>>,
    clients: JoinSet<()>,
    rows: usize,
}

pub(super) async fn run(world: Arc<World>, backend: impl Backend) -> History {
    let tasks = Handle::current().metrics().num_alive_tasks();
    let mut run = Run {
        world: world.clone(),
        backend,
        fleet: Vec::new(),
        engines: Vec::new(),
        clients: JoinSet::new(),
        rows: 0,
    };
    for &local_tier in &world.plan.local_tiers {
        let process = run.start(local_tier);
        run.fleet.push(process);
    }
    for _ in 0..world.plan.steps {
        let step = pick(&mut world.rng(), &world.plan.menu);
        run.take(step).await;
        world.idle(world.plan.pace).await;
    }
    run.await_clients().await;
    run.look_again().await;
    run.end(tasks).await;
    world.record(|history, _| mem::take(history))
}

impl<B: Backend> Run<B> {
    fn start(&mut self, local_tier: bool) -> Arc<Process> {
        let number = self.engines.len();
        let link = Link::new(self.world.clone(), number, self.backend.connect());
        let process = Process::start(link, local_tier);
        self.engines.push(Arc::downgrade(&process.cache.engine));
        process
    }

    async fn take(&mut self, step: Step) {
        let (world, fleet) = (self.world.clone(), self.fleet.clone());
        let slot = world.rng().u32(..fleet.len() as u32) as usize;
        let resource = pick(&mut world.rng(), &world.plan.resources);
        let (process, now) = (fleet[slot].clone(), world.now());
        let trouble = |lasting| {
            world.trouble(Cause::Step(step), now, lasting);
            now + lasting
        };
        match step {
            Step::Herd => {
                let size = pick(&mut world.rng(), &[1, 1, 2, 5]);
                for _ in 0..size {
                    self.clients.spawn(read(any(&fleet), resource));
                }
            }
            Step::Download => _ = self.clients.spawn(download(process)),
            Step::Invalidate => _ = self.clients.spawn(invalidate(process, fleet, resource)),
            Step::Put => _ = self.clients.spawn(put(process, resource)),
            Step::CreateRow => {
                self.clients.spawn(create_row(process, fleet, self.rows));
                self.rows += 1;
            }
            Step::Rebuild => _ = self.clients.spawn(rebuild(process, fleet)),
            Step::Pause => {
                let lasting = ms(world.rng().u64(50..1000));
                process.link.pause_until(trouble(lasting));
            }
            Step::Lag => {
                let lasting = ms(world.rng().u64(300..2500));
                let most = pick(&mut world.rng(), &[100, 400, 1000, 4000]);
                trouble(lasting + ms(most));
                process.link.lag_until(now + lasting, most);
                // Another process writes meanwhile, and this one reads.
                let write = invalidate(any(&fleet), vec![process], resource);
                self.clients.spawn(write);
            }
            Step::Outage => {
                let lasting = ms(world.rng().u64(50..1600));
                let until = trouble(lasting);
                let cut = if world.chance(0.3) {
                    fleet
                } else {
                    vec![process]
                };
                cut.iter().for_each(|it| it.link.cut_until(until));
            }
            Step::Lose(part) => {
                self.backend.lose(part).await;
                trouble(world.now() - now);
            }
            Step::Shutdown => {
                self.clients.spawn(async move {
                    process.cache.shutdown().await;
                    world.trouble(Cause::Step(step), now, world.now() - now);
                });
            }
            // To the others, a dead process is one that is cut off for good.
            Step::Crash => {
                trouble(Duration::ZERO);
                process.link.cut_until(Duration::MAX);
                self.fleet[slot] = self.start(world.plan.local_tiers[slot]);
            }
        }
    }

    async fn await_clients(&mut self) {
        let all = async {
            while let Some(ended) = self.clients.join_next().await {
                ended.unwrap();
            }
        };
        if timeout(PATIENCE, all).await.is_err() {
            self.world.violate("every request ends", self.clients.len());
            self.clients.shutdown().await;
        }
    }

    /// Once the store is back, an invalidation that failed must have been replayed.
    async fn look_again(&mut self) {
        let world = self.world.clone();
        let (settings, fleet) = (&world.plan.settings, self.fleet.clone());
        let unsettled = |it: &Invalidation| {
            it.settled.is_none() && fleet.iter().any(|alive| alive.link.process == it.process)
        };
        if world.record(|history, _| history.invalidations.iter().any(unsettled)) {
            let troubled_until = || {
                let latest = |history: &mut History, _| {
                    let troubles = history.troubles.iter();
                    troubles.map(|it| it.until).max().unwrap_or_default()
                };
                world.record(latest).max(world.now())
            };
            let calm_from = troubled_until();
            sleep(calm_from + 2 * settings.window - world.now().min(calm_from)).await;
            world.record(|history, now| {
                // Calls that go on failing may have held the replay up, and so may a shutdown.
                let excused =
                    |it: &Trouble| it.until > calm_from || it.cause == Cause::Step(Step::Shutdown);
                if !history.troubles.iter().any(excused) {
                    let replayed = history.invalidations.iter_mut().filter(|it| unsettled(it));
                    replayed.for_each(|it| it.settled = Some(now));
                }
            });
        }
        for &resource in &world.plan.resources {
            self.clients.spawn(read(any(&fleet), resource));
        }
        probe_guards(&fleet);
        self.await_clients().await;
    }

    async fn end(mut self, tasks_before: usize) {
        self.fleet.clear();
        let tasks = || Handle::current().metrics().num_alive_tasks();
        let engines = || self.engines.iter().filter_map(Weak::upgrade).count();
        let deadline = self.world.now() + PATIENCE;
        while tasks() > tasks_before || engines() > 0 {
            if self.world.now() > deadline {
                let left = (tasks() - tasks_before, engines());
                return self.world.violate("no task or flight is left", left);
            }
            sleep(ms(100)).await;
        }
        // What a failed call left in the store runs out instead.
        let failed = self.world.record(|history, _| {
            let mut troubles = history.troubles.iter();
            troubles.any(|it| it.cause == Cause::FailedCall)
        });
        let left = self.backend.leftovers().await;
        if left > 0 && !failed {
            self.world.violate("no lease or registration is left", left);
        }
    }
}

fn any(fleet: &Fleet) -> Arc<Process> {
    let slot = fleet[0].link.world.rng().u32(..fleet.len() as u32);
    fleet[slot as usize].clone()
}

async fn read(process: Arc<Process>, resource: Resource) {
    let world = &process.link.world;
    // The others stand for a pause that holds up only the cache's own task.
    if world.chance(0.7) {
        process.link.awake().await;
    }
    let identified = if resource.route.has_users() {
        0.95
    } else {
        0.05
    };
    let (user, language) = {
        let mut rng = world.rng();
        (rng.u8(..2), rng.u8(..3))
    };
    let query = Query {
        resource,
        user: world.chance(identified).then_some(user),
        language,
        head: world.chance(0.08),
    };
    let hangs_up = world.chance(world.plan.hang_ups);
    let patience = hangs_up.then(|| ms(world.rng().u64(..120)));
    process.read(query, patience).await;
}

/// Holds a response unread for longer than the run's steps take.
async fn download(process: Arc<Process>) {
    let world = &process.link.world;
    let (route, id) = (Route::Plain, 1000 + world.event_time().tick as usize);
    let response = process
        .send(Resource { route, id }, Request::builder())
        .await;
    sleep(ms(5000)).await;
    if let Ok(response) = response
        && response.status().is_success()
    {
        let body = response.into_body().collect().await;
        if body.ok().map(|body| body.to_bytes().len()) != Some(48 << 10) {
            world.violate("a response is whole", id);
        }
    }
}

/// Whom a change to `resource` is confined to.
fn tenant(world: &World, resource: Resource) -> Option<u8> {
    let tenant = pick(&mut world.rng(), &[None, Some(0), Some(0), Some(1)]);
    tenant.filter(|_| resource.route == Route::Tenanted)
}

/// Reads straight after the return, which is when a stale answer is likeliest.
async fn invalidate(process: Arc<Process>, fleet: Fleet, resource: Resource) {
    let world = &process.link.world;
    process.link.awake().await;
    let target = match pick(&mut world.rng(), &[0, 1, 2, 2, 3, 3, 3, 4, 5]) {
        tag @ 0..2 => Target::Tag(tag),
        3 if resource.route == Route::Keyed => Target::Key(resource),
        2 | 3 => Target::Path(resource),
        4 => Target::Prefix(resource.route),
        _ => Target::All,
    };
    let tenant = tenant(world, resource);
    let is_soft = (target != Target::All || tenant.is_some()) && world.chance(0.3);
    process.invalidate_as(target, tenant, is_soft).await;
    join_all([any(&fleet), any(&fleet)].map(|reader| read(reader, resource))).await;
}

/// A write's response does not say whether the fleet was reached, so it counts as unsettled.
async fn put(process: Arc<Process>, resource: Resource) {
    let world = process.link.world.clone();
    let called = world.event_time();
    let (mut request, tenant) = (
        Request::builder().method(Method::PUT),
        tenant(&world, resource),
    );
    if let Some(tenant) = tenant {
        request = request.header(AUTHORIZATION, u16::from(tenant));
    }
    assert!(process.send(resource, request).await.is_ok());
    world.record(|history, returned| {
        history.invalidations.push(Invalidation {
            process: process.link.process,
            target: Target::Path(resource),
            tenant,
            is_soft: false,
            called,
            returned,
            settled: None,
        });
    });
    read(process, resource).await;
}

async fn create_row(process: Arc<Process>, fleet: Fleet, id: usize) {
    let world = &process.link.world;
    let added = world.event_time();
    if process.guard.add(id).await.is_ok() {
        let commit = pick(&mut world.rng(), &[0, 0, 500]);
        world.idle(commit).await;
        world.record(|history, visible| history.rows.push(Row { id, added, visible }));
        probe_guards(&fleet);
    }
}

async fn rebuild(process: Arc<Process>, fleet: Fleet) {
    let world = &process.link.world;
    let scan = async {
        let ids = world.record(|history, now| {
            history.scans.push(now);
            Vec::from_iter(history.rows.iter().map(|it| it.id))
        });
        world.idle(200).await;
        stream::iter(ids).map(Ok::<_, ()>)
    };
    // Whether it succeeds or not, no guard may reject a row.
    let _ = process.guard.rebuild(stream::once(scan).flatten()).await;
    probe_guards(&fleet);
    world.idle(200).await;
    probe_guards(&fleet);
}

/// Asks each process's guard about each row.
fn probe_guards(fleet: &Fleet) {
    let world = &fleet[0].link.world;
    let (ids, asked) =
        world.record(|history, now| (Vec::from_iter(history.rows.iter().map(|it| it.id)), now));
    for process in fleet {
        for &id in ids.iter().filter(|&id| !process.guard.admits(id)) {
            world.record(|history, _| history.rejections.push(Rejection { id, asked }));
        }
    }
}
