//! Takes a call to the right server, past its breaker, and accounts for the outcome.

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
    /// Somebody waits for it.
    FailFast,
    /// It runs in the background, or only a real attempt means anything.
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

    /// Follows redirects, and gives the server that had the last word. An error means that no server
    /// was asked.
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

    /// Rings in place of a script that was not allowed to.
    async fn publish(&self, message: Vec<u8>) {
        let call = Call::plain("PUBLISH", &self.keys.channel).arg(message);
        if let Ok((node, Err(fault))) = self.route(&call, Lane::Entries, Urgency::FailFast).await
            && !fault.cause.trips_breaker()
        {
            node.report(&Fault::new(Cause::NoPubSub, fault));
            self.polling.doubt_rings();
        }
    }

    /// Sends a call whose reply may never be read, so with its script's text.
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
