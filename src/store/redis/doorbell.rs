//! The subscription that turns published messages into rings.
//!
//! A server may accept `SUBSCRIBE` and still deliver nothing: publishing may be refused, or a proxy
//! may send it elsewhere. So a process publishes a test message, and its waiters poll until that
//! arrives.
//!
//! Each test reaches every process. If all sent their own, the cost would grow with the square of
//! the fleet, so one that has heard another's sends none.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    client::Client,
    codec,
    fault::{Cause, Fault},
    net::{Lane, Subscription, within},
    node::Node,
    script,
};
use crate::store::{Doorbell, Ring};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(800);
/// The longest pause before retrying a server that is up but has no working pub/sub.
const MAX_REFUSED_PAUSE: Duration = Duration::from_secs(10);
const CHECK_PAUSE: Duration = Duration::from_secs(1);
const TEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn listen(client: &Arc<Client>, doorbell: &Doorbell) -> Infallible {
    // The task that listened before may have been dropped with its runtime.
    client.polling.set_hears_rings(false);
    let mut pause = RETRY_PAUSE;
    loop {
        let mut longest = MAX_RETRY_PAUSE;
        if let Some(node) = choose(client).await
            && let Err(fault) = subscribe(client, &node, doorbell).await
        {
            node.report(&fault);
            if fault.cause == Cause::NoPubSub {
                longest = MAX_REFUSED_PAUSE;
            }
        }
        if client.polling.set_hears_rings(false) {
            doorbell(Ring::Missed);
            pause = RETRY_PAUSE / 10;
        }
        pause = pause.min(longest);
        sleep(pause).await;
        pause *= 2;
    }
}

/// Subscribes, and ends once a test message has come back.
#[cfg(feature = "cli")]
pub(super) async fn try_out(client: &Arc<Client>) -> Result<(), Fault> {
    let node = choose(client).await.ok_or(Cause::Down)?;
    let test = TestRing::default();
    let _subscription = test.subscribe(client, &node, |_| {}).await?;
    let round_trip = async {
        test.send(client).await?;
        test.arrival(&node).await
    };
    tokio::select! {
        biased;
        () = client.polling.doubted() => Err(Fault::new(Cause::NoPubSub, "PUBLISH is refused")),
        outcome = round_trip => outcome,
    }
}

/// Picks the server to subscribe to: the log's, which publishes most. If its breaker is open any
/// other will do, since a cluster relays every message.
async fn choose(client: &Arc<Client>) -> Option<Arc<Node>> {
    let best = client.topology.locate(client.keys.log[0].as_bytes()).await;
    best.into_iter()
        .chain(client.topology.nodes())
        .min_by_key(|node| node.breaker.is_open())
}

/// Calls `doorbell` until the subscription is lost or fails its test, or the server is no longer a
/// primary.
async fn subscribe(
    client: &Arc<Client>,
    node: &Arc<Node>,
    doorbell: &Doorbell,
) -> Result<(), Fault> {
    // Dials take turns, and the log's connection is needed more than this one.
    answers(node).await?;
    let test = TestRing::default();
    let ring = doorbell.clone();
    let subscription = test
        .subscribe(client, node, move |heard| ring(heard))
        .await?;
    let check = async {
        let mut test_at = Instant::now();
        while client.topology.has(node) {
            if Instant::now() >= test_at && test.passes(client, node).await? {
                if client.polling.set_hears_rings(true) {
                    doorbell(Ring::Missed);
                }
                test_at = Instant::now() + TEST_PAUSE;
            }
            sleep(CHECK_PAUSE).await;
        }
        Ok(())
    };
    tokio::select! {
        () = subscription.ended() => Ok(()),
        () = client.polling.doubted() => Err(Cause::NoPubSub.into()),
        outcome = check => outcome,
    }
}

/// Tells a server without pub/sub from one that is failing. Some proxies refuse by hanging up.
async fn blame(node: &Node, fault: Fault) -> Fault {
    let failing = answers(node).await.err();
    failing.unwrap_or_else(|| Fault::new(Cause::NoPubSub, fault))
}

async fn answers(node: &Node) -> Result<(), Fault> {
    match node.ask(&["PING"]).await {
        Err(failing) if failing.cause.trips_breaker() => Err(failing),
        _ => Ok(()),
    }
}

/// A message that takes the same way as a ring, and says nothing else.
#[derive(Default)]
struct TestRing {
    heard: Arc<Notify>,
}

impl TestRing {
    /// Listens for this message, and gives the real rings to `ring`.
    async fn subscribe(
        &self,
        client: &Arc<Client>,
        node: &Node,
        ring: impl Fn(Ring) + Send + Sync + 'static,
    ) -> Result<Subscription, Fault> {
        let test = self.heard.clone();
        let hear = move |message: &[u8]| match codec::parse_ring(message) {
            Some(heard) => ring(heard),
            None if message == codec::TEST_RING.as_bytes() => test.notify_one(),
            None => {}
        };
        match Subscription::open(&node.links, &client.keys.channel, hear).await? {
            Ok(subscription) => Ok(subscription),
            Err(fault) => Err(blame(node, fault).await),
        }
    }

    /// Sends a test, unless one has arrived since the last call. `false` means that it could not be
    /// sent, which says nothing about pub/sub.
    async fn passes(&self, client: &Arc<Client>, node: &Node) -> Result<bool, Fault> {
        if self.heard.notified().now_or_never().is_some() {
            return Ok(true);
        }
        match self.send(client).await {
            Ok(()) => self.arrival(node).await.map(|()| true),
            Err(_) => Ok(false),
        }
    }

    async fn send(&self, client: &Arc<Client>) -> Result<(), Fault> {
        let call = script::TEST_RING.call(&client.keys.log[..1]);
        let call = call.arg(&client.keys.channel).arg(codec::TEST_RING);
        client.send(call, Lane::Entries).await
    }

    async fn arrival(&self, node: &Node) -> Result<(), Fault> {
        if let Some(()) = within(node.links.patience(), self.heard.notified()).await {
            return Ok(());
        }
        let lost = Fault::new(Cause::TimedOut, "a published message did not arrive");
        Err(blame(node, lost).await)
    }
}
