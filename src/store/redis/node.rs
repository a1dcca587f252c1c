//! One server: its connections and its breaker.

use std::sync::Arc;

use redis::Value;

use super::{
    batch::Batches,
    breaker::Breaker,
    call::{Call, Packed},
    codec::refusal,
    fault::{Cause, Fault, FaultLog},
    net::{Dialer, Lane, Links},
    url::Address,
};

pub(super) struct Node {
    pub address: Address,
    pub links: Links,
    pub batches: Batches,
    pub breaker: Breaker,
    faults: FaultLog,
}

impl Node {
    pub fn new(dialer: &Dialer, address: Address) -> Arc<Self> {
        Arc::new(Self {
            links: Links::new(dialer.clone(), address.clone()),
            address,
            batches: Batches::default(),
            breaker: Breaker::default(),
            faults: FaultLog::default(),
        })
    }

    /// Makes one round trip, and gives each call's reply or refusal.
    pub async fn send(
        &self,
        calls: &[Arc<Call>],
        lane: Lane,
        merges: bool,
    ) -> Result<Vec<Value>, Fault> {
        let packed = Packed::new(calls, merges);
        Ok(packed.unpack(self.links.send(&packed.pipeline(), lane).await?))
    }

    /// Runs a call on this very server, past its breaker and uncounted.
    pub async fn run(&self, call: Call, lane: Lane) -> Result<Value, Fault> {
        let mut replies = self.send(&[Arc::new(call)], lane, false).await?;
        refusal(replies.pop().unwrap_or(Value::Nil))
    }

    /// Sends a command that is about the server, not about a key.
    pub async fn ask(&self, words: &[&str]) -> Result<Value, Fault> {
        self.run(Call::plain(words), Lane::Log).await
    }

    pub fn report(&self, fault: &Fault) {
        self.faults.report(&self.address, fault);
    }

    /// What a call gets while the breaker is open.
    pub fn skipped(&self) -> Fault {
        let outage = self.faults.outage();
        Fault::new(
            Cause::BreakerOpen(outage.kind()),
            format_args!("{} {}", self.address, outage.describe()),
        )
    }

    /// Closes the breaker if the server takes a write. `DEL` is one that a full server takes too.
    pub async fn probe(&self) {
        let delete = Call::plain(&["DEL"]).arg(self.breaker.probe_key());
        match self.run(delete, Lane::Entries).await {
            Err(fault) if fault.cause.trips_breaker() => self.report(&fault),
            _ => {
                self.breaker.close();
                self.faults.recovered(&self.address);
            }
        }
    }
}
