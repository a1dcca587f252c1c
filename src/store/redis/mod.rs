//! The store on Redis: standalone, Sentinel or Cluster.
//!
//! Most of its methods make a [`call`] of one script in `scripts/`. That is [`route`]d to the
//! [`node`] that holds its key, joins a [`batch`] there, and leaves by a connection of [`net`].

mod batch;
mod bitmaps;
mod breaker;
mod call;
#[cfg(feature = "cli")]
pub(crate) mod check;
mod codec;
mod doorbell;
mod entries;
mod fault;
mod forecast;
mod log;
mod net;
mod node;
mod read;
mod route;
mod script;
#[cfg(feature = "cli")]
pub(crate) mod status;
mod topology;
mod url;
mod write;

use std::{
    convert::Infallible,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::Notify;

pub(crate) use self::net::{Credentials, DialOptions};
use self::{codec::Keys, forecast::Forecast, net::Dialer, topology::Topology, url::Url};
use super::{Doorbell, Reply, Store};
use crate::{error::ConfigError, observe::Meter, settings::Settings};

pub(crate) struct RedisStore {
    topology: Topology,
    keys: Keys,
    forecast: Forecast,
    window: Duration,
    log_capacity: usize,
    /// Whether this process has ever synced. If not, its calls use the window and log capacity that
    /// syncing processes have recorded in Redis, rather than its own settings.
    follows: AtomicBool,
    /// Whether keys of different slots cannot share a command.
    is_sharded: AtomicBool,
    /// Whether a message was seen to arrive on the present subscription.
    hears_rings: AtomicBool,
    publish_refused: Notify,
}

impl RedisStore {
    /// Only parses: connections are made on first use.
    pub fn new(
        url: &str,
        options: DialOptions,
        settings: &Settings,
        meter: Arc<Meter>,
    ) -> Result<Self, ConfigError> {
        let url = Url::parse(url)?;
        let dialer = Dialer::new(&url, options, settings.redis_timeout)?;
        let topology = Topology::new(url, dialer, meter);
        Ok(Self {
            is_sharded: topology.is_cluster().into(),
            topology,
            keys: Keys::new(&settings.namespace),
            forecast: Forecast::default(),
            window: settings.window,
            log_capacity: settings.log_capacity,
            follows: false.into(),
            hears_rings: false.into(),
            publish_refused: Notify::new(),
        })
    }
}

impl Store for RedisStore {
    fn run(&self, doorbell: Doorbell) -> BoxFuture<'_, Infallible> {
        Box::pin(async move {
            tokio::select! {
                never = self.topology.watch() => never,
                never = Credentials::renew(self.topology.dialer.tokens.as_deref()) => never,
                never = self.topology.probe(&doorbell) => never,
                never = self.listen(&doorbell) => never,
            }
        })
    }

    /// Breakers cannot tell, as an idle process makes no calls.
    fn health(&self) -> Reply<'_, ()> {
        Box::pin(async move {
            let primaries = self.topology.primaries(&self.keys).await?;
            let asks = primaries.into_iter().map(|(node, key)| async move {
                self.reply::<()>(script::HEALTH.call(&[key])).await?;
                // Or the next call could fail just after a report of good health.
                node.probe().await;
                Ok(())
            });
            try_join_all(asks).await.map(drop)
        })
    }

    fn open_breakers(&self) -> u64 {
        self.topology.skipped().len() as u64
    }
}
