//! Takes a call to the right server, within its deadline and past the breaker.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::{FromRedisValue, Value};
use tokio::time::{Instant, sleep};

use super::{
    fault::{Cause, Fault},
    link::Frame,
    node::{Lane, Node},
    script::Call,
    topology::{Topology, parse},
};
use crate::{
    observe::{Count, Level, Meter, Timed},
    store::{Doorbell, Ring},
};

const PROBE_PAUSE: Duration = Duration::from_millis(250);
const MAX_REDIRECTS: usize = 4;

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
    meter: Arc<Meter>,
    tripped: tokio::sync::Notify,
}

impl Client {
    pub fn new(topology: Topology, meter: Arc<Meter>) -> Self {
        Self {
            topology,
            meter,
            tripped: tokio::sync::Notify::new(),
        }
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.topology.dialer.timeout
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        call: &Call,
        lane: Lane,
        urgency: Urgency,
    ) -> Result<T, Fault> {
        parse(self.run_until(call, lane, urgency, self.deadline()).await?)
    }

    pub async fn run_until(
        &self,
        call: &Call,
        lane: Lane,
        urgency: Urgency,
        deadline: Instant,
    ) -> Result<Value, Fault> {
        let mut node = self.topology.locate(call.first_key(), deadline).await?;
        let (began, mut frame, mut redirects) = (Instant::now(), call.frame(), 0);
        let result = loop {
            if urgency == Urgency::FailFast && node.breaker.is_open() {
                return Err(node.skipped());
            }
            let result = node.run(call, lane, frame, deadline).await;
            match result.as_ref().map_err(|fault| &fault.cause) {
                Err(Cause::Moved { .. }) if !self.topology.is_cluster() => {
                    break Err(Cause::NotStandalone.into());
                }
                Err(Cause::Moved { to, asking }) if redirects < MAX_REDIRECTS => {
                    node = self.topology.node(to.clone(), &node)?;
                    frame = if *asking { Frame::Asking } else { Frame::Bare };
                    self.topology.doubt();
                }
                Err(Cause::Migrating) if redirects < MAX_REDIRECTS => {
                    sleep(Duration::from_millis(2 << redirects)).await
                }
                _ => break result,
            }
            redirects += 1;
        };
        self.meter.time(Timed::RedisCall, began.elapsed());
        match &result {
            Ok(_) => node.breaker.succeeded(lane),
            Err(fault) => self.failed(&node, lane, call.first_key(), fault),
        }
        result
    }

    /// Sends a call whose reply may never be read, so with its script's text.
    pub async fn send_blind(&self, call: &Call) {
        if let Ok(node) = self
            .topology
            .locate(call.first_key(), self.deadline())
            .await
        {
            let _ = node
                .send(&call.by_text(), Lane::Entries, Frame::Bare, self.deadline())
                .await;
        }
    }

    /// Accounts for a fault inside a reply that was otherwise good.
    pub async fn refused(&self, key: &[u8], fault: &Fault) {
        if let Ok(node) = self.topology.locate(key, self.deadline()).await {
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
            join_all(open.iter().map(|node| node.probe(self.deadline()))).await;
            if open.iter().all(|node| node.breaker.is_open()) {
                sleep(PROBE_PAUSE).await;
            }
        }
    }
}
