//! The connections to one server, each made on demand and made again once it is lost.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::StreamExt;
use parking_lot::Mutex;
use redis::{
    Pipeline, RedisError, Value,
    aio::{PubSub, PubSubSink},
};
use tokio::{sync::Notify, task::JoinSet, time::sleep};

use super::{
    Dialer, Lane,
    connection::{Connection, Failure},
    deadline::{BYTES_PER_TIMEOUT, within},
    dialer::Socket,
    gate::Gate,
};
use crate::store::redis::{
    fault::{Cause, Fault},
    url::{Address, login},
};

const PING_PAUSE: Duration = Duration::from_secs(1);

pub(in crate::store::redis) struct Links {
    server: Arc<Server>,
    /// Calls that are under way keep a connection that is taken out of here, until they end.
    connections: Mutex<[Option<Arc<Connection>>; Lane::COUNT]>,
}

/// What the connections to one server share.
pub(super) struct Server {
    address: Address,
    pub dialer: Dialer,
    pub gate: Gate,
    /// For each lane, the bytes that have moved and explain why a call on it is late.
    pub moved: [AtomicU64; Lane::COUNT],
    /// Notified when it turns out to be a replica. Its name may lead to a new primary by then.
    demoted: Notify,
}

impl Server {
    pub async fn dial(&self) -> Result<Box<dyn Socket>, Fault> {
        let dial = self.dialer.dial(&self.address, &self.gate);
        let socket = Box::pin(self.gate.pass(dial)).await?;
        // Dials take turns, so each one that ends earns those behind it a new timeout.
        (self.moved.iter()).for_each(|it| _ = it.fetch_add(BYTES_PER_TIMEOUT, Relaxed));
        Ok(socket)
    }

    /// A transfer may fill the network's queues, where small calls wait too.
    pub fn count(&self, lane: Lane, bytes: u64) {
        let small = lane.is_bulk().then_some([Lane::Entries, Lane::Log]);
        for lane in small.into_iter().flatten().chain([lane]) {
            self.moved[lane as usize].fetch_add(bytes, Relaxed);
        }
    }
}

impl Links {
    pub fn new(dialer: Dialer, address: Address) -> Self {
        Self {
            server: Arc::new(Server {
                address,
                gate: Gate::new(dialer.timeout),
                dialer,
                moved: Default::default(),
                demoted: Notify::new(),
            }),
            connections: Mutex::default(),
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

    /// Calls `hear` with each message, in a task, so that a flood of them holds up no heartbeat. It
    /// ends when the connection is lost or the server has become a replica.
    pub async fn subscribe(
        &self,
        channel: &str,
        hear: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Result<JoinSet<()>, Fault> {
        let server = self.server.clone();
        // The socket has logged in already.
        let connection = PubSub::new(&login("", ""), server.dial().await?).await?;
        let (mut sink, messages) = connection.split();
        let subscribed = within(self.patience(), sink.subscribe(channel)).await;
        let subscribed = subscribed.map_or(Err(Cause::TimedOut.into()), |it| Ok(it?));
        subscribed.map_err(|fault: Fault| Fault::new(Cause::NoPubSub, fault))?;
        let messages = messages.map(move |message| hear(message.get_payload_bytes()));
        Ok(JoinSet::from_iter([async move {
            tokio::select! {
                () = messages.collect() => {}
                () = until_silent(sink, &server.gate) => {}
                () = server.demoted.notified() => {}
            }
        }]))
    }
}

/// A connection that only listens would never notice that its peer has gone silent.
async fn until_silent(mut sink: PubSubSink, gate: &Gate) {
    while let Some(pong) = within(gate.patience(), sink.ping::<()>()).await
        // The user may lack the right to ping.
        && let Ok(()) | Err(Cause::Forbidden) = pong.map_err(|error| Fault::from(error).cause)
    {
        sleep(PING_PAUSE).await;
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
