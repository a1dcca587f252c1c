//! Checks that every primary takes writes. Breakers cannot tell, as an idle process makes no calls.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::{
    client::{Client, Urgency},
    fault::Fault,
    net::Lane,
    node::Node,
    script,
};

/// Enough keys to find one for a shard that holds a single slot.
const CANDIDATES: u32 = 1 << 18;

impl Client {
    /// Each primary, with a key of its own that nothing else uses.
    pub async fn primaries(&self) -> Result<Vec<(Arc<Node>, String)>, Fault> {
        let keys = (0..CANDIDATES).map(|number| self.keys.scratch(number));
        self.topology.primaries(keys).await
    }

    pub async fn health(self: &Arc<Self>) -> Result<(), Fault> {
        let primaries = self.primaries().await?;
        let asks = primaries
            .iter()
            .map(|(node, key)| self.health_of(node, key));
        try_join_all(asks).await.map(drop)
    }

    async fn health_of(self: &Arc<Self>, node: &Node, key: &str) -> Result<(), Fault> {
        let call = script::HEALTH.call(&[key]);
        self.run::<()>(call, Lane::Entries, Urgency::Insist).await?;
        // Closes the breaker, or the next call could fail just after a report of good health.
        if node.breaker.is_open() {
            node.probe().await;
        }
        Ok(())
    }
}
