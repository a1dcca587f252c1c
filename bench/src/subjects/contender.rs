//! A named client with the origin behind it, and the checks that it really caches.

use std::ops::Range;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http_body_util::Empty;

use super::client::{AnyClient, Client, Http};
use super::origin::Origin;
use super::request::Headers;

pub type NoBody = Empty<bytes::Bytes>;

/// How many tasks share the work wherever requests run side by side.
pub const TASKS: u64 = 64;

pub struct Contender {
    pub name: &'static str,
    pub origin: Origin,
    pub client: Box<dyn AnyClient>,
}

impl Contender {
    pub fn new(name: &'static str, origin: Origin, client: impl Client) -> Self {
        Self {
            name,
            origin,
            client: Box::new(client),
        }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The origin with no cache in front.
    pub fn bare(name: &'static str, origin: Origin, headers: Headers) -> Self {
        Self::new(name, origin, Http::<_, NoBody>::new(origin, headers))
    }

    /// Asks for `id` and compares the whole body with the origin's.
    pub async fn check(&mut self, id: u64) -> Result<()> {
        let body = self.client.get_one(id).await;
        ensure!(
            body == self.origin.body(),
            "{} returned a wrong body",
            self.name
        );
        Ok(())
    }

    /// Asks for each id once, from [`TASKS`] tasks, and compares every body.
    pub async fn check_all(&self, ids: Range<u64>) -> Result<()> {
        let tasks = (0..TASKS).map(|task| {
            let ids = (ids.start + task..ids.end).step_by(TASKS as usize);
            let mut fork = Self {
                client: self.client.fork(),
                ..*self
            };
            tokio::spawn(async move {
                for id in ids {
                    fork.check(id).await?;
                }
                Ok(())
            })
        });
        try_join_all(tasks).await?.into_iter().collect()
    }

    /// Seconds taken to ask for `ids` one after another, on a worker as a server would.
    pub async fn time(&self, ids: Vec<u64>) -> Result<f64> {
        let (mut client, len) = (self.client.fork(), self.origin.body().len());
        let task = tokio::spawn(async move {
            let start = std::time::Instant::now();
            client.get_all(&ids, len).await;
            start.elapsed().as_secs_f64()
        });
        Ok(task.await?)
    }

    pub fn calls(&self) -> u64 {
        self.origin.calls().unwrap_or(0)
    }

    pub fn expect_calls(&self, expected: u64) -> Result<()> {
        let calls = self.origin.calls().unwrap_or(expected);
        ensure!(
            calls == expected,
            "{} made {calls} origin calls, not {expected}",
            self.name
        );
        Ok(())
    }
}
