//! One server: its connections and its breaker.

use std::sync::Arc;

use redis::Value;

use super::{
    breaker::Breaker,
    fault::{Cause, Fault, FaultLog},
    net::{Dialer, Lane, Links, Request},
    script::Call,
    url::Address,
};

pub(super) struct Node {
    pub address: Address,
    pub links: Arc<Links>,
    pub breaker: Breaker,
    faults: FaultLog,
}

impl Node {
    pub fn new(dialer: &Dialer, address: Address) -> Arc<Self> {
        Arc::new(Self {
            links: Links::new(dialer.clone(), address.clone()),
            address,
            breaker: Breaker::default(),
            faults: FaultLog::default(),
        })
    }

    pub async fn run(&self, call: &Call, lane: Lane, asking: bool) -> Result<Value, Fault> {
        match self.links.send(call.by_sha(), lane, asking).await {
            Err(fault) if fault.cause == Cause::NoScript => {
                tracing::info!(address = %self.address, "Redis lacks a script, which is sent again");
                self.links.send(call.by_text(), lane, asking).await
            }
            result => result,
        }
    }

    /// Sends a command that is about the server, not about a key.
    pub async fn ask(&self, words: &[&str]) -> Result<Value, Fault> {
        let request = Request::of(redis::Cmd::new().arg(words));
        self.links.send(request, Lane::Log, false).await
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
        let delete = Request::of(redis::cmd("DEL").arg(self.breaker.probe_key()));
        match self.links.send(delete, Lane::Entries, false).await {
            Err(fault) if fault.cause.trips_breaker() => self.report(&fault),
            _ => {
                self.breaker.close();
                self.faults.recovered(&self.address);
            }
        }
    }
}
