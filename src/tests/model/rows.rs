//! Rows: every way to read and write one, and summaries that are built from them.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use super::{
    draw::{Draw, With, ms},
    world::{Before, Item, Life, MISSING, Script, Version, World},
};
use crate::{CacheLayer, Directive, Guard, Invalidation, LoadError, Overloaded, Values};

/// What the usual seeds must reach.
pub const KINDS: [&str; 3] = ["row", "older row", "no row"];

#[derive(Debug, Clone, PartialEq)]
enum Failure {
    /// The load with this script failed, at that time.
    Load(u32, Duration),
    Shed,
}

impl From<Overloaded> for Failure {
    fn from(_: Overloaded) -> Self {
        Self::Shed
    }
}

impl From<LoadError<Self>> for Failure {
    fn from(error: LoadError<Self>) -> Self {
        match error {
            LoadError::Origin(failure) => failure,
            _ => Self::Shed,
        }
    }
}

type Row = Result<Option<String>, Failure>;

struct Table {
    world: Arc<World>,
    /// One for each cache.
    rows: Vec<Values<usize, String, Failure>>,
    guards: Vec<Guard>,
    shares_errors: bool,
    /// The lifetime that its loads give a row.
    ttl: Option<Duration>,
    /// `set` is for rows that have one writer at a time.
    writer: tokio::sync::Mutex<()>,
}

pub async fn run(world: &Arc<World>) {
    let mut rng = world.rng([1]);
    let guards = if rng.one_in(8) {
        world.guards().await
    } else {
        Vec::new()
    };
    let (shares_errors, batch_size) = (rng.bool(), rng.pick(&[1, 500]));
    let (tags, weigher) = (rng.bool(), rng.one_in(4));
    let rows = world.setup.caches.iter().enumerate().map(|(at, cache)| {
        (cache
            .values("row", world.setup.policy)
            .batch_size(batch_size))
        .with(guards.get(at), Values::guard)
        .when(shares_errors, Values::share_errors)
        .when(tags, |it| it.tags(|id, _| [shelf(*id)]))
        .when(weigher, |it| it.weigher(|_| 2000))
    });
    let table = Arc::new(Table {
        world: world.clone(),
        rows: rows.collect(),
        guards,
        shares_errors,
        ttl: rng.maybe(4, &[300]),
        writer: tokio::sync::Mutex::new(()),
    });
    world
        .run(|mut rng, cache| {
            let table = table.clone();
            async move {
                match (table.world.changes(&mut rng), rng.maybe(10, &[0, 30, 300])) {
                    (true, _) => table.write(&mut rng, cache).await,
                    (false, None) => table.read(&mut rng, cache).await,
                    (false, Some(patience)) => {
                        drop(timeout(patience, table.read(&mut rng, cache)).await)
                    }
                }
            }
        })
        .await;
}

fn shelf(id: usize) -> String {
    format!("shelf:{id}")
}

impl Table {
    fn rows(&self, cache: usize, item: Item) -> Values<usize, String, Failure> {
        let rows = self.rows[cache].clone();
        rows.when(self.world.tenants > 1, |it| {
            it.tenant(item.tenant.to_string())
        })
    }

    fn row(&self, item: Item, version: Version) -> Option<String> {
        let exists = item.id != MISSING && !self.world.rng([2, item.id, version.number]).one_in(6);
        exists.then(|| format!("{item:?} v{}", version.number))
    }

    async fn select(
        &self,
        items: Vec<Item>,
        script: Script,
    ) -> Result<Vec<(usize, String)>, Failure> {
        let read = |&item: &Item| {
            (Directive::new()
                .tag(shelf(item.id))
                .with(self.ttl, Directive::ttl))
            .apply();
            Some((
                item.id,
                self.row(item, self.world.read(item, script.latency))?,
            ))
        };
        let rows = items.iter().filter_map(read).collect();
        self.world
            .tell(format_args!("{script:?} selects {items:?}: {rows:?}"));
        sleep(script.latency).await;
        if script.fails {
            Err(Failure::Load(script.id, self.world.now()))
        } else {
            Ok(rows)
        }
    }

    async fn find(self: Arc<Self>, item: Item, script: Script) -> Row {
        Ok(self
            .select(vec![item], script)
            .await?
            .pop()
            .map(|(_, row)| row))
    }

    async fn write(&self, rng: &mut Rng, cache: usize) {
        let (world, item, _turn) = (&self.world, self.world.item(rng), self.writer.lock().await);
        let rows = self.rows(cache, item);
        if rng.bool() {
            let all = Invalidation::new;
            let ways = [all().key(rows.key(item.id)), all().tag(shelf(item.id))];
            return world.change(rng, item, cache, &ways).await;
        }
        let version = world.commit(item, false);
        match self.row(item, version) {
            _ if rng.one_in(4) => rows.clear().await.unwrap(),
            Some(row) if self.ttl.is_none() => rows.set(item.id, row).await.unwrap(),
            _ => rows.invalidate(item.id).await.unwrap(),
        }
        world.read(item, ms(0));
        world.settle(item, version, false);
    }

