//! The connections to one server, each made on demand and made again once it is lost.

use std::{sync::Arc, time::Instant};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use redis::{RedisError, Value};
use tokio::sync::Notify;

use super::{
    Dialer, Lane, Request, connection::Connection, deadline::while_moving, resp, thread::Task,
    traffic::Lanes,
};
use crate::store::redis::{
    fault::{Cause, Fault},
    url::Address,
};

pub(in crate::store::redis) struct Links {
    pub(super) dialer: Dialer,
    pub(super) address: Address,
    slots: Mutex<[Slot; Lane::ALL.len()]>,
    traffic: Lanes,
    /// Notified when the server turns out to be a replica. Its name may lead to a new primary by
    /// then.
    pub(super) demoted: Notify,
}

#[derive(Default)]
struct Slot {
    /// Counts the slot's connections, so that an old one's late failure does not close a newer one.
    number: u64,
    connecting: Option<Connecting>,
    /// When a call first timed out, if none has been answered since.
    silent_since: Option<Instant>,
}

type Connecting = Shared<BoxFuture<'static, Result<Arc<Connection>, Fault>>>;

impl Links {
    pub fn new(dialer: Dialer, address: Address) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            address,
            slots: Mutex::default(),
            traffic: Lanes::default(),
            demoted: Notify::new(),
        })
    }

    /// Gives the reply of one command, or an array of those of several. An error of the first fails
    /// all.
    ///
    /// `asking` is for a key whose slot is still on its way to the server.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request,
        lane: Lane,
        asking: bool,
    ) -> Result<Value, Fault> {
        if asking {
            request = Request::of(&redis::cmd("ASKING")).then(&request);
        }
        let request = Arc::new(request);
        // Retried once, since only a call reveals that an idle connection was closed or its server
        // demoted.
        match self.attempt(&request, lane, asking).await? {
            Err(fault) if fault.cause.ends_connection() => {
                self.attempt(&request, lane, asking).await?
            }
            reply => reply,
        }
    }

    /// The outer error is a failure to connect.
    async fn attempt(
        self: &Arc<Self>,
        request: &Arc<Request>,
        lane: Lane,
        asking: bool,
    ) -> Result<Result<Value, Fault>, Fault> {
        let (number, connection) = match self.connected(lane) {
            Some(connected) => connected,
            None => Box::pin(self.connect(lane)).await?,
        };
        let sent = Instant::now();
        let reply = connection.call(request.clone()).await;
        let reply = reply.and_then(|bytes| parse(&bytes, request.commands, asking));

        let mut slots = self.slots.lock();
        let slot = &mut slots[lane as usize];
        match reply.as_ref().map_err(|fault| &fault.cause) {
            _ if slot.number != number => {}
            Err(Cause::ReadOnly) => {
                slots.iter_mut().for_each(Slot::close);
                self.demoted.notify_waiters();
            }
            Err(cause) if cause.ends_connection() => slot.close(),
            Err(Cause::TimedOut) => {
                // A read that timed out is followed by the release of its lease, which must not
                // overtake it. So its connection is given up only once a later call times out too.
                let again = *slot.silent_since.get_or_insert_with(Instant::now) <= sent;
                if again || lane != Lane::Entries {
                    slot.close();
                }
            }
            _ => slot.silent_since = None,
        }
        Ok(reply)
    }

    fn connected(&self, lane: Lane) -> Option<(u64, Arc<Connection>)> {
        let slot = &self.slots.lock()[lane as usize];
        let connection = slot.connecting.as_ref()?.peek()?.as_ref().ok()?;
        Some((slot.number, connection.clone()))
    }

    async fn connect(self: &Arc<Self>, lane: Lane) -> Result<(u64, Arc<Connection>), Fault> {
        let this = self.clone();
        let connect = async move {
            let (timeout, most) = (this.dialer.timeout, lane.most_timeouts());
            let (number, connecting) = this.connecting(lane);
            let moved = || this.traffic.ahead_of(lane);
            Ok((
                number,
                while_moving(timeout, most, moved, connecting).await?,
            ))
        };
        self.dialer.thread.run(connect).await
    }

    fn connecting(self: &Arc<Self>, lane: Lane) -> (u64, Connecting) {
        let slot = &mut self.slots.lock()[lane as usize];
        let number = slot.number;
        let connecting = slot.connecting.get_or_insert_with(|| {
            let (dialer, address) = (self.dialer.clone(), self.address.clone());
            let (links, traffic) = (Arc::downgrade(self), self.traffic.clone());
            // A task of its own, so that a handshake that outlasts its callers' deadlines
            // completes.
            let task = Task::spawn(async move {
                let connected = dialer.dial(&address, traffic.of(lane).clone()).await;
                if let (Err(_), Some(links)) = (&connected, links.upgrade()) {
                    let slot = &mut links.slots.lock()[lane as usize];
                    if slot.number == number {
                        slot.close();
                    }
                }
                Ok(Arc::new(Connection::new(
                    connected?,
                    lane,
                    traffic,
                    dialer.timeout,
                )))
            });
            async { task.await? }.boxed().shared()
        });
        (number, connecting.clone())
    }
}

impl Slot {
    /// Calls that are under way keep the old connection until they end.
    fn close(&mut self) {
        *self = Self {
            number: self.number + 1,
            ..Self::default()
        };
    }
}

fn parse(mut bytes: &[u8], commands: usize, asking: bool) -> Result<Value, Fault> {
    if asking {
        resp::value(&mut bytes)?;
    }
    let mut replies = resp::values(&mut bytes, commands - usize::from(asking))?;
    match &replies[..] {
        [Value::ServerError(error), ..] => Err(RedisError::from(error.clone()).into()),
        [_] => Ok(replies.swap_remove(0)),
        _ => Ok(Value::Array(replies)),
    }
}
