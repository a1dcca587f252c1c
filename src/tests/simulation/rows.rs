//! A second workload, on `Values`: batches, `set`, and callers that leave in the middle of a load.
//!
//! Each row has a version, which one process at a time raises. The checks are made as things happen.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    fleet::{Backend, Process, World},
    link::Link,
    plan::{Route, ms, pick},
};
use crate::{Overloaded, Values};

const ROWS: usize = 6;

#[derive(Default)]
struct Row {
    version: u64,
    /// The newest version whose write has returned `Ok`.
    floor: u64,
    is_being_written: bool,
    /// The processes that are loading it.
    loaders: Vec<usize>,
}

#[derive(Clone)]
struct Client {
    world: Arc<World>,
    process: usize,
    values: Values<usize, u64, Overloaded>,
    table: Arc<Mutex<[Row; ROWS]>>,
}

pub(super) async fn run(world: Arc<World>, backend: impl Backend) {
    let (plan, table) = (&world.plan, Arc::<Mutex<[Row; ROWS]>>::default());
    let fleet = Vec::from_iter(plan.local_tiers.iter().enumerate().map(
        |(process, &local_tier)| {
            let link = Link::new(world.clone(), process, backend.connect());
            let cache = &Process::start(link, local_tier).cache;
            let values = cache
                .values("row", plan.terms(Route::Plain).policy)
                .tags(|_, _| ["rows"])
                .batch_size(4);
            Client {
                world: world.clone(),
                process,
                values,
                table: table.clone(),
            }
        },
    ));
    let mut clients = JoinSet::new();
    for _ in 0..plan.steps {
        let client = fleet[world.rng().u32(..fleet.len() as u32) as usize].clone();
        let count = pick(&mut world.rng(), &[1, 3, 8]);
        let ids = Vec::from_iter((0..count).map(|_| world.rng().u8(..ROWS as u8).into()));
        if world.chance(0.25) {
            clients.spawn(client.write(ids[0]));
        } else {
            clients.spawn(client.read(ids));
        }
        world.idle(plan.pace / 2).await;
    }
    clients.join_all().await;
    drop(fleet);
    sleep(2 * plan.settings.fill_timeout).await;
    let left = backend.leftovers().await;
    if left > 0 && plan.failed_calls == 0.0 {
        world.violate("no lease or registration is left", left);
    }
}

impl Client {
    /// Whether processes can always agree, and each load brings its rows.
    fn is_calm(&self) -> bool {
        let plan = &self.world.plan;
        plan.failed_calls + plan.failed_fills == 0.0 && !plan.may_shed()
    }

    /// Whether a write may clear all rows, which also ends the others' loads and values.
    fn clears(&self) -> bool {
        self.world.plan.seed % 4 == 3
    }

    async fn read(self, ids: Vec<usize>) {
        let (world, began) = (&self.world, self.world.now());
        let floors = self.table.lock().each_ref().map(|row| row.floor);
        let read = async {
            match ids[..] {
                [id] => {
                    let load = async { Ok(self.load(vec![id]).await?.pop().map(|row| row.1)) };
                    let row = self.values.get(id, load).await?;
                    Ok(HashMap::from_iter(row.map(|row| (id, row))))
                }
                _ => {
                    self.values
                        .get_many(ids.clone(), |ids| self.load(ids))
                        .await
                }
            }
        };
        let leaves = world.chance(world.plan.hang_ups);
        let patience = if leaves {
            ms(world.rng().u64(..120))
        } else {
            Duration::from_secs(30)
        };
        let Ok(answer) = timeout(patience, read).await else {
            if !leaves {
                world.violate("every request ends", &ids);
            }
            return;
        };
        let took = world.now() - began;
        // Only a wait that is blocked comes near the fill timeout. Without rings, each takes a lease.
        if self.is_calm()
            && world.plan.lost_rings == 0.0
            && (answer.is_err() || took > ms(1100) + 4 * world.plan.slack)
        {
            world.violate("batches never block each other", (&ids, began, took));
        }
        let is_old = |id: &usize| {
            answer
                .as_ref()
                .is_ok_and(|rows| rows.get(id) < Some(&floors[*id]))
        };
        // A process whose syncs fail may serve on.
        if ids.iter().any(is_old) && world.plan.failed_calls == 0.0 {
            world.violate("a write is final", (&ids, began, answer, floors));
        }
    }

    async fn load(&self, ids: Vec<usize>) -> Result<Vec<(usize, u64)>, Overloaded> {
        let (world, loading) = (&self.world, Loading(self, ids));
        let rows = Vec::from_iter(loading.1.iter().map(|&id| {
            let row = &mut self.table.lock()[id];
            if row.loaders.contains(&self.process) {
                world.violate("one load at a time for an id", (id, world.now()));
            }
            // A `set` takes the lease from a load, and after two changes of hands nobody waits.
            let is_undisturbed = self.is_calm() && row.version == 0 && world.plan.hang_ups == 0.0;
            let is_alone =
                row.loaders.is_empty() || world.plan.terms(Route::Plain).shortest < ms(1000);
            if is_undisturbed && !is_alone && !self.clears() && !world.plan.trims_log() {
                world.violate("the fleet loads each id once", (id, world.now()));
            }
            row.loaders.push(self.process);
            (id, row.version)
        }));
        world.idle(100).await;
        if world.chance(world.plan.failed_fills) {
            Err(Overloaded)
        } else {
            Ok(rows)
        }
    }

    async fn write(self, id: usize) {
        let version = {
            let row = &mut self.table.lock()[id];
            if std::mem::replace(&mut row.is_being_written, true) {
                return;
            }
            row.version += 1;
            row.version
        };
        let sets = self.world.chance(0.7);
        let write = async {
            let written = match sets {
                true => self.values.set(id, version).await,
                false if self.clears() => self.values.clear().await,
                false => self.values.invalidate(id).await,
            };
            self.acknowledge(id, version, written.is_ok());
        };
        // A second write, which commits and calls later, while the first still waits for the fleet.
        let is_overtaken = self.world.chance(0.3);
        let overtake = async {
            if is_overtaken {
                self.world.idle(40).await;
                self.table.lock()[id].version += 1;
                self.acknowledge(id, version + 1, self.values.invalidate(id).await.is_ok());
            }
        };
        tokio::join!(biased; write, overtake);
        // Time for the loads that were running to end.
        self.world.idle(150).await;
        let plan = &self.world.plan;
        let lasts =
            self.is_calm() && plan.terms(Route::Plain).shortest > ms(1000) && !plan.trims_log();
        if sets
            && !is_overtaken
            && lasts
            && !self.clears()
            && self.values.peek(id).await != Some(version)
        {
            self.world
                .violate("no slower load undoes a set", (id, self.world.now()));
        }
        self.table.lock()[id].is_being_written = false;
    }

    fn acknowledge(&self, id: usize, version: u64, is_final: bool) {
        if is_final {
            let floor = &mut self.table.lock()[id].floor;
            *floor = version.max(*floor);
        }
    }
}

/// Takes a load off its rows, however it ends.
struct Loading<'a>(&'a Client, Vec<usize>);

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        for &id in &self.1 {
            self.0.table.lock()[id]
                .loaders
                .retain(|&process| process != self.0.process);
        }
    }
}
