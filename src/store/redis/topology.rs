//! Which server holds which slot. A standalone server, or Sentinel's primary, holds them all.
//!
//! redis-rs's cluster client does not tell which shard a key is on, which a breaker per shard needs.

use std::{
    collections::HashMap, convert::Infallible, ops::RangeInclusive, pin::pin, sync::Arc,
    time::Duration,
};

use futures_util::future::select_ok;
use parking_lot::{Mutex, RwLock};
use redis::{FromRedisValue, Value};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Tls,
    fault::{Cause, Fault},
    link::Frame,
    node::{Dialer, Lane, Node},
    url::{Address, Mode, Url},
};
use crate::error::ConfigError;

const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;

type Shards = Vec<(RangeInclusive<u16>, Arc<Node>)>;

pub(super) struct Topology {
    mode: Mode,
    pub dialer: Dialer,
    /// Never empty.
    seeds: Vec<Arc<Node>>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    /// Sorted by slot. `None` until the first discovery has ended.
    shards: RwLock<Option<Result<Shards, Fault>>>,
    discovered: Notify,
    doubted: Notify,
}

impl Topology {
    pub fn new(url: Url, tls: Tls, timeout: Duration) -> Result<Self, ConfigError> {
        tls.check(url.tls)?;
        let dialer = Dialer {
            login: url.login,
            tls: url.tls.then_some(tls),
            timeout,
        };
        let seed_dialer = match &url.mode {
            Mode::Sentinel { login, .. } => Dialer {
                login: login.clone(),
                ..dialer.clone()
            },
            _ => dialer.clone(),
        };
        let seeds: Result<Vec<_>, _> = url
            .seeds
            .into_iter()
            .map(|seed| seed_dialer.node(seed))
            .collect();
        let seeds = seeds.map_err(|fault| ConfigError::new("TLS setting", fault.detail()))?;
        let whole = || Ok(seeds.iter().map(|node| (ALL_SLOTS, node.clone())).collect());
        let shards = matches!(url.mode, Mode::Standalone).then(whole);
        let known = seeds
            .iter()
            .filter(|_| !matches!(url.mode, Mode::Sentinel { .. }));
        Ok(Self {
            nodes: Mutex::new(
                known
                    .map(|node| (node.address.clone(), node.clone()))
                    .collect(),
            ),
            shards: RwLock::new(shards),
            mode: url.mode,
            dialer,
            seeds,
            discovered: Notify::new(),
            doubted: Notify::new(),
        })
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.mode, Mode::Cluster)
    }

    /// The server that holds `key`. Waits only for the first discovery.
    pub async fn locate(&self, key: &[u8], deadline: Instant) -> Result<Arc<Node>, Fault> {
        if self.shards.read().is_none() {
            let discovered = pin!(self.discovered.notified());
            if self.shards.read().is_none() {
                let _ = timeout_at(deadline, discovered).await;
            }
        }
        let shards = self.shards.read();
        let shards = shards
            .as_ref()
            .ok_or(Cause::TimedOut)?
            .as_ref()
            .map_err(Fault::clone)?;
        let slot = if self.is_cluster() { slot(key) } else { 0 };
        let shard = shards.get(shards.partition_point(|(slots, _)| *slots.end() < slot));
        let (_, node) = shard
            .filter(|(slots, _)| slots.contains(&slot))
            .ok_or(Cause::Down)?;
        Ok(node.clone())
    }

    /// The server at an address that `source` gave. An empty host is the source's own.
    pub fn node(&self, mut address: Address, source: &Node) -> Result<Arc<Node>, Fault> {
        if address.host.is_empty() {
            address.host.clone_from(&source.address.host);
        }
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.get(&address) {
            return Ok(node.clone());
        }
        let node = self.dialer.node(address.clone())?;
        nodes.insert(address, node.clone());
        Ok(node)
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().values().cloned().collect()
    }

    /// Asks for a discovery soon.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    /// Keeps the map current. It asks even while all seems well, because a primary that was
    /// replaced goes on taking writes until it is told.
    pub async fn watch(&self) -> Infallible {
        let pause = match self.mode {
            Mode::Standalone => return std::future::pending().await,
            Mode::Sentinel { .. } => Duration::from_millis(400),
            Mode::Cluster => Duration::from_secs(2),
        };
        let mut seeds = self.seeds.clone();
        loop {
            let found = self.discover(&mut seeds).await;
            if found.is_err() {
                self.doubt();
            }
            self.adopt(found);
            sleep(Duration::from_millis(100)).await;
            let _ = timeout(pause, self.doubted.notified()).await;
        }
    }

    fn adopt(&self, found: Result<Shards, Fault>) {
        if let Ok(shards) = &found {
            self.nodes
                .lock()
                .retain(|_, node| shards.iter().any(|(_, owner)| Arc::ptr_eq(owner, node)));
        }
        let mut shards = self.shards.write();
        // A map stays in use while nobody can be asked for a newer one.
        if found.is_ok() || !matches!(*shards, Some(Ok(_))) {
            *shards = Some(found);
        }
        self.discovered.notify_waiters();
    }

    /// Asks the sources in turn, each a little after the one before, so that a frozen one costs no
    /// whole deadline. The one that answers is asked first next time.
    async fn discover(&self, seeds: &mut [Arc<Node>]) -> Result<Shards, Fault> {
        let mut sources = seeds.to_vec();
        // Sentinels keep their order, so that one view of a failover is followed and not several.
        if self.is_cluster() {
            sources.extend(self.nodes());
            fastrand::shuffle(&mut sources);
            sources.sort_by_key(|source| source.breaker.is_open());
        }
        let asks = sources.iter().zip(0..).map(|(source, turn)| async move {
            sleep(self.dialer.timeout / 5 * turn).await;
            let shards = self
                .ask(source)
                .await
                .inspect_err(|fault| source.report(fault));
            Ok::<_, Fault>((source, shards?))
        });
        let ((source, shards), _) = select_ok(asks.map(Box::pin)).await?;
        seeds.sort_by_key(|seed| !Arc::ptr_eq(seed, source));
        Ok(shards)
    }

    async fn ask(&self, source: &Node) -> Result<Shards, Fault> {
        let deadline = Instant::now() + self.dialer.timeout;
        if let Mode::Sentinel { name, .. } = &self.mode {
            let mut cmd = redis::cmd("SENTINEL");
            cmd.arg("get-master-addr-by-name").arg(name);
            let primary =
                parse::<Option<_>>(source.send(&cmd, Lane::Log, Frame::Bare, deadline).await?)?;
            let unknown = || {
                Fault::new(
                    Cause::Down,
                    format_args!("this sentinel knows no primary named {name:?}"),
                )
            };
            let (host, port) = primary.ok_or_else(unknown)?;
            return Ok(vec![(
                ALL_SLOTS,
                self.node(Address { host, port }, source)?,
            )]);
        }
        let mut cmd = redis::cmd("CLUSTER");
        cmd.arg("SLOTS");
        let mut shards = Shards::new();
        for range in
            parse::<Vec<Vec<Value>>>(source.send(&cmd, Lane::Log, Frame::Bare, deadline).await?)?
        {
            let [first, last, Value::Array(primary), ..] = &range[..] else {
                continue;
            };
            let [host, port, ..] = &primary[..] else {
                continue;
            };
            let host = parse::<Option<String>>(host.clone())?.unwrap_or_default();
            let node = self.node(
                Address {
                    host,
                    port: parse(port.clone())?,
                },
                source,
            )?;
            shards.push((parse(first.clone())?..=parse(last.clone())?, node));
        }
        shards.sort_by_key(|(slots, _)| *slots.start());
        if shards.is_empty() {
            Err(Fault::new(Cause::Down, "it knows no slots"))
        } else {
            Ok(shards)
        }
    }
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Result<T, Fault> {
    // The parser's message would quote the value, which may be somebody's cached data.
    T::from_redis_value(value).map_err(|_| Cause::Unexpected.into())
}

/// Every key of this crate has one pair of braces.
fn slot(key: &[u8]) -> u16 {
    let tag = key.split(|byte| b"{}".contains(byte)).nth(1).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(tag) % 16384
}
