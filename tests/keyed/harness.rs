//! An origin that a test scripts, and the two ways to cache it.

use std::{convert::Infallible, time::Duration};

pub use futures_util::future::join_all;
use tokio::task::JoinHandle;
pub use tokio::time::sleep;
pub use tower::{Layer, ServiceExt, service_fn};
pub use tower_cache_aside::{Cache, CacheLayer, Directive, LoadError, Policy};

pub use crate::fleet::{HOUR, Logs, MUTEX, RedisServer, ends, fleet, get, ms, quiet};
use crate::support::ScriptedOrigin;

pub const TTL: Duration = secs(10);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub async fn settle() {
    sleep(ms(1)).await;
}

pub async fn ok<T>(value: T) -> Result<T, Infallible> {
    Ok(value)
}

/// Which of the origin's calls found the row, from 1.
pub type Row = Option<u64>;
pub type Answer = Result<Row, LoadError<Down>>;

/// Which of the origin's calls failed.
#[derive(Debug, PartialEq)]
pub struct Down(pub u64);

#[derive(Debug, Clone, Copy, Default)]
pub enum Ending {
    #[default]
    Found,
    Missing,
    Error,
    Panic,
}

pub type Origin = ScriptedOrigin<Ending>;

impl Origin {
    pub async fn load(self) -> Result<Row, Down> {
        let (call, ending) = self.begin(()).end().await;
        match ending {
            Ending::Found => Ok(Some(call)),
            Ending::Missing => Ok(None),
            Ending::Error => Err(Down(call)),
            Ending::Panic => panic!("the origin panics"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Way {
    Layer,
    Function,
}

pub const WAYS: [Way; 2] = [Way::Layer, Way::Function];

/// An origin behind a cache, by the keys `shop:{id}`.
#[derive(Clone)]
pub struct Shops {
    pub way: Way,
    pub cache: Cache,
    pub policy: Policy,
    pub origin: Origin,
    pub classify: fn(&Row) -> Directive,
}

impl Shops {
    pub fn new(way: Way, policy: Policy) -> Self {
        println!("by {way:?}");
        Self {
            way,
            cache: Cache::memory(),
            policy: policy.jitter(0.0),
            origin: Origin::default(),
            classify: |_| Directive::new(),
        }
    }

    /// The same origin behind another cache.
    pub fn on(&self, cache: &Cache) -> Self {
        Self {
            cache: cache.clone(),
            ..self.clone()
        }
    }

    pub async fn get(&self, id: u64) -> Answer {
        let key = |id: &u64| format!("shop:{id}");
        let origin = self.origin.clone();
        match self.way {
            Way::Layer => {
                let layer =
                    CacheLayer::keyed(&self.cache, self.policy, key).classify(self.classify);
                ends(
                    layer
                        .layer(service_fn(move |_| origin.clone().load()))
                        .oneshot(id),
                )
                .await
            }
            Way::Function => {
                ends(self.cache.get_or_load_with(
                    key(&id),
                    self.policy,
                    || origin.load(),
                    self.classify,
                ))
                .await
            }
        }
    }

    pub fn spawn_get(&self, id: u64) -> JoinHandle<Answer> {
        let shops = self.clone();
        tokio::spawn(async move { shops.get(id).await })
    }

    pub async fn refresh(&self, id: u64) -> Answer {
        let load = || self.origin.clone().load();
        ends(
            self.cache
                .refresh_with(format!("shop:{id}"), self.policy, load, self.classify),
        )
        .await
    }

    /// Holds the origin, and has `callers` ask one after the other. Only for paused time.
    pub async fn queue(&self, id: u64, callers: usize) -> Vec<JoinHandle<Answer>> {
        self.origin.hold();
        let mut herd = Vec::new();
        for _ in 0..callers {
            herd.push(self.spawn_get(id));
            settle().await;
        }
        herd
    }

    /// What a leader and its waiters get, in order. Only for paused time.
    pub async fn herd(&self, id: u64, callers: usize) -> Vec<Answer> {
        let herd = self.queue(id, callers).await;
        self.origin.open();
        join_all(herd)
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect()
    }
}
