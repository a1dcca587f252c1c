//! A table behind `Values`. A row is the number of the query that found it.

use std::{collections::HashMap, time::Duration};

pub use futures_util::future::join_all;
pub use tokio::{
    join,
    time::{Instant, sleep, timeout},
};
pub use tower_cache_aside::{Cache, Directive, Overloaded, Policy, Values};

pub use crate::fleet::{HOUR, MUTEX, RedisServer, ends, eventually, fleet, ms, quiet};
use crate::support::ScriptedOrigin;

pub const TTL: Duration = Duration::from_secs(10);
pub const LATENCY: Duration = ms(100);
/// The ids from here on have no row.
pub const ABSENT: u64 = 1_000_000;

#[derive(Debug, Clone, PartialEq)]
pub enum Error {
    Down(u64),
    Shed,
}

impl From<Overloaded> for Error {
    fn from(_: Overloaded) -> Self {
        Self::Shed
    }
}

/// Its reply is whether a query fails, and it notes the ids of each.
pub type Table = ScriptedOrigin<bool, Vec<u64>>;

pub async fn query(table: &Table, mut ids: Vec<u64>) -> Result<Vec<(u64, u64)>, Error> {
    ids.sort_unstable();
    match table.begin(ids.clone()).end_after(LATENCY).await {
        (call, true) => Err(Error::Down(call)),
        (call, false) => Ok(ids
            .into_iter()
            .filter(|&id| id < ABSENT)
            .map(|id| (id, call))
            .collect()),
    }
}

#[derive(Clone)]
pub struct Shops {
    pub cache: Cache,
    pub rows: Values<u64, u64, Error>,
    pub table: Table,
}

impl Shops {
    pub fn new(policy: Policy) -> Self {
        Self::on(&Cache::memory(), policy, &Table::default())
    }

    pub fn on(cache: &Cache, policy: Policy, table: &Table) -> Self {
        Self {
            cache: cache.clone(),
            rows: cache.values("shop", policy.jitter(0.0)),
            table: table.clone(),
        }
    }

    pub async fn get(&self, id: u64) -> Result<Option<u64>, Error> {
        let load = async { Ok(query(&self.table, vec![id]).await?.pop().map(|row| row.1)) };
        ends(self.rows.get(id, load)).await
    }

    pub async fn many(
        &self,
        ids: impl IntoIterator<Item = u64>,
    ) -> Result<HashMap<u64, u64>, Error> {
        ends(self.rows.get_many(ids, |ids| query(&self.table, ids))).await
    }

    /// The rows in the order of their ids.
    pub async fn sorted(&self, ids: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut rows = Vec::from_iter(self.many(ids).await.unwrap());
        rows.sort_unstable();
        rows.into_iter().map(|row| row.1).collect()
    }
}

/// Begins a future a little after those that it is joined with.
pub async fn later<F: Future>(future: F) -> F::Output {
    sleep(ms(1)).await;
    future.await
}
