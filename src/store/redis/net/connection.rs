//! One connection, which many calls share, and the task that dials and then drives it.

use std::{
    future::poll_fn,
    mem,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::{FutureExt, future::Shared};
use redis::{AsyncConnectionConfig, Pipeline, Value, aio::MultiplexedConnection};
use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
    task::AbortHandle,
};

use super::{Lane, deadline::while_moving, links::Server, pulse::Pulse};
use crate::store::redis::{
    fault::{Cause, Fault},
    url::login,
};

/// Closes when it is dropped.
pub(super) struct Connection {
    server: Arc<Server>,
    lane: Lane,
    dialled: Shared<oneshot::Receiver<Result<MultiplexedConnection, Fault>>>,
    pulse: Arc<Pulse>,
    task: AbortHandle,
    runtime: runtime::Id,
}

/// Why a call got no replies.
pub(super) enum Failure {
    /// A new connection would do no better.
    Server(Fault),
    Connection(Fault),
}

impl Connection {
    /// Dials in a task, so that a handshake that outlasts its callers' deadlines is not wasted.
    pub fn open(server: Arc<Server>, lane: Lane) -> Self {
        let ((report, dialled), pulse) = (oneshot::channel(), Arc::<Pulse>::default());
        let mut life = Box::pin(live(server.clone(), lane, pulse.clone(), report));
        let own = pulse.clone();
        let task = tokio::spawn(poll_fn(move |cx| {
            own.waker.register(cx.waker());
            own.turns.fetch_add(1, Relaxed);
            life.as_mut().poll(cx)
        }));
        Self {
            server,
            lane,
            dialled: dialled.shared(),
            pulse,
            task: task.abort_handle(),
            runtime: Handle::current().id(),
        }
    }

    /// Whether the dial has failed, the server has hung up, or the task's runtime is gone.
    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// Once written, the commands run even if this future is dropped or times out.
    pub async fn call(&self, commands: &Pipeline) -> Result<Vec<Value>, Failure> {
        let mut connection = match self.dialled.peek() {
            Some(Ok(Ok(connection))) => connection.clone(),
            _ => Box::pin(self.until_dialled()).await?,
        };
        self.pulse.ask();
        let replies = pin!(connection.send_packed_commands(commands, 0, commands.len()));
        match self.wait(|| false, replies).await? {
            Some(replies) => replies.map_err(|error| Failure::Connection(error.into())),
            None if self.pulse.is_dead(self.server.gate.patience()) => {
                Err(Failure::Connection(Cause::TimedOut.into()))
            }
            None => Err(Failure::Server(Cause::TimedOut.into())),
        }
    }

    async fn until_dialled(&self) -> Result<MultiplexedConnection, Failure> {
        let gate = &self.server.gate;
        let longest = (self.server.dialer.timeout).saturating_mul(Lane::Log.most_timeouts());
        let is_excused = || gate.expects_credentials(longest);
        self.pulse.waker.wake();
        match self.wait(is_excused, self.dialled.clone()).await? {
            Some(dialled) => dialled.map_err(|_| stopped())?.map_err(Failure::Server),
            None => Err(Failure::Server(gate.too_slow())),
        }
    }

    /// Waits for what the task brings about, or gives `None` at the deadline. Time in which the
    /// task got no turn is not the server's. But another runtime may never give it one again, so
    /// there the connection is given up.
    async fn wait<T>(
        &self,
        is_excused: impl Fn() -> bool,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Failure> {
        let (mut seen, mut lags_elsewhere) = (self.pulse.turns.load(Relaxed), false);
        let is_excused = || {
            let lags = mem::replace(&mut seen, self.pulse.turns.load(Relaxed)) == seen;
            self.pulse.waker.wake();
            let is_here = self.runtime == Handle::current().id();
            lags_elsewhere |= lags && !is_here;
            (lags && is_here) || is_excused()
        };
        let moved = || self.server.moved[self.lane as usize].load(Relaxed);
        let (timeout, most) = (self.server.dialer.timeout, self.lane.most_timeouts());
        match while_moving(timeout, most, moved, is_excused, work).await {
            None if lags_elsewhere => Err(stopped()),
            outcome => Ok(outcome),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn stopped() -> Failure {
    let detail = "the runtime that made the connection has stopped";
    Failure::Connection(Fault::new(Cause::Unreachable, detail))
}

async fn live(
    server: Arc<Server>,
    lane: Lane,
    pulse: Arc<Pulse>,
    report: oneshot::Sender<Result<MultiplexedConnection, Fault>>,
) {
    let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
    if let Some(most) = lane.most_calls() {
        config = config.set_concurrency_limit(most);
    }
    // The socket has logged in already.
    let no_login = login("", "");
    let connect = async {
        let socket = pulse.watch(server.dial().await?, move |bytes| server.count(lane, bytes));
        Ok(MultiplexedConnection::new_with_config(&no_login, socket, config).await?)
    };
    match connect.await {
        Ok((connection, driver)) => {
            let _ = report.send(Ok(connection));
            driver.await;
        }
        Err(fault) => drop(report.send(Err(fault))),
    }
}
