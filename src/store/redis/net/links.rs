//! The connections to one server, each made on demand and made again once it is lost.

use std::{iter, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{Pipeline, RedisError, Value};
use tokio::sync::Notify;

use super::{
    Dialer, Lane,
    connection::{Connection, Failure},
    dialer::Socket,
    gate::Gate,
    traffic::Traffic,
};
use crate::store::redis::{
    fault::{Cause, Fault},
    url::Address,
};

pub(in crate::store::redis) struct Links {
    pub(super) server: Arc<Server>,
    /// Calls that are under way keep a connection that is taken out of here, until they end.
    connections: Mutex<[Option<Arc<Connection>>; Lane::ALL.len()]>,
}

/// What the connections to one server share.
pub(super) struct Server {
    address: Address,
    pub dialer: Dialer,
    pub gate: Gate,
    pub traffic: Arc<Traffic>,
    /// Notified when the server turns out to be a replica. Its name may lead to a new primary by
    /// then.
    pub demoted: Notify,
}

impl Server {
    pub async fn dial(&self) -> Result<Box<dyn Socket>, Fault> {
        let dial = self.dialer.dial(&self.address, &self.gate);
        Box::pin(self.gate.pass(dial)).await
    }
}

impl Links {
    pub fn new(dialer: Dialer, address: Address) -> Self {
        let server = Arc::new(Server {
            address,
            gate: Gate::new(dialer.timeout),
            dialer,
            traffic: Arc::default(),
            demoted: Notify::new(),
        });
        let connections = Mutex::default();
        Self {
            server,
            connections,
        }
    }

    /// Gives a reply for each command. Only a call reveals that a connection is dead or its server
    /// demoted, so it is then repeated on a new one, once.
    pub async fn send(&self, commands: &Pipeline, lane: Lane) -> Result<Vec<Value>, Fault> {
        let mut is_repeat = false;
        loop {
            let connection = self.connection(lane);
            let fault = match connection.call(commands).await {
                Ok(replies) => match ends_connection(&replies) {
                    Some(fault) => fault,
                    None => return Ok(replies),
                },
                Err(Failure::Server(fault)) => return Err(fault),
                Err(Failure::Connection(fault)) => fault,
            };
            self.close(&connection, lane, &fault);
            if is_repeat {
                self.server.gate.failed(&fault);
                return Err(fault);
            }
            is_repeat = true;
        }
    }

    fn connection(&self, lane: Lane) -> Arc<Connection> {
        let connection = &mut self.connections.lock()[lane as usize];
        connection.take_if(|it| it.has_ended());
        let open = || Arc::new(Connection::open(self.server.clone(), lane));
        connection.get_or_insert_with(open).clone()
    }

    /// An old connection's late failure closes no newer one.
    fn close(&self, failed: &Arc<Connection>, lane: Lane, fault: &Fault) {
        let mut connections = self.connections.lock();
        let closed = connections[lane as usize].take_if(|it| Arc::ptr_eq(it, failed));
        if closed.is_some() && fault.cause == Cause::ReadOnly {
            connections.fill(None);
            self.server.demoted.notify_waiters();
        }
    }

    /// How long the server may take over what is no call, such as the delivery of a message.
    pub fn patience(&self) -> Duration {
        self.server.gate.patience()
    }
}

/// The first refusal that a new connection may not get. A script gives its own inside its reply.
fn ends_connection(replies: &[Value]) -> Option<Fault> {
    let inside = |reply| iter::once(reply).chain(Value::as_sequence(reply).unwrap_or_default());
    replies.iter().flat_map(inside).find_map(|reply| {
        let Value::ServerError(error) = reply else {
            return None;
        };
        Some(Fault::from(RedisError::from(error.clone()))).filter(|it| it.cause.ends_connection())
    })
}
