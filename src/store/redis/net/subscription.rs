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

impl Links {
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
