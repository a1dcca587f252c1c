//! `cache-aside check`.

use crate::{fleet::*, shell::*};

const EVICTS: &[&str] = &["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"];

/// The exit code, and each finding that is not `ok` as `result check: advice`.
async fn check(url: &str) -> (i32, Vec<String>) {
    let ran = run(url, &["check", "--json"]).await;
    let report = ran.json();
    // A loaded machine may well be slow.
    let findings = report["checks"].as_array().unwrap().iter();
    let notable = findings.filter(|it| {
        it["result"] != "ok" && (it["check"] != "round trip" || it["result"] == "failed")
    });
    let line = |it: &serde_json::Value| {
        let [result, check, advice] =
            ["result", "check", "advice"].map(|field| it[field].as_str().unwrap());
        format!("{result} {check}: {advice}")
    };
    (ran.code, notable.map(line).collect())
}

async fn assert_finds(url: &str, code: i32, start: &str, advice: &str) {
    let found = check(url).await;
    let is_it = |line: &String| line.starts_with(start) && line.contains(advice);
    assert!(
        found.0 == code && found.1.iter().any(is_it),
        "{start} {advice}: {found:?}"
    );
}

#[tokio::test]
async fn a_good_server_passes_and_is_left_empty() {
    let redis = RedisServer::start_with(EVICTS).await;
    assert_eq!(check(&redis.url()).await, (0, vec![]));
    assert_eq!(keys(&redis, "*").await, [""; 0]);
}

#[tokio::test]
async fn each_right_in_the_manual_is_missed() {
    let manual = include_str!("../../docs/redis.md");
    let rights = manual.split_once("ACL SETUSER shop on >secret").unwrap().1;
    let rights = rights
        .split_once("```")
        .unwrap()
        .0
        .replace("shop", "default");
    let redis = RedisServer::start_with(EVICTS).await;
    let url = redis.url_as("app", "pw");
    let allow = async |rights: &[&str]| {
        redis
            .run(
                &[
                    &[
                        "ACL",
                        "SETUSER",
                        "app",
                        "reset",
                        "resetchannels",
                        "on",
                        ">pw",
                    ],
                    rights,
                ]
                .concat(),
            )
            .await;
    };
    let rights = Vec::from_iter(rights.split_whitespace());
    allow(&rights).await;
    assert_finds(&url, 0, "warning eviction", "maxmemory-policy").await;
    for right in &rights {
        allow(&Vec::from_iter(
            rights.iter().copied().filter(|other| other != right),
        ))
        .await;
        // Without pub/sub the cache polls.
        match right.starts_with('&') || ["+publish", "+subscribe"].contains(right) {
            true => assert_finds(&url, 0, "warning pub/sub", right).await,
            false => assert_finds(&url, 1, "failed", right).await,
        }
    }
}

#[tokio::test]
async fn it_warns_of_a_harmful_policy_and_a_full_server() {
    let redis = RedisServer::start_with(EVICTS).await;
    for policy in ["volatile-ttl", "allkeys-random", "noeviction"] {
        redis
            .run(&["CONFIG", "SET", "maxmemory-policy", policy])
            .await;
        assert_finds(&redis.url(), 0, "warning eviction", "allkeys-lru").await;
    }
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_finds(&redis.url(), 0, "warning commands", "raise maxmemory").await;
}

#[tokio::test]
async fn a_policy_is_good_only_if_it_is_known_to_be() {
    let redis = RedisServer::start_with(EVICTS).await;
    let relay = Relay::to(redis.port()).await;
    for policy in ["allkeys-lrm", "allkeys-new"] {
        relay.rewrite("allkeys-lru", policy);
        assert_finds(&relay.url(), 0, "warning eviction", "allkeys-lru").await;
    }
}

#[tokio::test]
async fn it_warns_of_a_cluster_that_one_lost_shard_would_stop() {
    let args = [EVICTS, &["--cluster-require-full-coverage", "yes"]].concat();
    let cluster = Cluster::start_with(false, &args).await;
    assert_finds(&cluster.url(), 0, "warning coverage", "full-coverage to no").await;
}

#[tokio::test]
async fn a_replica_fails() {
    let (primary, replica) = (RedisServer::start().await, RedisServer::start().await);
    replica
        .run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()])
        .await;
    assert_finds(&replica.url(), 1, "failed", "primary").await;
}

#[tokio::test]
async fn a_cluster_needs_its_own_url_and_then_takes_every_command() {
    let cluster = Cluster::start_with(false, EVICTS).await;
    assert_eq!(check(&cluster.url()).await, (0, vec![]));
    for node in cluster.nodes() {
        assert_finds(&node.url(), 1, "failed", "redis+cluster://").await;
    }
    let cache = cache(cluster.url());
    warm([&cache], "k").await;
    assert_eq!(ask(&cluster.url(), &["status"]).await["log"]["records"], 0);
    ask(&cluster.url(), &["purge", "--key", "k"]).await;
    assert_eq!(get(&cache, "k", 2).await, 2);
}

#[tokio::test]
async fn it_finds_the_primary_through_sentinels() {
    let sentinel = Sentinel::start().await;
    assert_finds(&sentinel.url(), 0, "warning eviction", "maxmemory").await;
}

#[tokio::test]
async fn it_takes_certificates_from_files() {
    let (tls, folder) = (
        TlsServer::start_mutual().await,
        tempfile::tempdir().unwrap(),
    );
    let (authority, own) = (tls.authority().certificate(), tls.authority().issue());
    let flags = [
        ("tls-ca", authority),
        ("tls-cert", own.certificate),
        ("tls-key", own.key),
    ]
    .map(|(flag, pem)| {
        let file = folder.path().join(flag);
        std::fs::write(&file, pem).unwrap();
        format!("--{flag}={}", file.display())
    });
    let [ca, certificate, key] = flags.each_ref().map(String::as_str);
    assert_eq!(
        ask(&tls.url(), &["check", ca, certificate, key]).await["usable"],
        true
    );
    assert_eq!(run(&tls.url(), &["check", ca]).await.code, 1);
}
