//! One pass over the outbox: read, tell the cache, and delete what is final.
//!
//! A pass may stop anywhere, and two may overlap. Rows go only at the end, and to repeat an
//! invalidation costs a fill at most.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tower_cache_aside::{Cache, Guard, Invalidation};

use crate::{Error, backlog::Target, outbox::Shared};

/// The most rows in one pass, which keeps only their ids.
const MAX_ROWS: usize = 500_000;

/// More targets than this would push most of the others out of the cache's log, at its default
/// size. The triggers have the same limit for one statement.
const MAX_TARGETS: u64 = 200_000;
const MAX_BYTES: u64 = 32 << 20;

/// The tenants whose invalidations wait for the fleet together.
const TENANTS_AT_ONCE: usize = 1_000;

/// The rows of a pass that are for one guard, or those that invalidate.
#[derive(Default)]
struct Rows {
    ids: Vec<i64>,
    targets: u64,
    bytes: u64,
}

impl Shared {
    /// Makes the rows that are committed now final. Says whether there may be more than it took.
    pub async fn pass(&self) -> Result<bool, Error> {
        let (mut invalidations, mut guards) = (Rows::default(), BTreeMap::<_, Rows>::new());
        let (mut count, mut latest) = (0, 0);
        let weigh = self.database.summaries(MAX_ROWS, |row| {
            let rows = match row.guard {
                Some(name) => guards.entry(name).or_default(),
                None => &mut invalidations,
            };
            rows.ids.push(row.id);
            rows.targets += row.size;
            rows.bytes += row.bytes;
            count += 1;
            latest = row.written.max(latest);
            if let Some(cause) = row.cause {
                self.observer.widened(&cause);
            }
        });
        weigh.await?;

        // A page that was built on a guard's rejection has to be invalidated after the addition. So
        // if that fails, the invalidations go ahead, but stay in the outbox to be made again.
        let added = self.add_to_guards(&guards).await;
        self.invalidate(&invalidations).await?;
        added?;
        for rows in guards.values().chain([&invalidations]) {
            self.database.delete(&rows.ids, latest).await?;
        }
        self.observer.relayed(count);
        Ok(count == MAX_ROWS)
    }

    /// Reads the targets, or gives one that is wide if they are too many or cannot be read.
    async fn read(&self, rows: &Rows, mut take: impl FnMut(Target)) -> Result<(), Error> {
        let cause = if rows.targets > MAX_TARGETS || rows.bytes > MAX_BYTES {
            "the backlog is too large"
        } else {
            match self.database.targets(&rows.ids, &mut take).await {
                Err(error) if error.is_bad_text() => "a value is not valid text",
                result => return result,
            }
        };
        self.observer.widened(cause);
        take(Target {
            tenant: None,
            soft: false,
            text: None,
        });
        Ok(())
    }

    async fn add_to_guards(&self, guards: &BTreeMap<String, Rows>) -> Result<(), Error> {
        for (name, rows) in guards {
            let mut ids = Vec::new();
            self.read(rows, |target| ids.push(target.text)).await?;
            // The size of a handle matters only to a rebuild, and this is the smallest.
            let guard = self.cache.guard(name, 1, 0.5).map_err(Error::cache)?;
            match Option::<Vec<String>>::from_iter(ids) {
                Some(ids) => guard.add_all(ids).await.map_err(Error::cache)?,
                None => {
                    admit_all(&guard).await?;
                    self.observer.opened(name);
                }
            }
        }
        Ok(())
    }

    async fn invalidate(&self, rows: &Rows) -> Result<(), Error> {
        let mut plan = Plan::default();
        self.read(rows, |target| plan.add(target)).await?;
        plan.apply(&self.cache).await
    }
}

/// Replaces a guard's filter, until its next rebuild, with the smallest one with every bit set.
async fn admit_all(guard: &Guard) -> Result<(), Error> {
    // These ids set all of its 1,032 bits. Their hashes are part of the stored format.
    let ids = stream::iter((0..20_000).map(Ok::<u32, Infallible>));
    guard.rebuild(ids).await.map_err(Error::cache)
}

/// The calls to the cache that a pass comes to. A tenant of `None` is the whole cache.
#[derive(Default)]
struct Plan {
    clears: HashSet<Option<String>>,
    /// By tenant, and whether they are soft.
    invalidations: HashMap<(Option<String>, bool), Invalidation>,
}

impl Plan {
    fn add(&mut self, Target { tenant, soft, text }: Target) {
        let (kind, text) = (text.as_deref())
            .and_then(|text| text.split_once(' '))
            .unwrap_or_default();
        let add: fn(Invalidation, &str) -> Invalidation = match kind {
            "key" => |it, text| it.key(text),
            "tag" => |it, text| it.tag(text),
            "path" => |it, text| it.path(text),
            "prefix" => |it, text| it.prefix(text),
            // A wide row, or a kind that a later version has added.
            _ => {
                self.clears.insert(tenant);
                return;
            }
        };
        let so_far = self.invalidations.entry((tenant, soft)).or_default();
        *so_far = add(std::mem::take(so_far), text);
    }

    async fn apply(self, cache: &Cache) -> Result<(), Error> {
        if self.clears.contains(&None) {
            return cache.clear().await.map_err(Error::cache);
        }
        let mut calls = Vec::from_iter(self.clears.into_iter().map(|tenant| (tenant, None)));
        for ((tenant, soft), what) in self.invalidations {
            calls.push((tenant, Some(if soft { what.soft() } else { what })));
        }
        stream::iter(calls)
            .map(Ok)
            .try_for_each_concurrent(TENANTS_AT_ONCE, |(tenant, what)| async move {
                let view = tenant.map_or_else(|| cache.clone(), |name| cache.tenant(name));
                match what {
                    Some(what) => view.invalidate(what).await,
                    None => view.clear().await,
                }
            })
            .await
            .map_err(Error::cache)
    }
}
