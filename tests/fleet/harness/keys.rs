//! What the crate keeps in Redis, as an operator sees it.

use super::{RedisServer, eventually};

pub const LOG: &str = "tca:default:{default}:log";
pub const STATE: &str = "tca:default:{default}:state";
pub const ADDITIONS: &str = "tca:default:{default}:additions";
pub const REGISTER: &str = "tca:default:{default}:register";

pub async fn keys(redis: &RedisServer, pattern: &str) -> Vec<String> {
    redis.query(&["KEYS", pattern]).await
}

pub async fn entries(redis: &RedisServer) -> Vec<String> {
    keys(redis, "tca:*}").await
}

pub async fn leases(redis: &RedisServer) -> Vec<String> {
    keys(redis, "tca:*:lease").await
}

pub fn only(mut keys: Vec<String>) -> String {
    assert_eq!(keys.len(), 1, "{keys:?}");
    keys.remove(0)
}

/// Waits until a process has found the one lease held, which leaves a mark on it.
pub async fn until_awaited(redis: &RedisServer) {
    let lease = only(leases(redis).await);
    eventually("a process waits for the lease", async || {
        let holder: Option<String> = redis.query(&["GET", &lease]).await;
        holder.is_some_and(|holder| holder.ends_with('!'))
    })
    .await;
}

pub async fn until_subscribed(redis: &RedisServer, processes: u64) {
    eventually("the processes listen for the doorbell", async || {
        let command = ["PUBSUB", "NUMSUB", "tca:default:doorbell"];
        redis.query::<(String, u64)>(&command).await.1 == processes
    })
    .await;
}

pub async fn registered(redis: &RedisServer) -> usize {
    let members: Vec<String> = redis.query(&["ZRANGE", REGISTER, "0", "-1"]).await;
    let is_process = |member: &&String| member.starts_with("process:");
    members.iter().filter(is_process).count()
}

/// How often `command` has run, inside scripts too.
pub async fn calls_of(redis: &RedisServer, command: &str) -> u64 {
    let stats = redis.info(&format!("cmdstat_{command}")).await;
    stats.map_or(0, |stats| {
        let calls = stats.split(['=', ',']).nth(1);
        calls.and_then(|it| it.parse().ok()).expect("calls=N")
    })
}
