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
use redis::{AsyncConnectionConfig, Cmd, RedisError, Value, aio::MultiplexedConnection};
use tokio::time::{Instant, timeout_at};

use super::fault::{Cause, Fault};

type Connecting = Shared<BoxFuture<'static, Result<MultiplexedConnection, Fault>>>;

pub(super) struct Link {
    client: redis::Client,
    connect_timeout: Duration,
    /// The attempt outlives its callers' deadlines, so that a slow handshake still completes. The
    /// number keeps a late failure from ending a newer connection.
    current: Mutex<(u64, Option<Connecting>)>,
}

/// What a missed deadline means for the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnTimeout {
    /// Other calls are using it, and it may only be busy.
    Keep,
    Reconnect,
}

impl Link {
    pub fn new(client: redis::Client, connect_timeout: Duration) -> Self {
        Self {
            client,
            connect_timeout,
            current: Mutex::default(),
        }
    }

    /// Sends a command, preceded by `ASKING` if `asking`. Tries twice, because the loss of an idle
    /// connection shows only when it is used.
    pub async fn send(
        &self,
        cmd: &Cmd,
        asking: bool,
        deadline: Instant,
        on_timeout: OnTimeout,
    ) -> Result<Value, Fault> {
        match self.attempt(cmd, asking, deadline, on_timeout).await {
            Err(fault) if fault.cause == Cause::Unreachable => {
                self.attempt(cmd, asking, deadline, on_timeout).await
            }
            result => result,
        }
    }

    async fn attempt(
        &self,
        cmd: &Cmd,
        asking: bool,
        deadline: Instant,
        on_timeout: OnTimeout,
    ) -> Result<Value, Fault> {
        let (number, connecting) = self.connecting();
        let connected = timeout_at(deadline, connecting)
            .await
            .map_err(|_| Cause::TimedOut)?;
        let mut connection = connected.inspect_err(|_| self.close(number))?;
        let exchange = async {
            if asking {
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(cmd.clone());
                Ok(connection
                    .send_packed_commands(&both, 0, 2)
                    .await?
                    .pop()
                    .unwrap_or(Value::Nil))
            } else {
                connection.send_packed_command(cmd).await
            }
        };
        let result = match timeout_at(deadline, exchange).await {
            Ok(Ok(Value::ServerError(error))) => Err(RedisError::from(error).into()),
            Ok(reply) => reply.map_err(Fault::from),
            Err(_) => Err(Cause::TimedOut.into()),
        };
        match result.as_ref().map_err(|fault| &fault.cause) {
            // After `READONLY` the name may lead to a new primary.
            Err(Cause::Unreachable | Cause::Login | Cause::ReadOnly) => self.close(number),
            Err(Cause::TimedOut) if on_timeout == OnTimeout::Reconnect => self.close(number),
            _ => {}
        }
        result
    }

    fn connecting(&self) -> (u64, Connecting) {
        let (number, current) = &mut *self.current.lock();
        let connecting = current.get_or_insert_with(|| {
            let client = self.client.clone();
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(self.connect_timeout))
                .set_response_timeout(None);
            let connect = async move {
                Ok(client
                    .get_multiplexed_async_connection_with_config(&config)
                    .await?)
            };
            connect.boxed().shared()
        });
        (*number, connecting.clone())
    }

    fn close(&self, number: u64) {
        let mut current = self.current.lock();
        if current.0 == number {
            *current = (number + 1, None);
        }
    }
}
