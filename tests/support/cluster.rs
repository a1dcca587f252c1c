//! A Redis Cluster of three shards.

use std::{ops::RangeInclusive, ptr};

use super::{RedisServer, eventually};

const SHARDS: [RangeInclusive<u16>; 3] = [0..=5460, 5461..=10922, 10923..=16383];

#[rustfmt::skip]
const ARGS: &[&str] = &[
    "--cluster-enabled", "yes",
    "--cluster-node-timeout", "1000",
    // A shard that is down leaves the others serving.
    "--cluster-require-full-coverage", "no",
    // A replica may always take over, and stays with its shard.
    "--cluster-replica-validity-factor", "0",
    "--cluster-allow-replica-migration", "no",
];

/// Three primaries that share the slots evenly, each with a replica if asked.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<RedisServer>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(false, &[]).await
    }

    pub async fn start_with_replicas() -> Self {
        Self::start_with(true, &[]).await
    }

    /// Starts a cluster whose nodes all get the extra `args`.
    pub async fn start_with(replicas: bool, args: &[&str]) -> Self {
        let count = SHARDS.len() * if replicas { 2 } else { 1 };
        let mut nodes: Vec<RedisServer> = Vec::new();
        for epoch in 1..=count {
            let node = RedisServer::start_with(&[ARGS, args].concat()).await;
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch.to_string()])
                .await;
            nodes.push(node);
        }
        for (node, slots) in nodes.iter().zip(SHARDS) {
            let slots: Vec<String> = slots.map(|slot| slot.to_string()).collect();
            let mut command = vec!["CLUSTER", "ADDSLOTS"];
            command.extend(slots.iter().map(String::as_str));
            node.run(&command).await;
        }
        // Introducing every pair is quicker than waiting for gossip.
        for (index, node) in nodes.iter().enumerate() {
            for peer in &nodes[..index] {
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &peer.port().to_string()])
                    .await;
            }
        }
        for (primary, replica) in nodes.iter().zip(&nodes[SHARDS.len()..]) {
            let command = ["CLUSTER", "REPLICATE", &id_of(primary).await];
            eventually("a replica has met its primary", async || {
                replica.try_query::<()>(&command).await.is_ok()
            })
            .await;
        }
        let cluster = Self { nodes };
        for replica in &cluster.nodes[SHARDS.len()..] {
            replica.wait_for_replication().await;
        }
        cluster.settle().await;
        cluster
    }

    /// `redis+cluster://` with every node as a seed.
    pub fn url(&self) -> String {
        let seeds: Vec<_> = self.nodes.iter().map(RedisServer::address).collect();
        format!("redis+cluster://{}", seeds.join(","))
    }

    /// The three first primaries in slot order, then their replicas in the same order.
    pub fn nodes(&self) -> &[RedisServer] {
        &self.nodes
    }

    /// The nodes that own slots now.
    pub async fn primaries(&self) -> Vec<&RedisServer> {
        let members = self.members().await;
        let owners = members.iter().filter(|member| !member.slots.is_empty());
        owners.map(|member| self.node_at(member.port)).collect()
    }

    pub async fn slot_of(&self, key: &str) -> u16 {
        self.witness().query(&["CLUSTER", "KEYSLOT", key]).await
    }

    /// The primary that owns `key` now.
    pub async fn owner_of(&self, key: &str) -> &RedisServer {
        self.owner_of_slot(self.slot_of(key).await).await
    }

    pub async fn owner_of_slot(&self, slot: u16) -> &RedisServer {
        let members = self.members().await;
        let owner = members.iter().find(|member| member.owns(slot));
        self.node_at(owner.expect("every slot has an owner").port)
    }

    pub async fn replica_of(&self, primary: &RedisServer) -> &RedisServer {
        let members = self.members().await;
        let primary = members.iter().find(|member| member.port == primary.port());
        let id = &primary.expect("a node of this cluster").id;
        let replica = members.iter().find(|member| member.primary == *id);
        self.node_at(replica.expect("the primary has a replica").port)
    }

    /// Kills `primary` and waits until the cluster has elected its replica, which is returned.
    pub async fn fail_over(&self, primary: &RedisServer) -> &RedisServer {
        let replica = self.replica_of(primary).await;
        primary.kill();
        self.wait_for_promotion(replica).await;
        replica
    }

    /// Swaps `primary` and its replica, which is returned, as planned maintenance does: no write
    /// is lost and no connection closes.
    pub async fn switch_over(&self, primary: &RedisServer) -> &RedisServer {
        let replica = self.replica_of(primary).await;
        replica.wait_for_replication().await;
        replica.run(&["CLUSTER", "FAILOVER"]).await;
        self.wait_for_promotion(replica).await;
        replica
    }

    /// Moves `slots` and their keys to `target` one by one, so clients meet `ASK` and `MOVED`.
    pub async fn move_slots(&self, slots: RangeInclusive<u16>, target: &RedisServer) {
        let members = self.members().await;
        for slot in slots {
            let owner = members.iter().find(|member| member.owns(slot));
            let source = self.node_at(owner.expect("every slot has an owner").port);
            if !ptr::eq(source, target) {
                move_slot(&slot.to_string(), source, target).await;
            }
        }
        self.settle().await;
    }

    /// Begins to move `slot` to another primary, and leaves it at that, with its keys or without.
    pub async fn begin_move(&self, slot: u16, with_keys: bool) {
        let source = self.owner_of_slot(slot).await;
        let target = self.owner_of_slot((slot + 8192) % 16384).await;
        begin_move(&slot.to_string(), source, target).await;
        if with_keys {
            move_keys(&slot.to_string(), source, target).await;
        }
    }

    /// Waits until all running nodes serve and agree on who plays which part.
    pub async fn settle(&self) {
        eventually("the cluster's nodes agree", async || {
            let mut views = Vec::new();
            for node in self.running() {
                let info: String = node.query(&["CLUSTER", "INFO"]).await;
                if !info.contains("cluster_state:ok") {
                    return false;
                }
                views.push(members_seen_by(node).await);
            }
            let slots = views[0].iter().flat_map(|member| &member.slots);
            slots.map(ExactSizeIterator::len).sum::<usize>() == 16384
                && views.iter().all(|view| *view == views[0])
        })
        .await;
    }

    async fn wait_for_promotion(&self, replica: &RedisServer) {
        eventually("the replica is promoted", async || {
            replica.info("role").await.as_deref() == Some("master")
        })
        .await;
        self.settle().await;
    }

    fn running(&self) -> impl Iterator<Item = &RedisServer> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    fn witness(&self) -> &RedisServer {
        self.running().next().expect("a running node")
    }

    async fn members(&self) -> Vec<Member> {
        members_seen_by(self.witness()).await
    }

    fn node_at(&self, port: u16) -> &RedisServer {
        let node = self.nodes.iter().find(|node| node.port() == port);
        node.expect("a node of this cluster")
    }
}