    async fn read(self: &Arc<Self>, rng: &mut Rng, at: usize) {
        let (world, policy) = (&self.world, self.world.setup.policy);
        let (item, script, way) = (world.item(rng), world.script(rng), rng.u8(..12));
        let (cache, rows) = (&world.view(at, item), self.rows(at, item));
        let (key, before) = (format!("row:{}", item.id), world.before(item));
        let classify = |_: &Option<String>| Directive::new().tag("rows");
        let find = || self.clone().find(item, script);
        world.tell(format_args!(
            "cache {at} reads {item:?} in way {way}: {script:?}"
        ));
        let row = match way {
            0 => match rows.peek(item.id).await {
                None => return,
                row => Ok(row),
            },
            1 => cache
                .get_or_load(key, policy, find)
                .await
                .map_err(Failure::from),
            2 if rng.bool() => cache
                .refresh(key, policy, find)
                .await
                .map_err(Failure::from),
            2 => cache
                .refresh_with(key, policy, find, classify)
                .await
                .map_err(Failure::from),
            7 => cache
                .get_or_load_with(key, policy, find, classify)
                .await
                .map_err(Failure::from),
            8 => {
                let table = self.clone();
                let service = service_fn(move |item| table.clone().find(item, script));
                let layer =
                    CacheLayer::keyed(cache, policy, |item: &Item| format!("row:{}", item.id));
                layer
                    .when(rng.bool(), |it| it.tags(|item: &Item| [shelf(item.id)]))
                    .when(rng.bool(), |it| it.classify(classify))
                    .when(rng.one_in(4), |it| it.partition("other"))
                    .when(rng.one_in(8), CacheLayer::dry_run)
                    .when(rng.one_in(4), |it| it.name("rows"))
                    .with(self.guards.get(at), |it, guard| {
                        it.guard(guard, |item: &Item| Some(item.id))
                    })
                    .layer(service)
                    .oneshot(item)
                    .await
                    .map_err(Failure::from)
            }
            3 | 4 => {
                let mut items = [0, 1, MISSING].map(|id| Item { id, ..item });
                rng.shuffle(&mut items);
                let befores = items.map(|item| world.before(item));
                let load = |ids: Vec<usize>| {
                    self.select(
                        ids.into_iter().map(|id| Item { id, ..item }).collect(),
                        script,
                    )
                };
                let found = rows.get_many(items.map(|it| it.id), load).await;
                for (item, before) in items.into_iter().zip(befores) {
                    let row = found.clone().map(|mut found| found.remove(&item.id));
                    self.judge(item, &before, script, row, 1);
                }
                return;
            }
            5 | 6 => {
                let (rows, load) = (rows.clone(), find());
                let build = || async move { rows.get(item.id, load).await };
                // It need not be a tenant's to be built from a tenant's row.
                let cache = rng.pick(&[cache, cache, &world.setup.caches[at]]);
                let key = format!("summary:{item:?}");
                let summary = cache.get_or_load(key, policy, build).await;
                return self.judge(item, &before, script, summary.map_err(Failure::from), 2);
            }
            _ => rows.get(item.id, find()).await,
        };
        self.judge(item, &before, script, row, 1);
    }

    /// The row has been through `depth` entries, and may have spent its whole life in each, unless
    /// that carries over.
    fn judge(&self, item: Item, before: &Before, script: Script, row: Row, depth: u32) {
        let world = &self.world;
        let verdict = match &row {
            Err(Failure::Shed) => world.may_shed().then_some("shed").ok_or("shed for nothing"),
            Err(Failure::Load(id, at)) => {
                let is_its_own = *id == script.id || (self.shares_errors && *at >= before.at);
                is_its_own.then_some("failure").ok_or("another's failure")
            }
            Ok(row) => {
                let Life { fresh, stale } = if row.is_some() {
                    world.setup.value
                } else {
                    world.setup.absence
                };
                let carries_over = self.ttl.is_some() || world.setup.propagates_expiry;
                let life = Life {
                    fresh: self.ttl.unwrap_or(fresh) * if carries_over { 1 } else { depth },
                    stale: stale * depth,
                };
                let is_allowed = |version: &Version| {
                    self.row(item, *version) == *row && world.is_timely(before, *version, life)
                };
                match world.valid(before).into_iter().find(is_allowed) {
                    None => Err("not its row at any version that is allowed"),
                    Some(_) if row.is_none() => Ok("no row"),
                    Some(version) if before.is_latest(version) => Ok("row"),
                    Some(_) => Ok("older row"),
                }
            }
        };
        world.judge(verdict, format_args!("{script:?} got {row:?} for {item:?}"));
    }
}
