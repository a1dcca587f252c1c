//! Which server holds which slot. A standalone server, or Sentinel's primary, holds them all.

use std::{
    collections::HashMap, convert::Infallible, ops::RangeInclusive, sync::Arc, time::Duration,
};

use futures_util::future::{join_all, select_ok};
use parking_lot::{Mutex, RwLock};
use redis::Value;
use tokio::{
    sync::{Notify, OnceCell},
    time::{sleep, timeout},
};

use super::{
    codec::{Keys, parse},
    fault::{Cause, Fault},
    net::Dialer,
    node::{Monitor, Node},
    url::{Address, Mode, Url},
};
use crate::{
    observe::{Count, Level, Meter},
    store::{Doorbell, Ring},
};

const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;
const MAX_STAGGER: Duration = Duration::from_millis(200);
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// Enough keys to find one for a shard that holds a single slot.
const CANDIDATES: u32 = 1 << 18;

/// Sorted by slot.
type Shards = Vec<(RangeInclusive<u16>, Arc<Node>)>;

pub(super) struct Topology {
    mode: Mode,
    pub dialer: Dialer,
    pub monitor: Arc<Monitor>,
    /// Never empty. The one that answered last is first.
    seeds: Mutex<Vec<Arc<Node>>>,
    nodes: Mutex<Vec<Arc<Node>>>,
    shards: RwLock<Result<Shards, Fault>>,
    /// Set once the first discovery has ended, well or not.
    discovered: OnceCell<()>,
}

impl Topology {
    pub fn new(url: Url, dialer: Dialer, meter: Arc<Meter>) -> Self {
        let monitor = Arc::new(Monitor {
            meter,
            doubted: Notify::new(),
            tripped: Notify::new(),
        });
        let seeds = |dialer| {
            let seeds = url.seeds.iter().cloned();
            Vec::from_iter(seeds.map(|seed| Node::new(seed, &dialer, &monitor)))
        };
        let (seeds, nodes) = match &url.mode {
            Mode::Sentinel { login, .. } => (seeds(dialer.with_login(login.clone())), Vec::new()),
            _ => (seeds(dialer.clone()).into_iter().map(|it| (it.clone(), it))).unzip(),
        };
        Self {
            mode: url.mode,
            dialer,
            monitor,
            seeds: Mutex::new(seeds),
            nodes: Mutex::new(nodes),
            shards: RwLock::new(Err(Cause::Down.into())),
            discovered: OnceCell::new(),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.mode, Mode::Cluster)
    }

    /// The server that holds `key`. Waits only for the first discovery.
    pub async fn locate(&self, key: &[u8]) -> Result<Arc<Node>, Fault> {
        self.first_discovery().await;
        self.owner(key)
    }

    pub fn owner(&self, key: &[u8]) -> Result<Arc<Node>, Fault> {
        let shards = self.shards.read();
        let shards = shards.as_ref().map_err(Fault::clone)?;
        let slot = if self.is_cluster() { slot(key) } else { 0 };
        let shard = shards.get(shards.partition_point(|(slots, _)| *slots.end() < slot));
        let shard = shard.filter(|(slots, _)| slots.contains(&slot));
        Ok(shard.ok_or(Cause::Down)?.1.clone())
    }

