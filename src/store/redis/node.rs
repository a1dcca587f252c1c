//! One server: its connections, its breaker, and the count of its calls.

use std::sync::Arc;

use redis::{FromRedisValue, Value};
use tokio::{sync::Notify, time::Instant};

use super::{
    batch::Batches,
    breaker::Breaker,
    call::{Call, Packed},
    codec::{parse, refusal},
    fault::Fault,
    net::{Dialer, Lane, Links},
    url::Address,
};
use crate::observe::{Count, Meter, Timed};

pub(super) struct Node {
    pub address: Address,
    pub links: Links,
    pub batches: Batches,
    pub breaker: Breaker,
    monitor: Arc<Monitor>,
}

/// Where all servers report to.
pub(super) struct Monitor {
    pub meter: Arc<Meter>,
    /// Notified when the map of slots may be out of date.
    pub doubted: Notify,
    /// Notified when a breaker opens.
    pub tripped: Notify,
}

impl Node {
    pub fn new(address: Address, dialer: &Dialer, monitor: &Arc<Monitor>) -> Arc<Self> {
        Arc::new(Self {
            links: Links::new(dialer.clone(), address.clone()),
            address,
            batches: Batches::default(),
            breaker: Breaker::default(),
            monitor: monitor.clone(),
        })
    }

    /// Gives each call's reply or refusal. For the stats and the breaker, the calls are one.
    pub async fn round_trip(&self, calls: &[Arc<Call>], merges: bool) -> Result<Vec<Value>, Fault> {
        let Some(last) = calls.last() else {
            return Ok(Vec::new());
        };
        if calls.iter().any(|call| call.by_text) {
            tracing::info!(address = %self.address, "Redis lacks a script, which is sent again");
        }
        let (began, packed) = (Instant::now(), Packed::new(calls, merges));
        let replies = self.links.send(&packed.pipeline(), last.lane).await;
        self.monitor.meter.time(Timed::RedisCall, began.elapsed());
        Ok(packed.unpack(replies.inspect_err(|fault| self.failed(last, fault))?))
    }

    /// `asking` is for a key whose slot is still on its way to this server.
    pub async fn alone(&self, call: Arc<Call>, asking: bool) -> Result<Value, Fault> {
        let preface = asking.then(|| Arc::new(Call::plain(&["ASKING"])));
        let calls = Vec::from_iter(preface.into_iter().chain([call]));
        Ok((self.round_trip(&calls, false).await?.pop()).unwrap_or(Value::Nil))
    }

    /// Runs a call on this very server, past its breaker and uncounted.
    pub async fn run<T: FromRedisValue>(&self, call: Call) -> Result<T, Fault> {
        let (lane, calls) = (call.lane, [Arc::new(call)]);
        let packed = Packed::new(&calls, false);
        let replies = self.links.send(&packed.pipeline(), lane).await?;
        parse(refusal(packed.unpack(replies).pop().unwrap_or(Value::Nil))?)
    }

    /// Sends a command that is about the server, not about a key.
    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, Fault> {
        self.run(Call::plain(words).on(Lane::Log)).await
    }

    pub fn report(&self, fault: &Fault) {
        self.breaker.report(&self.address, fault);
    }

    pub fn failed(&self, call: &Call, fault: &Fault) {
        self.monitor.meter.count(Count::RedisErrors);
        self.report(fault);
        if fault.cause.trips_breaker() {
            self.monitor.doubted.notify_one();
            if self.breaker.failed(call.lane, call.first_key()) {
                self.monitor.tripped.notify_one();
            }
        }
    }

    /// Closes an open breaker if the server takes a write. A full server takes `DEL` too.
    pub async fn probe(&self) {
        let Some(key) = self.breaker.probe_key() else {
            return;
        };
        match self.run::<()>(Call::plain(&["DEL"]).arg(key)).await {
            Err(fault) if fault.cause.trips_breaker() => self.report(&fault),
            _ => {
                self.breaker.close();
                tracing::info!(address = %self.address, "Redis is back");
            }
        }
    }
}
