//! The subscription that turns published messages into rings.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::{
    client::Client,
    codec::{self, Keys},
    fault::{Cause, Fault},
    node::Node,
};
use crate::store::{Doorbell, Ring};

const PING_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(800);

pub(super) async fn listen(client: &Client, keys: &Keys, doorbell: &Doorbell) -> Infallible {
    let mut pause = RETRY_PAUSE;
    loop {
        if let Some(node) = choose(client, keys).await {
            match subscription(client, keys, &node, doorbell).await {
                Ok(()) => {
                    doorbell(Ring::Missed);
                    pause = RETRY_PAUSE / 10;
                }
                Err(fault) => node.report(&fault),
            }
        }
        sleep(pause).await;
        pause = (2 * pause).min(MAX_RETRY_PAUSE);
    }
}

/// The log's server, which rings most. A cluster relays every message, so any other will do.
async fn choose(client: &Client, keys: &Keys) -> Option<Arc<Node>> {
    let best = client
        .topology
        .locate(keys.log[0].as_bytes(), client.deadline())
        .await
        .ok();
    best.into_iter()
        .chain(client.topology.nodes())
        .min_by_key(|node| node.breaker.is_open())
}

/// Subscribes, and rings until the connection is lost or the server is no longer a primary.
async fn subscription(
    client: &Client,
    keys: &Keys,
    node: &Arc<Node>,
    doorbell: &Doorbell,
) -> Result<(), Fault> {
    let patience = client.topology.dialer.connect_timeout();
    let subscribe = async {
        let (mut sink, messages) = node.client.get_async_pubsub().await?.split();
        sink.subscribe(&keys.channel).await?;
        Ok::<_, Fault>((sink, messages))
    };
    let (mut sink, messages) = timeout(patience, subscribe)
        .await
        .map_err(|_| Cause::TimedOut)??;
    doorbell(Ring::Missed);

    let ring = messages.for_each(|message| {
        codec::parse_ring(message.get_payload_bytes())
            .into_iter()
            .for_each(&**doorbell);
        std::future::ready(())
    });
    // A connection that only listens would never notice that its peer has gone silent.
    let ping = async {
        while client
            .topology
            .nodes()
            .iter()
            .any(|known| Arc::ptr_eq(known, node))
        {
            sleep(PING_PAUSE).await;
            if !matches!(
                timeout(patience, sink.ping::<redis::Value>()).await,
                Ok(Ok(_))
            ) {
                break;
            }
        }
    };
    futures_util::future::select(pin!(ring), pin!(ping)).await;
    Ok(())
}
