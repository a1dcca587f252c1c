//! Routes a call to its server, checks that server's breaker, and records the outcome.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use redis::{FromRedisValue, Value};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    call::Call,
    codec::{Keys, parse, refusal},
    fault::{Cause, Fault},
    net::Lane,
    node::Node,
    polling::Polling,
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
    /// Whether keys of different slots cannot share a command.
    pub is_sharded: AtomicBool,
    pub meter: Arc<Meter>,
    tripped: Notify,
}

impl Client {
    pub fn new(topology: Topology, keys: Keys, meter: Arc<Meter>) -> Self {
        Self {
            is_sharded: AtomicBool::new(topology.is_cluster()),
            topology,
            keys,
            polling: Polling::default(),
            meter,
            tripped: Notify::new(),
        }
    }

    /// Runs a call that somebody waits for.
    pub async fn send<T: FromRedisValue>(
        self: &Arc<Self>,
        call: Call,
        lane: Lane,
    ) -> Result<T, Fault> {
        self.run(call, lane, Urgency::FailFast).await
    }

    pub async fn run<T: FromRedisValue>(
        self: &Arc<Self>,
        call: Call,
        lane: Lane,
        urgency: Urgency,
    ) -> Result<T, Fault> {
        let mut call = Arc::new(call);
        let (node, result) = self.route(&mut call, lane, urgency).await?;
        match &result {
            Ok(_) => node.breaker.succeeded(lane),
            Err(fault) if call.is_divisible && fault.cause == Cause::Migrating => {}
            Err(fault) => self.failed(&node, lane, call.first_key(), fault),
        }
        match result? {
            Value::Array(items) if matches!(&items[..], [Value::SimpleString(it), ..] if it == "UNRUNG") =>
            {
                let (_, reply, messages): (Value, Value, Vec<Vec<u8>>) =
                    parse(Value::Array(items))?;
                join_all(
                    messages
                        .into_iter()
                        .map(|it| self.publish(it))
                        .map(Box::pin),
                )
                .await;
                parse(reply)
            }
            reply => parse(reply),
        }
    }

    /// Follows redirects, and gives the last server asked, with its reply or its refusal. The outer
    /// error means that none answered, and has been counted if the call was sent.
    async fn route(
        self: &Arc<Self>,
        call: &mut Arc<Call>,
        lane: Lane,
        urgency: Urgency,
    ) -> Result<(Arc<Node>, Result<Value, Fault>), Fault> {
        let mut node = self.topology.locate(call.first_key()).await?;
        let (mut asking, mut is_apart, mut redirects, mut pauses) = (false, false, 0, 0);
        loop {
            if urgency == Urgency::FailFast && node.breaker.is_open() {
                return Err(node.skipped());
            }
            let result = refusal(match lane {
                Lane::Entries if !asking => self.batched(&node, call.clone()).await?,
                _ => Box::pin(self.alone(&node, call.clone(), lane, asking)).await?,
            });
            match result.as_ref().map_err(|fault| &fault.cause) {
                Err(Cause::NoScript) if !call.by_text => Arc::make_mut(call).by_text = true,
                Err(Cause::CrossSlot) if !is_apart => {
                    self.is_sharded.store(true, Relaxed);
                    is_apart = true;
                }
                Err(Cause::Moved { .. }) if !self.topology.is_cluster() => {
                    return Ok((node, Err(Cause::NotStandalone.into())));
                }
                Err(Cause::Moved { to, asking: ask }) if redirects < MAX_REDIRECTS => {
                    (node, asking) = (self.topology.node(to.clone(), &node), *ask);
                    self.topology.doubt();
                    redirects += 1;
                }
                Err(Cause::Migrating) if !call.is_divisible && pauses < MAX_MIGRATION_PAUSES => {
                    sleep(Duration::from_millis(2 << pauses)).await;
                    pauses += 1;
                }
                _ => return Ok((node, result)),
            }
        }
    }

    /// `asking` is for a key whose slot is still on its way to the server.
    async fn alone(
        &self,
        node: &Node,
        call: Arc<Call>,
        lane: Lane,
        asking: bool,
    ) -> Result<Value, Fault> {
        let preface = asking.then(|| Arc::new(Call::plain(&["ASKING"])));
        let calls = Vec::from_iter(preface.into_iter().chain([call]));
        let replies = self.round_trip(node, &calls, lane, false).await;
        Ok(replies?.pop().unwrap_or(Value::Nil))
    }

    /// Sends `calls` together. For the stats and the breaker, they are one.
    pub async fn round_trip(
        &self,
        node: &Node,
        calls: &[Arc<Call>],
        lane: Lane,
        merges: bool,
    ) -> Result<Vec<Value>, Fault> {
        if calls.iter().any(|call| call.by_text) {
            tracing::info!(address = %node.address, "Redis lacks a script, which is sent again");
        }
        let began = Instant::now();
        let replies = node.send(calls, lane, merges).await;
        self.meter.time(Timed::RedisCall, began.elapsed());
        if let (Err(fault), Some(call)) = (&replies, calls.last()) {
            self.failed(node, lane, call.first_key(), fault);
        }
        replies
    }

    /// Publishes a message that a script was not allowed to publish itself.
    async fn publish(self: &Arc<Self>, message: Vec<u8>) {
        let call = &mut Arc::new(Call::plain(&["PUBLISH", &self.keys.channel]).arg(message));
        if let Ok((node, Err(fault))) = self.route(call, Lane::Entries, Urgency::FailFast).await
            && !fault.cause.trips_breaker()
        {
            node.report(&Fault::new(Cause::NoPubSub, fault));
            self.polling.doubt_rings();
        }
    }

    /// Tidies up after a failure, in a task and whatever the breaker says. The call carries its
    /// script's text, as `NOSCRIPT` would go unseen.
    pub fn send_blind(self: &Arc<Self>, call: Call) {
        let this = self.clone();
        tokio::spawn(async move {
            if let Ok(node) = this.topology.locate(call.first_key()).await {
                let _ = node.run(call.by_text(), Lane::Entries).await;
            }
        });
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
            self.meter.level(Level::OpenBreakers, || open.len() as f64);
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
