//! One connection to one server, made on demand and made again once it is lost.
//!
//! redis-rs's `ConnectionManager` does not fit: calls wait for its whole retry sequence, and neither
//! a timeout nor `READONLY` makes it reconnect.

use std::time::Duration;

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Cmd, RedisError, RedisResult, Value, aio::MultiplexedConnection,
};
use tokio::time::{Instant, timeout_at};

use super::fault::{Cause, Fault};

type Connecting = Shared<BoxFuture<'static, Result<MultiplexedConnection, Fault>>>;

pub(super) struct Link {
    client: redis::Client,
    connect_timeout: Duration,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    /// Keeps a late failure from ending a newer connection.
    number: u64,
    connecting: Option<Connecting>,
    /// When a call first timed out, if none has been answered since.
    silent_since: Option<Instant>,
}

/// What a missed deadline means for the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnTimeout {
    /// It may only be busy with other calls. It is given up once a later call times out too.
    Doubt,
    Reconnect,
}

/// What is sent around a command.
#[derive(Clone, Copy)]
pub(super) enum Frame<'a> {
    Bare,
    /// For a slot that is still on its way to the server.
    Asking,
    /// A transaction that goes on with this command. The reply is that of `EXEC`, even an error.
    Then(&'a Cmd),
}

impl Link {
    pub fn new(client: redis::Client, connect_timeout: Duration) -> Self {
        Self {
            client,
            connect_timeout,
            current: Mutex::default(),
        }
    }

    /// Tries twice, because the loss of an idle connection, or the failure
    /// of an earlier attempt to connect, shows only now.
    pub async fn send(
        &self,
        cmd: &Cmd,
        frame: Frame<'_>,
        deadline: Instant,
        on_timeout: OnTimeout,
    ) -> Result<Value, Fault> {
        match self.attempt(cmd, frame, deadline, on_timeout).await {
            Err(fault)
                if matches!(fault.cause, Cause::Unreachable | Cause::TimedOut)
                    && Instant::now() < deadline =>
            {
                self.attempt(cmd, frame, deadline, on_timeout).await
            }
            result => result,
        }
    }

    async fn attempt(
        &self,
        cmd: &Cmd,
        frame: Frame<'_>,
        deadline: Instant,
        on_timeout: OnTimeout,
    ) -> Result<Value, Fault> {
        let (sent, (number, connecting)) = (Instant::now(), self.connecting());
        let connected = timeout_at(deadline, connecting)
            .await
            .map_err(|_| Cause::TimedOut)?;
        let mut connection = connected.inspect_err(|_| self.current.lock().close(number))?;
        let result = match timeout_at(deadline, exchange(&mut connection, cmd, frame)).await {
            Ok(Ok(Value::ServerError(error))) if !matches!(frame, Frame::Then(_)) => {
                Err(RedisError::from(error).into())
            }
            Ok(reply) => reply.map_err(Fault::from),
            Err(_) => Err(Cause::TimedOut.into()),
        };
        let mut current = self.current.lock();
        let lost = match result.as_ref().map_err(|fault| &fault.cause) {
            _ if current.number != number => false,
            // After `READONLY` the name may lead to a new primary.
            Err(Cause::Unreachable | Cause::Login | Cause::ReadOnly) => true,
            Err(Cause::TimedOut) => {
                on_timeout == OnTimeout::Reconnect
                    || *current.silent_since.get_or_insert_with(Instant::now) <= sent
            }
            _ => {
                current.silent_since = None;
                false
            }
        };
        if lost {
            current.close(number);
        }
        result
    }

    fn connecting(&self) -> (u64, Connecting) {
        let current = &mut *self.current.lock();
        let connecting = current.connecting.get_or_insert_with(|| {
            let client = self.client.clone();
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(self.connect_timeout))
                .set_response_timeout(None);
            // A task of its own, so that a handshake that outlasts its callers' deadlines completes.
            let task = tokio::spawn(async move {
                Ok(client
                    .get_multiplexed_async_connection_with_config(&config)
                    .await?)
            });
            task.map(|joined| {
                joined.unwrap_or_else(|error| Err(Fault::new(Cause::Unreachable, error)))
            })
            .boxed()
            .shared()
        });
        (current.number, connecting.clone())
    }
}

async fn exchange(
    connection: &mut MultiplexedConnection,
    cmd: &Cmd,
    frame: Frame<'_>,
) -> RedisResult<Value> {
    let mut all = redis::pipe();
    match frame {
        Frame::Bare => return connection.send_packed_command(cmd).await,
        Frame::Asking => all.cmd("ASKING").add_command(cmd.clone()),
        Frame::Then(next) => all
            .cmd("MULTI")
            .add_command(cmd.clone())
            .add_command(next.clone())
            .cmd("EXEC"),
    };
    let mut last = connection
        .send_packed_commands(&all, all.len() - 1, 1)
        .await?;
    Ok(last.pop().unwrap_or(Value::Nil))
}

impl Current {
    fn close(&mut self, number: u64) {
        if self.number == number {
            *self = Self {
                number: number + 1,
                ..Self::default()
            };
        }
    }
}
