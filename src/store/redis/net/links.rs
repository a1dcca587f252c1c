//! The connections to one server, each made on demand and made again once it is lost.

use std::sync::Arc;

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use redis::{
    Arg, AsyncConnectionConfig, Cmd, Pipeline, RedisError, Value, aio::MultiplexedConnection,
};
use tokio::{sync::Notify, time::Instant};

use super::{Dialer, Lane, deadline::while_moving, thread::Task, traffic::Traffic};
use crate::store::redis::{
    fault::{Cause, Fault},
    url::Address,
};

pub(in crate::store::redis) struct Links {
    pub(super) dialer: Dialer,
    pub(super) address: Address,
    slots: Mutex<[Slot; Lane::ALL.len()]>,
    traffic: [Traffic; Lane::ALL.len()],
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

type Connecting = Shared<BoxFuture<'static, Result<Connection, Fault>>>;

#[derive(Clone)]
struct Connection {
    multiplexed: MultiplexedConnection,
    traffic: Traffic,
    _driver: Arc<Task<()>>,
}

impl Links {
    pub fn new(dialer: Dialer, address: Address) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            address,
            slots: Mutex::default(),
            traffic: Default::default(),
            demoted: Notify::new(),
        })
    }

    /// Gives the reply of one command, or an array of those of several. An error of the first fails
    /// all.
    ///
    /// `asking` is for a key whose slot is still on its way to the server.
    pub async fn send(
        self: &Arc<Self>,
        commands: Arc<Pipeline>,
        lane: Lane,
        asking: bool,
    ) -> Result<Value, Fault> {
        let this = self.clone();
        let send = async move {
            // Retried once, since only a call reveals that an idle connection was closed or its
            // server demoted.
            match this.attempt(&commands, lane, asking).await? {
                Err(fault) if fault.cause.ends_connection() => {
                    this.attempt(&commands, lane, asking).await?
                }
                reply => reply,
            }
        };
        self.dialer.thread.run(send).await
    }

    /// The outer error is a failure to connect.
    async fn attempt(
        self: &Arc<Self>,
        commands: &Pipeline,
        lane: Lane,
        asking: bool,
    ) -> Result<Result<Value, Fault>, Fault> {
        let (timeout, most) = (self.dialer.timeout, lane.most_timeouts());
        let moved = || {
            let lanes = Lane::ALL.into_iter().filter(|&other| lane.waits_for(other));
            lanes.map(|lane| self.traffic[lane as usize].total()).sum()
        };
        let (number, connecting) = self.connecting(lane);
        let mut connection = while_moving(timeout, most, moved, connecting).await?;
        let sent = Instant::now();
        let reply = while_moving(timeout, most, moved, connection.exchange(commands, asking)).await;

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

    fn connecting(self: &Arc<Self>, lane: Lane) -> (u64, Connecting) {
        let slot = &mut self.slots.lock()[lane as usize];
        let number = slot.number;
        let connecting = slot.connecting.get_or_insert_with(|| {
            let (dialer, address) = (self.dialer.clone(), self.address.clone());
            let (links, traffic) = (Arc::downgrade(self), self.traffic[lane as usize].clone());
            // A task of its own, so that a handshake that outlasts its callers' deadlines
            // completes.
            let task = Task::spawn(async move {
                let connected = Connection::open(&dialer, &address, lane, traffic).await;
                if let (Err(_), Some(links)) = (&connected, links.upgrade()) {
                    let slot = &mut links.slots.lock()[lane as usize];
                    if slot.number == number {
                        slot.close();
                    }
                }
                connected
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

impl Connection {
    async fn open(
        dialer: &Dialer,
        address: &Address,
        lane: Lane,
        traffic: Traffic,
    ) -> Result<Self, Fault> {
        let log_in = |login, stream| async move {
            let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
            if let Some(calls) = lane.most_calls() {
                config = config.set_concurrency_limit(calls);
            }
            let (multiplexed, driver) =
                MultiplexedConnection::new_with_config(&login, stream, config).await?;
            Ok((multiplexed, Task::spawn(driver)))
        };
        let (multiplexed, driver) = dialer.dial(address, traffic.clone(), log_in).await?;
        Ok(Self {
            multiplexed,
            traffic,
            _driver: Arc::new(driver),
        })
    }

    async fn exchange(&mut self, commands: &Pipeline, asking: bool) -> Result<Value, Fault> {
        let count = commands.len();
        let mut replies = if asking {
            let mut all = redis::pipe();
            all.cmd("ASKING");
            for command in commands.cmd_iter() {
                all.add_command(command.clone());
            }
            self.multiplexed
                .send_packed_commands(&all, 1, count)
                .await?
        } else {
            self.multiplexed
                .send_packed_commands(commands, 0, count)
                .await?
        };
        let words = commands.cmd_iter().flat_map(Cmd::args_iter);
        let lens = words.map(|word| match word {
            Arg::Simple(word) => word.len(),
            _ => 0,
        });
        self.traffic.add(lens.sum());
        match &replies[..] {
            [Value::ServerError(error), ..] => Err(RedisError::from(error.clone()).into()),
            [_] => Ok(replies.swap_remove(0)),
            _ => Ok(Value::Array(replies)),
        }
    }
}
