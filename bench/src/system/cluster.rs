//! A private Redis Cluster of three shards.

use std::time::Duration;

use anyhow::{Result, bail};

use super::process::free_address;
use super::redis::Redis;

const SLOTS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

pub async fn start() -> Result<Vec<Redis>> {
    let mut nodes: Vec<Redis> = Vec::new();
    for (n, [first, last]) in SLOTS.into_iter().enumerate() {
        // The default, 10,000 above the client port, may not exist.
        let bus = free_address()?.port().to_string();
        let node = Redis::start_with(&["--cluster-enabled", "yes", "--cluster-port", &bus]).await?;
        let (port, epoch) = (node.addr.port().to_string(), (n + 1).to_string());
        let () = node.query(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch]).await?;
        let () = node
            .query(&["CLUSTER", "ADDSLOTSRANGE", first, last])
            .await?;
        for other in &nodes {
            let () = other
                .query(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus])
                .await?;
        }
        nodes.push(node);
    }
    for _ in 0..300 {
        let mut ready = true;
        for node in &nodes {
            let info: String = node.query(&["CLUSTER", "INFO"]).await?;
            ready &= info.contains("cluster_state:ok");
        }
        if ready {
            return Ok(nodes);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("the cluster did not form")
}
