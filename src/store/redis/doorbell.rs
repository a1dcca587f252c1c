//! The subscription that turns published messages into rings.
//!
//! A server may accept `SUBSCRIBE` and still deliver nothing: publishing may be refused, or a proxy
//! may send it elsewhere. So a process publishes a test message, and its waiters poll until that
//! arrives.
//!
//! Each test reaches every process. If all sent their own, the cost would grow with the square of
//! the fleet, so one that has heard another's sends none.

use std::{
    convert::Infallible,
    ptr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    RedisStore, codec,
    fault::{Cause, Fault},
    net::within,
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

impl RedisStore {
    pub(super) async fn listen(&self, doorbell: &Doorbell) -> Infallible {
        // The task that listened before may have been dropped with its runtime.
        self.hears_rings.store(false, Relaxed);
        let mut pause = RETRY_PAUSE;
        loop {
            let mut longest = MAX_RETRY_PAUSE;
            // The log's server publishes most. If it is being skipped any other will do, since a
            // cluster relays every message.
            let best = self.topology.locate(self.keys.log[0].as_bytes()).await;
            let nodes = best.into_iter().chain(self.topology.nodes());
            if let Some(node) = nodes.min_by_key(|node| node.breaker.is_open())
                && let Err(mut fault) = self.subscribe(&node, doorbell).await
            {
                // A refusal may look like a failure, since some proxies refuse by hanging up.
                if fault.cause == Cause::NoPubSub {
                    match answers(&node).await {
                        Ok(()) => longest = MAX_REFUSED_PAUSE,
                        Err(failing) => fault = failing,
                    }
                }
                node.report(&fault);
            }
            if self.hears_rings.swap(false, Relaxed) {
                doorbell(Ring::Missed);
                pause = RETRY_PAUSE / 10;
            }
            pause = pause.min(longest);
            sleep(pause).await;
            pause *= 2;
        }
    }

    /// Calls `doorbell` until the subscription is lost or fails its test, or the server is no longer
    /// a primary. It rings [`Ring::Missed`] once the first test has passed.
    pub(super) async fn subscribe(&self, node: &Node, doorbell: &Doorbell) -> Result<(), Fault> {
        // Dials take turns, and the log's connection is needed more than this one.
        answers(node).await?;
        let tested = Arc::new(Notify::new());
        let (ring, test) = (doorbell.clone(), tested.clone());
        let hear = move |message: &[u8]| match codec::parse_ring(message) {
            Some(heard) => ring(heard),
            None if message == codec::TEST_RING.as_bytes() => test.notify_one(),
            None => {}
        };
        let mut listener = node.links.subscribe(&self.keys.channel, hear).await?;
        let check = async {
            let mut test_at = Instant::now();
            while self.topology.nodes().iter().any(|it| ptr::eq(&**it, node)) {
                if Instant::now() >= test_at && self.passes(node, &tested).await? {
                    if !self.hears_rings.swap(true, Relaxed) {
                        doorbell(Ring::Missed);
                    }
                    test_at = Instant::now() + TEST_PAUSE;
                }
                sleep(CHECK_PAUSE).await;
            }
            Ok(())
        };
        tokio::select! {
            _ = listener.join_next() => Ok(()),
            () = self.publish_refused.notified() => Err(Fault::new(Cause::NoPubSub, "PUBLISH is refused")),
            outcome = check => outcome,
        }
    }

    /// Sends a test, unless one has arrived since the last. `false` means that it could not be sent,
    /// which says nothing about pub/sub.
    async fn passes(&self, node: &Node, tested: &Notify) -> Result<bool, Fault> {
        if tested.notified().now_or_never().is_some() {
            return Ok(true);
        }
        // The release of a lease that nobody holds always rings, and changes nothing.
        let call = script::RELEASE.call(&[format!("{}:scratch", self.keys.log[0])]);
        let call = call.arg((&self.keys.channel, codec::TEST_RING, "nobody"));
        let Ok(()) = self.send(call).await else {
            return Ok(false);
        };
        let lost = || Fault::new(Cause::NoPubSub, "a published message did not arrive");
        let arrived = within(node.links.patience(), tested.notified()).await;
        arrived.map(|()| true).ok_or_else(lost)
    }
}

async fn answers(node: &Node) -> Result<(), Fault> {
    match node.ask::<()>(&["PING"]).await {
        Err(failing) if failing.cause.trips_breaker() => Err(failing),
        _ => Ok(()),
    }
}
