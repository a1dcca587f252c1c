//! A connection that listens to one channel.

use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::{PubSub, PubSubSink};
use tokio::{task::JoinSet, time::sleep};

use super::{Links, deadline::within, gate::Gate};
use crate::store::redis::{
    fault::{Cause, Fault},
    url::login,
};

const PING_PAUSE: Duration = Duration::from_secs(1);

/// Unsubscribes when it is dropped. It has a task of its own, so that a flood of messages holds up
/// no heartbeat.
pub(in crate::store::redis) struct Subscription(JoinSet<()>);

impl Subscription {
    /// Calls `hear` with each message.
    ///
    /// The outer error is a failure to connect, and the inner one a failure to subscribe.
    pub async fn open(
        links: &Links,
        channel: &str,
        hear: impl Fn(&[u8]) + Send + 'static,
    ) -> Result<Result<Self, Fault>, Fault> {
        let server = links.server.clone();
        // The socket has logged in already.
        let connection = PubSub::new(&login("", ""), server.dial().await?).await?;
        let (mut sink, mut messages) = connection.split();
        match within(links.patience(), sink.subscribe(channel)).await {
            Some(Ok(())) => {}
            Some(Err(refusal)) => return Ok(Err(refusal.into())),
            None => return Ok(Err(Cause::TimedOut.into())),
        }
        let listen = async move {
            while let Some(message) = messages.next().await {
                hear(message.get_payload_bytes());
            }
        };
        Ok(Ok(Self(JoinSet::from_iter([async move {
            tokio::select! {
                () = listen => {}
                () = until_silent(sink, &server.gate) => {}
                () = server.demoted.notified() => {}
            }
        }]))))
    }

    /// Waits until the connection is lost, or the server has become a replica.
    pub async fn ended(mut self) {
        self.0.join_next().await;
    }
}

/// A connection that only listens would never notice that its peer has gone silent.
async fn until_silent(mut sink: PubSubSink, gate: &Gate) {
    loop {
        sleep(PING_PAUSE).await;
        let pong = within(gate.patience(), sink.ping::<()>()).await;
        match pong.map(|pong| pong.map_err(|error| Fault::from(error).cause)) {
            // The user may lack the right to ping.
            Some(Ok(()) | Err(Cause::Forbidden)) => {}
            _ => return,
        }
    }
}
