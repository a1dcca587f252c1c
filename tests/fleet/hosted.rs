//! Redis behind a name, a proxy or a socket, and with limits that a host sets.

use tokio::task::{JoinSet, yield_now};
use tower_cache_aside::{Directive, Policy};

use crate::{batches::ask_all, harness::*};

#[tokio::test]
async fn every_connection_follows_a_switchover_behind_one_name() {
    let old = RedisServer::start().await;
    let new = RedisServer::start_with(&["--replicaof", "127.0.0.1", &old.port().to_string()]).await;
    new.wait_for_replication().await;
    let name = Relay::to(old.port()).await;
    // Without heartbeats, the entries' connection has to find out by itself.
    let [a] = fleet(quiet(&old).await.redis(name.url()).local_capacity(0));
    assert!(load_text(&a, "k", 300_000).await && !load_text(&a, "k", 300_000).await);
    until_subscribed(&old, 1).await;
    eventually("the replica has the entry", async || {
        !entries(&new).await.is_empty()
    })
    .await;

    new.run(&["REPLICAOF", "NO", "ONE"]).await;
    name.redirect(new.port());
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()])
        .await;
    for len in [10, 300_001] {
        assert!(load_text(&a, "k", len).await && !load_text(&a, "k", len).await);
    }
    assert_eq!((entries(&new).await.len(), a.stats().redis_errors), (3, 0));
    until_subscribed(&new, 1).await;
    until_subscribed(&old, 0).await;
}

#[tokio::test]
async fn a_sharded_server_behind_a_plain_url_stores_every_key() {
    let logs = Logs::capture();
    let redis = RedisServer::start_with(&["--cluster-enabled", "yes"]).await;
    redis.take_all_slots().await;
    let [a, b] = fleet(settings(redis.url()));
    until_in_touch(&a, &b).await;
    for len in [1, 70_000] {
        assert_eq!((ask_all(&a, len).await, ask_all(&b, len).await), (100, 0));
    }
    assert!(redis.info("errorstat_CROSSSLOT").await.is_some());
    assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0);
    assert_eq!(logs.lines_with("WARN"), [""; 0]);
}

#[tokio::test]
async fn a_call_that_was_refused_for_its_slots_is_not_merged_again() {
    let redis = RedisServer::start_with(&["--cluster-enabled", "yes"]).await;
    redis.take_all_slots().await;
    let [a, b] = fleet(settings(redis.url()));
    until_in_touch(&a, &b).await;
    // Two new keys in each turn of the runtime, so that a batch is open when the refusal comes.
    let mut asks = JoinSet::new();
    for _ in 0..200 {
        for (a, key) in [(); 2].map(|()| (a.clone(), new_key())) {
            asks.spawn(async move { get(&a, &key, 1).await });
        }
        yield_now().await;
    }
    asks.join_all().await;
    assert!(redis.info("errorstat_CROSSSLOT").await.is_some());
    assert_eq!(a.stats().redis_errors, 0);
}

#[tokio::test]
async fn an_entry_that_never_expires_is_shared_by_a_server_that_cuts_ttls() {
    const LONGEST_TTL: u64 = (1 << 28) - 1;
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let policy = Policy::logical_expire(HOUR).never_expire();
    assert_eq!(get_with(&a, "k", policy, Directive::new(), 1).await, 1);
    let entry = only(entries(&redis).await);
    let ttl: u64 = redis.query(&["TTL", &entry]).await;
    assert!(
        (LONGEST_TTL / 2..LONGEST_TTL).contains(&ttl),
        "{ttl} would be cut"
    );

    assert_eq!(get_with(&b, "k", policy, Directive::new(), 2).await, 1);
    assert_eq!((b.stats().shared_hits, b.stats().stale_hits), (1, 0));
}

#[cfg(unix)]
#[tokio::test]
async fn the_urls_of_other_clients_lead_to_the_same_cache() {
    let redis = RedisServer::start_with(&["--unixsocket", "redis.sock"]).await;
    let (address, dir) = (redis.address(), redis.dir().display());
    let first = cache(format!("redis://{address}/3"));
    for url in [
        format!("valkey://{address}/3"),
        format!("redis://{address}/3?protocol=resp3"),
        format!("redis+unix://{dir}/redis.sock?db=3"),
        format!("unix://{dir}/redis.sock?db=3&user=rig&pass=rig&protocol=3"),
    ] {
        until_in_touch(&first, &cache(url)).await;
    }
}

#[tokio::test]
async fn a_server_with_too_many_clients_is_named_as_that() {
    for password in ["", "pw"] {
        let redis = RedisServer::start_with(&["--requirepass", password]).await;
        let mut only_client = redis.connect().await.unwrap();
        let mut limit = async |clients: &str| {
            let mut set = redis::cmd("CONFIG");
            let set = set.arg(&["SET", "maxclients", clients]);
            set.exec_async(&mut only_client).await.unwrap();
        };
        limit("1").await;
        let (logs, a) = (Logs::capture(), cache(redis.url_as("", password)));
        until_breaker_opens(&a).await;
        assert_warns_once(&logs, "has too many clients").await;
        assert!(!logs.contains("password"));

        limit("100").await;
        until_in_touch(&a, &cache(redis.url_as("", password))).await;
    }
}
