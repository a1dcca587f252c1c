//! One server: its connections and its breaker.

use std::{sync::Arc, time::Duration};

use redis::{
    Cmd, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, Value, io::tcp::TcpSettings,
};
use tokio::time::Instant;

use super::{
    Tls,
    breaker::Breaker,
    fault::{Cause, Fault, FaultLog},
    link::{Frame, Link, OnTimeout},
    script::Call,
    url::Address,
};

/// Which connection a call takes. The log has its own, so that no heartbeat waits behind big entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Entries,
    Log,
}

/// Everything but the address that it takes to reach a server.
#[derive(Clone)]
pub(super) struct Dialer {
    pub login: RedisConnectionInfo,
    pub tls: Option<Tls>,
    pub timeout: Duration,
}

impl Dialer {
    pub fn node(&self, address: Address) -> Result<Arc<Node>, Fault> {
        let Address { host, port } = address.clone();
        let target = match self.tls {
            Some(_) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            None => ConnectionAddr::Tcp(host, port),
        };
        let info = target
            .into_connection_info()?
            .set_redis_settings(self.login.clone())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match &self.tls {
            Some(tls) => tls.client(info)?,
            None => redis::Client::open(info)?,
        };
        let link = || Link::new(client.clone(), self.connect_timeout());
        let (entries, log) = (link(), link());
        Ok(Arc::new(Node {
            address,
            client,
            breaker: Breaker::default(),
            faults: FaultLog::default(),
            entries,
            log,
        }))
    }

    /// A handshake takes several round trips, more with TLS.
    pub fn connect_timeout(&self) -> Duration {
        (4 * self.timeout).max(Duration::from_secs(1))
    }
}

pub(super) struct Node {
    pub address: Address,
    pub client: redis::Client,
    pub breaker: Breaker,
    faults: FaultLog,
    entries: Link,
    log: Link,
}

impl Node {
    pub async fn run(
        &self,
        call: &Call,
        lane: Lane,
        frame: Frame<'_>,
        deadline: Instant,
    ) -> Result<Value, Fault> {
        match self.send(call.by_sha(), lane, frame, deadline).await {
            Err(fault) if fault.cause == Cause::NoScript => {
                tracing::info!(address = %self.address, "Redis lacks a script, which is sent again");
                self.send(&call.by_text(), lane, frame, deadline).await
            }
            result => result,
        }
    }

    pub async fn send(
        &self,
        cmd: &Cmd,
        lane: Lane,
        frame: Frame<'_>,
        deadline: Instant,
    ) -> Result<Value, Fault> {
        match lane {
            Lane::Entries => {
                self.entries
                    .send(cmd, frame, deadline, OnTimeout::Doubt)
                    .await
            }
            Lane::Log => {
                self.log
                    .send(cmd, frame, deadline, OnTimeout::Reconnect)
                    .await
            }
        }
    }

    pub fn report(&self, fault: &Fault) {
        self.faults.report(&self.address, fault);
    }

    /// What a call gets while the breaker is open.
    pub fn skipped(&self) -> Fault {
        Fault::new(
            Cause::BreakerOpen,
            format_args!("{} {}", self.address, self.faults.last()),
        )
    }

    /// Closes the breaker if the server takes a write. `DEL` is one that a full server takes too.
    pub async fn probe(&self, deadline: Instant) {
        let mut delete = redis::cmd("DEL");
        delete.arg(self.breaker.probe_key());
        match self
            .entries
            .send(&delete, Frame::Bare, deadline, OnTimeout::Reconnect)
            .await
        {
            Err(fault) if fault.cause.trips_breaker() => self.report(&fault),
            _ => {
                self.breaker.close();
                self.faults.recovered(&self.address);
            }
        }
    }
}
