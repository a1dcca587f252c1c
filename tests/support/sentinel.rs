//! A primary and a replica, watched by three sentinels.

use std::collections::HashMap;

use super::{RedisServer, eventually};

/// A Sentinel group that can fail over as soon as it has started.
#[derive(Debug)]
pub struct Sentinel {
    sentinels: Vec<RedisServer>,
    servers: [RedisServer; 2],
}

impl Sentinel {
    /// The name by which the sentinels know the primary.
    pub const NAME: &str = "cache";

    pub async fn start() -> Self {
        let primary = RedisServer::start().await;
        let port = primary.port().to_string();
        let replica = RedisServer::start_with(&["--replicaof", "127.0.0.1", &port]).await;
        // A sentinel learns of replicas from the primary at once, and then only every ten seconds.
        replica.wait_for_replication().await;

        let mut sentinels = Vec::new();
        for _ in 0..3 {
            let sentinel = RedisServer::start_with(&["--sentinel"]).await;
            sentinel
                .run(&["SENTINEL", "MONITOR", Self::NAME, "127.0.0.1", &port, "2"])
                .await;
            // The second also sets how soon a split vote is held again.
            for setting in ["down-after-milliseconds", "failover-timeout"] {
                sentinel
                    .run(&["SENTINEL", "SET", Self::NAME, setting, "1000"])
                    .await;
            }
            sentinels.push(sentinel);
        }
        for sentinel in &sentinels {
            eventually("a sentinel knows the whole group", async || {
                let view = view_of(sentinel).await;
                view["num-other-sentinels"] == "2" && view["num-slaves"] == "1"
            })
            .await;
        }
        Self {
            sentinels,
            servers: [primary, replica],
        }
    }

    /// `redis+sentinel://` with every sentinel.
    pub fn url(&self) -> String {
        let sentinels: Vec<_> = self.sentinels.iter().map(RedisServer::address).collect();
        format!("redis+sentinel://{}/{}", sentinels.join(","), Self::NAME)
    }

    pub fn sentinels(&self) -> &[RedisServer] {
        &self.sentinels
    }

    /// The server that the sentinels name as primary now.
    pub async fn primary(&self) -> &RedisServer {
        self.roles().await.0
    }

    /// The other server.
    pub async fn replica(&self) -> &RedisServer {
        self.roles().await.1
    }

    /// Kills the primary and waits until the sentinels have elected the replica, which is returned.
    pub async fn fail_over(&self) -> &RedisServer {
        let (primary, replica) = self.roles().await;
        primary.kill();
        self.wait_for_promotion(replica).await;
        replica
    }

    /// Promotes the replica, which is returned, while the primary is up. The old primary goes on
    /// taking writes for some seconds, until the sentinels demote it.
    pub async fn switch_over(&self) -> &RedisServer {
        let replica = self.replica().await;
        let command = ["SENTINEL", "FAILOVER", Self::NAME];
        eventually("a sentinel finds the replica fit", async || {
            self.witness().try_query::<()>(&command).await.is_ok()
        })
        .await;
        self.wait_for_promotion(replica).await;
        replica
    }

    /// Waits until every running sentinel names `server` as primary.
    pub async fn wait_for_promotion(&self, server: &RedisServer) {
        for sentinel in self.running() {
            eventually("a sentinel names the new primary", async || {
                primary_port(sentinel).await == server.port()
            })
            .await;
        }
    }

    async fn roles(&self) -> (&RedisServer, &RedisServer) {
        let [first, second] = &self.servers;
        if primary_port(self.witness()).await == first.port() {
            (first, second)
        } else {
            (second, first)
        }
    }

    fn running(&self) -> impl Iterator<Item = &RedisServer> {
        self.sentinels.iter().filter(|it| it.is_running())
    }

    fn witness(&self) -> &RedisServer {
        self.running().next().expect("a running sentinel")
    }
}

async fn view_of(sentinel: &RedisServer) -> HashMap<String, String> {
    sentinel
        .query(&["SENTINEL", "MASTER", Sentinel::NAME])
        .await
}

async fn primary_port(sentinel: &RedisServer) -> u16 {
    let command = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::NAME];
    let (_host, port): (String, u16) = sentinel.query(&command).await;
    port
}
