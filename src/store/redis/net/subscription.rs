//! A connection that listens to one channel.

use std::{convert::Infallible, sync::Arc, time::Duration};

use redis::cmd;
use tokio::{sync::Notify, time::sleep};

use super::{
    Links,
    deadline::within,
    resp::{self, Item},
    stream::{self, Replies, Sink, Stream},
    thread::Task,
    traffic::Traffic,
};
use crate::store::redis::fault::{Cause, Fault};

const PING_PAUSE: Duration = Duration::from_secs(1);

/// Unsubscribes when it is dropped.
pub(in crate::store::redis) struct Subscription(Task<()>);

impl Subscription {
    /// `hear` is called with each message, on the I/O thread.
    ///
    /// The outer error is a failure to connect, and the inner one a failure to subscribe.
    pub async fn open(
        links: &Arc<Links>,
        channel: String,
        hear: impl Fn(&[u8]) + Send + 'static,
    ) -> Result<Result<Self, Fault>, Fault> {
        let this = links.clone();
        let open = async move {
            let (dialer, patience) = (&this.dialer, this.dialer.connect_timeout());
            let mut stream = dialer.dial(&this.address, Traffic::default()).await?;
            let subscribe = async { Ok(stream.exchange(cmd("SUBSCRIBE").arg(channel)).await??) };
            if let Err(fault) = within(patience, subscribe).await {
                return Ok(Err(fault));
            }
            Ok(Ok(Self(Task::spawn(async move {
                let (Stream { replies, sink }, pong) = (stream, Notify::new());
                tokio::select! {
                    biased;
                    _ = listen(replies, hear, &pong) => {}
                    _ = ping(sink, patience, &pong) => {}
                    () = this.demoted.notified() => {}
                }
            }))))
        };
        links.dialer.thread.run(open).await
    }

    /// Waits until the connection is lost, or the server has become a replica.
    pub async fn ended(self) {
        let _ = self.0.await;
    }

    /// Whether `message` arrives within the connect timeout, which is also the limit for a `PING`.
    pub async fn delivers(
        links: &Links,
        message: impl Future<Output = ()> + Send + 'static,
    ) -> bool {
        let wait = within(links.dialer.connect_timeout(), async {
            message.await;
            Ok(())
        });
        links.dialer.thread.run(wait).await.is_ok()
    }
}

/// Gives each message to `hear`. Any other reply is to a `PING`, which the user may lack the right
/// for.
async fn listen(
    mut replies: Replies,
    hear: impl Fn(&[u8]),
    pong: &Notify,
) -> Result<Infallible, Fault> {
    loop {
        let reply = replies.next(1).await?;
        if let Some(message) = message(&reply) {
            hear(message);
            continue;
        }
        match resp::value(&mut &reply[..])?
            .extract_error()
            .map_err(Fault::from)
        {
            Err(fault) if fault.cause != Cause::Forbidden => return Err(fault),
            _ => pong.notify_one(),
        }
    }
}

fn message(mut reply: &[u8]) -> Option<&[u8]> {
    let mut item = || resp::item(&mut reply).ok()?;
    match [item()?, item()?, item()?, item()?] {
        [
            Item::Array(3),
            Item::Bulk(b"message"),
            _,
            Item::Bulk(message),
        ] => Some(message),
        _ => None,
    }
}

/// A connection that only listens would never notice that its peer has gone silent.
async fn ping(mut sink: Sink, patience: Duration, pong: &Notify) -> Result<Infallible, Fault> {
    loop {
        sleep(PING_PAUSE).await;
        let round_trip = async {
            stream::send(&mut sink, &cmd("PING")).await?;
            pong.notified().await;
            Ok(())
        };
        within(patience, round_trip).await?;
    }
}
