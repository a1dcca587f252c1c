//! What a cluster and a sentinel group both need to know about a replica.

use super::{RedisServer, eventually};

impl RedisServer {
    /// Waits until this replica has a copy of its primary's data and follows its writes.
    pub async fn wait_for_replication(&self) {
        eventually("the replica is in step with its primary", async || {
            self.info("master_link_status").await.as_deref() == Some("up")
        })
        .await;
    }
}