    /// Each primary, with a key of its own that nothing else uses.
    pub async fn primaries(&self, keys: &Keys) -> Result<Vec<(Arc<Node>, String)>, Fault> {
        self.first_discovery().await;
        let (mut unseen, mut found) = (self.shards.read().clone()?, Vec::new());
        for key in (0..CANDIDATES).map(|number| keys.scratch(number)) {
            let slot = slot(key.as_bytes());
            if let Some((_, node)) = unseen.iter().find(|it| it.0.contains(&slot)).cloned() {
                unseen.retain(|(_, other)| !Arc::ptr_eq(other, &node));
                found.push((node, key));
            } else if unseen.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    /// How many slots no server holds.
    #[cfg(feature = "cli")]
    pub fn missing_slots(&self) -> usize {
        let shards = self.shards.read();
        let held = shards.iter().flatten().map(|(slots, _)| slots.len());
        ALL_SLOTS.len().saturating_sub(held.sum())
    }

    /// The server at an address that `source` gave. An empty host is the source's own.
    pub fn node(&self, mut address: Address, source: &Node) -> Arc<Node> {
        if let (Address::Tcp(host, _), Address::Tcp(own, _)) = (&mut address, &source.address)
            && host.is_empty()
        {
            own.clone_into(host);
        }
        let mut nodes = self.nodes.lock();
        let known = nodes.iter().find(|it| it.address == address).cloned();
        known.unwrap_or_else(|| {
            let node = Node::new(address, &self.dialer, &self.monitor);
            nodes.push(node.clone());
            node
        })
    }

    /// The servers that are in use.
    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().clone()
    }

    /// The servers whose breaker is open.
    pub fn skipped(&self) -> Vec<Arc<Node>> {
        Vec::from_iter(self.nodes().into_iter().filter(|it| it.breaker.is_open()))
    }

    /// Asks for the map of slots to be refreshed soon.
    pub fn doubt(&self) {
        self.monitor.doubted.notify_one();
    }

    /// Probes the servers whose breaker is open.
    pub async fn probe(&self, doorbell: &Doorbell) -> Infallible {
        let mut before = 0;
        loop {
            let open = self.skipped();
            (self.monitor.meter).level(Level::OpenBreakers, || open.len() as f64);
            if open.len() != before {
                // Nobody should go on waiting for a ring from a server that is gone.
                doorbell(Ring::Missed);
                before = open.len();
            }
            if open.is_empty() {
                self.monitor.tripped.notified().await;
                continue;
            }
            self.doubt();
            join_all(open.iter().map(|node| node.probe())).await;
            if open.iter().all(|node| node.breaker.is_open()) {
                sleep(PROBE_PAUSE).await;
            }
        }
    }

    /// Keeps the map current. It asks even while all seems well, because a primary that was
    /// replaced goes on taking writes until it is told.
    pub async fn watch(&self) -> Infallible {
        let pause = match self.mode {
            Mode::Standalone => return std::future::pending().await,
            Mode::Sentinel { .. } => Duration::from_millis(400),
            Mode::Cluster => Duration::from_secs(2),
        };
        self.first_discovery().await;
        loop {
            sleep(Duration::from_millis(100)).await;
            let _ = timeout(pause, self.monitor.doubted.notified()).await;
            self.refresh().await;
        }
    }

    async fn first_discovery(&self) {
        if !self.discovered.initialized() {
            Box::pin(self.discovered.get_or_init(|| self.refresh())).await;
        }
    }

    async fn refresh(&self) {
        match self.discover().await {
            Ok(shards) => {
                (self.nodes.lock()).retain(|node| shards.iter().any(|it| Arc::ptr_eq(&it.1, node)));
                *self.shards.write() = Ok(shards);
            }
            Err(fault) => {
                // A map stays in use while nobody can be asked for a newer one. Without one no call
                // is sent, so only this count shows the outage.
                if let Err(last) = &mut *self.shards.write() {
                    *last = fault;
                    self.monitor.meter.count(Count::RedisErrors);
                }
                self.doubt();
            }
        }
    }

    /// Asks the sources in turn, each a little after the one before, so that a frozen one costs no
    /// whole deadline. The one that answers is asked first next time.
    async fn discover(&self) -> Result<Shards, Fault> {
        let mut sources = self.seeds.lock().clone();
        // Sentinels are not shuffled, so that one sentinel's view of a failover is followed.
        if self.is_cluster() {
            sources.extend(self.nodes());
            fastrand::shuffle(&mut sources);
            sources.sort_by_key(|source| source.breaker.is_open());
        }
        let stagger = (self.dialer.timeout / 5).min(MAX_STAGGER);
        let asks = sources.iter().zip(0..).map(|(source, turn)| async move {
            // All are asked within one timeout, since the first requests wait for the outcome.
            if turn > 0 {
                sleep(stagger * turn.min(5)).await;
            }
            let shards = match &self.mode {
                Mode::Standalone => vec![(ALL_SLOTS, source.clone())],
                Mode::Sentinel { name, .. } => vec![(ALL_SLOTS, self.primary(source, name).await?)],
                Mode::Cluster => (self.slots(source).await).inspect_err(|it| source.report(it))?,
            };
            Ok::<_, Fault>((source, shards))
        });
        let ((source, shards), _) = select_ok(asks.map(Box::pin)).await?;
        let mut seeds = self.seeds.lock();
        seeds.sort_by_key(|seed| !Arc::ptr_eq(seed, source));
        Ok(shards)
    }

    /// The server that `sentinel` names, if that server agrees: a sentinel that missed a failover
    /// goes on naming the old primary.
    async fn primary(&self, sentinel: &Node, name: &str) -> Result<Arc<Node>, Fault> {
        let question = ["SENTINEL", "get-master-addr-by-name", name];
        let unknown = || Fault::new(Cause::Down, format!("it knows no primary named {name:?}"));
        let named =
            (sentinel.ask(&question).await).and_then(|it: Option<_>| it.ok_or_else(unknown));
        let (host, port) = named.inspect_err(|fault| sentinel.report(fault))?;
        let node = self.node(Address::Tcp(host, port), sentinel);
        // `HELLO` tells the role as `ROLE` does, and needs no ACL right.
        match node.ask::<HashMap<String, Value>>(&["HELLO"]).await {
            Ok(hello) if hello.get("role") == Some(&Value::BulkString("replica".into())) => {
                let fault = Fault::new(Cause::NamesReplica, &node.address);
                sentinel.report(&fault);
                Err(fault)
            }
            Err(fault) if fault.cause.trips_breaker() => {
                node.report(&fault);
                Err(fault)
            }
            _ => Ok(node),
        }
    }

    async fn slots(&self, source: &Node) -> Result<Shards, Fault> {
        let mut shards = Shards::new();
        for range in source.ask::<Vec<Vec<Value>>>(&["CLUSTER", "SLOTS"]).await? {
            if let [first, last, Value::Array(primary), ..] = &range[..]
                && let [host, port, ..] = &primary[..]
            {
                let host = parse::<Option<String>>(host.clone())?.unwrap_or_default();
                let node = self.node(Address::Tcp(host, parse(port.clone())?), source);
                shards.push((parse(first.clone())?..=parse(last.clone())?, node));
            }
        }
        shards.sort_by_key(|(slots, _)| *slots.start());
        let none = || Fault::new(Cause::Down, "it knows no slots");
        Some(shards).filter(|it| !it.is_empty()).ok_or_else(none)
    }
}

/// The Cluster slot of `key`. Assumes one pair of braces, as in this crate's keys, or none, as in
/// its channel.
fn slot(key: &[u8]) -> u16 {
    let tag = key.split(|byte| b"{}".contains(byte)).nth(1).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(tag) % 16384
}
