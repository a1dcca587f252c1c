//! A connection that listens to one channel.

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::StreamExt;
use redis::{Value, aio::PubSub};
use tokio::time::sleep;

use super::{Links, deadline::within, thread::Task, traffic::Traffic};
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
            let log_in = |login, stream| async move { PubSub::new(&login, stream).await };
            let connection = dialer.dial(&this.address, Traffic::default(), log_in);
            let (mut sink, messages) = connection.await?.split();
            let subscribe = async { Ok(sink.subscribe(channel).await?) };
            if let Err(fault) = within(patience, subscribe).await {
                return Ok(Err(fault));
            }
            // A connection that only listens would never notice that its peer has gone silent.
            let ping = async move {
                loop {
                    sleep(PING_PAUSE).await;
                    let pong = async { Ok(sink.ping::<Value>().await?) };
                    match within(patience, pong).await {
                        Err(fault) if fault.cause != Cause::Forbidden => break,
                        _ => {}
                    }
                }
            };
            let listen = messages.for_each(move |message| {
                hear(message.get_payload_bytes());
                ready(())
            });
            Ok(Ok(Self(Task::spawn(async move {
                tokio::select! {
                    () = listen => {}
                    () = ping => {}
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