impl RedisServer {
    /// Makes this cluster node a cluster of its own.
    pub async fn take_all_slots(&self) {
        let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
        let mut command = vec!["CLUSTER", "ADDSLOTS"];
        command.extend(slots.iter().map(String::as_str));
        self.run(&command).await;
        eventually("the node serves", async || {
            let info: String = self.query(&["CLUSTER", "INFO"]).await;
            info.contains("cluster_state:ok")
        })
        .await;
    }
}

async fn id_of(node: &RedisServer) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}

async fn move_slot(slot: &str, source: &RedisServer, target: &RedisServer) {
    begin_move(slot, source, target).await;
    move_keys(slot, source, target).await;
    set_slot(target, slot, "NODE", target).await;
    set_slot(source, slot, "NODE", target).await;
}

async fn set_slot(node: &RedisServer, slot: &str, state: &str, peer: &RedisServer) {
    node.run(&["CLUSTER", "SETSLOT", slot, state, &id_of(peer).await])
        .await;
}

async fn begin_move(slot: &str, source: &RedisServer, target: &RedisServer) {
    set_slot(target, slot, "IMPORTING", source).await;
    set_slot(source, slot, "MIGRATING", target).await;
}

async fn move_keys(slot: &str, source: &RedisServer, target: &RedisServer) {
    let port = target.port().to_string();
    loop {
        let keys: Vec<Vec<u8>> = source
            .query(&["CLUSTER", "GETKEYSINSLOT", slot, "100"])
            .await;
        if keys.is_empty() {
            break;
        }
        let mut connection = source.connect().await.expect("connect to the source");
        redis::cmd("MIGRATE")
            .arg(&["127.0.0.1", &port, "", "0", "5000"])
            .arg(&["AUTH2", "rig", "rig", "KEYS"])
            .arg(keys)
            .exec_async(&mut connection)
            .await
            .expect("migrate keys");
    }
}

/// A line of `CLUSTER NODES`.
#[derive(Debug, PartialEq)]
struct Member {
    id: String,
    port: u16,
    /// The id of the node that it replicates, or `-`.
    primary: String,
    slots: Vec<RangeInclusive<u16>>,
}

impl Member {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(' ').collect();
        let (address, _bus) = fields.get(1)?.split_once('@')?;
        // Slots in transit are written `[slot->-id]`, and fail to parse.
        let slots = fields.get(8..)?.iter().filter_map(|&range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse().ok()?..=last.parse().ok()?)
        });
        Some(Self {
            id: fields[0].to_owned(),
            port: address.rsplit_once(':')?.1.parse().ok()?,
            primary: fields[3].to_owned(),
            slots: slots.collect(),
        })
    }

    fn owns(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| range.contains(&slot))
    }
}

async fn members_seen_by(node: &RedisServer) -> Vec<Member> {
    let lines: String = node.query(&["CLUSTER", "NODES"]).await;
    let mut members: Vec<_> = lines
        .lines()
        .map(|line| Member::parse(line).unwrap_or_else(|| panic!("unreadable node: {line}")))
        .collect();
    members.sort_by_key(|member| member.port);
    members
}
