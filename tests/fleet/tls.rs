//! `rediss://`, with a private certificate authority.

use tower_cache_aside::CacheBuilder;

use crate::harness::*;

fn trusting(tls: &TlsServer, url: String) -> CacheBuilder {
    settings(url).tls_ca(tls.authority().certificate())
}

/// The cache serves on its own, says why, and gives Redis nothing.
async fn assert_refused(tls: &TlsServer, settings: CacheBuilder, cause: &str) {
    let (logs, [cache]) = (Logs::capture(), fleet(settings));
    warm([&cache, &cache], "k").await;
    cache.invalidate_key("k").await.unwrap_err();
    assert_warns_once(&logs, cause).await;
    assert_eq!(keys(tls.server(), "*").await, [""; 0]);
}

#[tokio::test]
async fn a_fleet_shares_through_tls_with_a_user_and_password_and_reconnects() {
    let tls = TlsServer::start_with(&["--requirepass", "another"]).await;
    let redis = tls.server();
    redis.add_user("app", "pw", crate::acl::RIGHTS).await;
    let caches: [_; 2] = fleet(trusting(&tls, tls.url_as("app", "pw")));
    assert_eq!(Origin::new(Protocol::Http).herd(&caches, 7, 200).await, 1);
    until_subscribed(redis, 2).await;

    redis.run(&["CLIENT", "KILL", "USER", "app"]).await;
    until_in_touch(&caches[0], &caches[1]).await;
    until_subscribed(redis, 2).await;
}

#[tokio::test]
async fn a_server_from_another_authority_is_refused() {
    let tls = TlsServer::start().await;
    let another = settings(tls.url()).tls_ca(Authority::generate().certificate());
    assert_refused(&tls, another, "certificate").await;
    assert_refused(&tls, settings(tls.url()), "certificate").await;
}

#[tokio::test]
async fn a_server_that_asks_for_a_client_certificate_gets_it() {
    let tls = TlsServer::start_mutual().await;
    assert_refused(&tls, trusting(&tls, tls.url()), "cannot be reached").await;

    let Identity { certificate, key } = tls.authority().issue();
    let [a, b] = fleet(trusting(&tls, tls.url()).tls_identity(certificate, key));
    warm([&a, &b], "k").await;
    until_subscribed(tls.server(), 2).await;
}

#[test]
fn certificates_that_cannot_work_name_their_setting() {
    let Identity { certificate, key } = Authority::generate().issue();
    let secure = || settings("rediss://127.0.0.1:1");
    for (builder, setting) in [
        (secure().tls_ca("ca.pem"), "tls_ca"),
        (secure().tls_identity(&*key, &*key), "tls_identity"),
        (secure().tls_identity(&*certificate, ""), "tls_identity"),
        (
            settings("redis://127.0.0.1:1").tls_ca(&*certificate),
            "tls_ca",
        ),
    ] {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(setting), "{message}");
        assert!(!message.contains("BEGIN"), "{message}");
    }
}

#[tokio::test]
async fn a_plain_url_for_a_tls_port_fails_no_request() {
    let tls = TlsServer::start().await;
    let plain = settings(tls.url().replace("rediss", "redis"));
    assert_refused(&tls, plain, "cannot be reached").await;
}

#[tokio::test]
async fn a_cluster_is_reached_through_tls() {
    let tls = TlsServer::start_with(&["--cluster-enabled", "yes", "--tls-cluster", "yes"]).await;
    let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
    let mut command = vec!["CLUSTER", "ADDSLOTS"];
    command.extend(slots.iter().map(String::as_str));
    tls.server().run(&command).await;

    let [a, b] = fleet(trusting(&tls, tls.url().replace("://", "+cluster://")));
    until_in_touch(&a, &b).await;
}

#[tokio::test]
async fn sentinels_and_their_primary_are_reached_through_tls() {
    let primary = TlsServer::start().await;
    let sentinel = TlsServer::start_with(&["--sentinel"]).await;
    let port = primary.port().to_string();
    let command = ["SENTINEL", "MONITOR", "cache", "127.0.0.1", &port, "1"];
    sentinel.server().run(&command).await;

    let url = format!("rediss+sentinel://127.0.0.1:{}/cache", sentinel.port());
    let both = [&primary, &sentinel].map(|tls| tls.authority().certificate());
    let [a] = fleet(settings(url).tls_ca(both.concat()));
    warm([&a, &cache(primary.server().url())], "k").await;
}
