//! Routes a call to its server, checks that server's breaker, and records the outcome.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::{FromRedisValue, Value};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    codec::{Keys, parse},
    fault::{Cause, Fault},
    net::Lane,
    node::Node,
    polling::Polling,
    script::{self, Call},
    topology::Topology,
};
use crate::{
    observe::{Count, Level, Meter, Timed},
    store::{Doorbell, Ring},
};

const PROBE_PAUSE: Duration = Duration::from_millis(250);
const MAX_REDIRECTS: usize = 4;
/// The pauses of a call whose keys are partly moved start at 2 ms and double: 254 ms in all.
const MAX_MIGRATION_PAUSES: usize = 7;

/// Whether an open breaker stops a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Fails at once if the breaker is open, because somebody waits for the call.
    FailFast,
    /// Ignores the breaker: for background calls, and those that must really try the server.
    Insist,
}

pub(super) struct Client {
    pub topology: Topology,
    pub keys: Keys,
    pub polling: Polling,
    meter: Arc<Meter>,
    tripped: Notify,
}

impl Client {
    pub fn new(topology: Topology, keys: Keys, meter: Arc<Meter>) -> Self {
        Self {
            topology,
            keys,
            polling: Polling::default(),
            meter,
            tripped: Notify::new(),
        }
    }

    /// Runs a call that somebody waits for.
    pub async fn send<T: FromRedisValue>(&self, call: Call, lane: Lane) -> Result<T, Fault> {
        self.run(call, lane, Urgency::FailFast).await
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        call: Call,
        lane: Lane,
        urgency: Urgency,
    ) -> Result<T, Fault> {
        let began = Instant::now();
        let (node, result) = self.route(&call, lane, urgency).await?;
        self.meter.time(Timed::RedisCall, began.elapsed());
        match &result {
            Ok(_) => node.breaker.succeeded(lane),
            Err(fault) if call.is_divisible() && fault.cause.wants_fewer_keys() => {}
            Err(fault) => self.failed(&node, lane, call.first_key(), fault),
        }
        let (reply, unrung) = script::split_unrung(result?);
        for message in unrung {
            Box::pin(self.publish(message)).await;
        }
        parse(reply)
    }

    /// Follows redirects, and gives the last server asked, with its reply. The outer error means
    /// that the call could not be sent: no server has the key, or its breaker is open.
    async fn route(
        &self,
        call: &Call,
        lane: Lane,
        urgency: Urgency,
    ) -> Result<(Arc<Node>, Result<Value, Fault>), Fault> {
        let mut node = self.topology.locate(call.first_key()).await?;
        let (mut asking, mut redirects, mut pauses) = (false, 0, 0);
        loop {
            if urgency == Urgency::FailFast && node.breaker.is_open() {
                return Err(node.skipped());
            }
            let result = node.run(call, lane, asking).await;
            match result.as_ref().map_err(|fault| &fault.cause) {
                Err(Cause::Moved { .. }) if !self.topology.is_cluster() => {
                    return Ok((node, Err(Cause::NotStandalone.into())));
                }
                Err(Cause::Moved { to, asking: ask }) if redirects < MAX_REDIRECTS => {
                    (node, asking) = (self.topology.node(to.clone(), &node), *ask);
                    self.topology.doubt();
                    redirects += 1;
                }
                Err(Cause::Migrating) if !call.is_divisible() && pauses < MAX_MIGRATION_PAUSES => {
                    sleep(Duration::from_millis(2 << pauses)).await;
                    pauses += 1;
                }
                _ => return Ok((node, result)),
            }
        }
    }

    /// Publishes a message that a script was not allowed to publish itself.
    async fn publish(&self, message: Vec<u8>) {
        let call = Call::plain("PUBLISH", &self.keys.channel).arg(message);
        if let Ok((node, Err(fault))) = self.route(&call, Lane::Entries, Urgency::FailFast).await
            && !fault.cause.trips_breaker()
        {
            node.report(&Fault::new(Cause::NoPubSub, fault));
            self.polling.doubt_rings();
        }
    }

    /// Sends a call and ignores the reply. It carries the script's text, as `NOSCRIPT` would go
    /// unseen.
    pub async fn send_blind(&self, call: Call) {
        if let Ok(node) = self.topology.locate(call.first_key()).await {
            let _ = node.links.send(call.by_text(), Lane::Entries, false).await;
        }
    }

    /// Accounts for a fault inside a reply that was otherwise good.
    pub async fn refused(&self, key: &[u8], fault: &Fault) {
        if let Ok(node) = self.topology.locate(key).await {
            self.failed(&node, Lane::Entries, key, fault);
        }
    }

    fn failed(&self, node: &Node, lane: Lane, key: &[u8], fault: &Fault) {
        self.meter.count(Count::RedisErrors);
        node.report(fault);
        if fault.cause.trips_breaker() {
            self.topology.doubt();
            if node.breaker.failed(lane, key) {
                self.tripped.notify_one();
            }
        }
    }

    pub fn open_breakers(&self) -> Vec<Arc<Node>> {
        self.topology
            .nodes()
            .into_iter()
            .filter(|node| node.breaker.is_open())
            .collect()
    }

    /// Probes the servers whose breaker is open.
    pub async fn probe(&self, doorbell: &Doorbell) -> Infallible {
        let mut before = 0;
        loop {
            let open = self.open_breakers();
            self.meter.level(Level::OpenBreakers, || open.len() as u64);
            if open.len() != before {
                // Nobody should go on waiting for a ring from a server that is gone.
                doorbell(Ring::Missed);
                before = open.len();
            }
            if open.is_empty() {
                self.tripped.notified().await;
                continue;
            }
            self.topology.doubt();
            join_all(open.iter().map(|node| node.probe())).await;
            if open.iter().all(|node| node.breaker.is_open()) {
                sleep(PROBE_PAUSE).await;
            }
        }
    }
}
