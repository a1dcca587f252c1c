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

#[tokio::test]
async fn certificates_can_come_from_a_file_of_settings() {
    let tls = TlsServer::start_mutual().await;
    let Identity { certificate, key } = tls.authority().issue();
    let file = serde_json::json!({
        "redis": tls.url(),
        "redis_timeout": "5s",
        "tls_ca": tls.authority().certificate(),
        "tls_identity": certificate + &key,
    });
    let builder: tower_cache_aside::CacheBuilder = serde_json::from_value(file).unwrap();
    builder.build().unwrap().health().await.unwrap();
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

fn for_localhost_only(authority: &Authority) -> Identity {
    authority.issue_for(&["localhost"])
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let tls = TlsServer::start_showing(for_localhost_only, &[]).await;
    assert_refused(&tls, trusting(&tls, tls.url()), "not valid for name").await;
}

#[tokio::test]
async fn a_self_signed_server_needs_its_certificate_pinned_or_the_url_to_say_insecure() {
    let identity = Identity::self_signed();
    let certificate = identity.certificate.clone();
    let tls = TlsServer::start_showing(|_| identity, &[]).await;
    let another = Identity::self_signed().certificate;
    assert_refused(&tls, settings(tls.url()), "certificate").await;
    assert_refused(&tls, settings(tls.url()).tls_ca(another), "certificate").await;

    let [pinned] = fleet(settings(tls.url()).tls_ca(certificate));
    warm([&pinned, &cache(tls.url() + "#insecure")], "k").await;
}

#[tokio::test]
async fn a_node_that_a_cluster_announces_by_address_may_be_certified_for_the_urls_host() {
    let args = "--cluster-enabled yes --tls-cluster yes --cluster-announce-ip 127.0.0.1";
    let args: Vec<_> = args.split(' ').collect();
    let tls = TlsServer::start_showing(for_localhost_only, &args).await;
    tls.server().take_all_slots().await;

    let url = format!("rediss+cluster://localhost:{}", tls.port());
    let [a, b] = fleet(trusting(&tls, url));
    until_in_touch(&a, &b).await;
    until_subscribed(tls.server(), 2).await;
}

#[tokio::test]
async fn a_primary_that_a_sentinel_announces_is_certified_for_its_address_or_the_urls_host() {
    for (name, accepted) in [
        ("127.0.0.1", true),
        ("localhost", true),
        ("other.test", false),
    ] {
        let primary = TlsServer::start_showing(|it| it.issue_for(&[name]), &[]).await;
        let sentinel = TlsServer::start_with(&["--sentinel"]).await;
        let port = primary.port().to_string();
        let command = ["SENTINEL", "MONITOR", "cache", "127.0.0.1", &port, "1"];
        sentinel.server().run(&command).await;

        let url = format!("rediss+sentinel://localhost:{}/cache", sentinel.port());
        let both = [&primary, &sentinel].map(|tls| tls.authority().certificate());
        let settings = settings(url).tls_ca(both.concat());
        if accepted {
            let [a] = fleet(settings);
            warm([&a, &cache(primary.server().url())], "k").await;
        } else {
            assert_refused(&primary, settings, "not valid for name").await;
        }
    }
}

#[tokio::test]
async fn a_certificate_of_version_1_is_accepted_unchecked_or_else_explained() {
    // Made by `openssl x509 -req` without extensions, for this test alone.
    let certificate = include_str!("../fixtures/x509-v1.crt");
    let key = include_str!("../fixtures/x509-v1.key");
    let identity = |_: &_| Identity {
        certificate: certificate.into(),
        key: key.into(),
    };
    for version in ["TLSv1.2", "TLSv1.3"] {
        let tls = TlsServer::start_showing(identity, &["--tls-protocols", version]).await;
        assert_refused(&tls, settings(tls.url()).tls_ca(certificate), "-extfile").await;
        warm(&fleet::<2>(settings(tls.url() + "#insecure")), "k").await;

        let own = settings(tls.url()).tls_identity(certificate, key).build();
        assert!(own.unwrap_err().to_string().contains("-extfile"));
    }
}

#[tokio::test]
async fn root_certificates_that_are_missing_at_first_are_looked_for_again() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("roots.pem");
    let empty = folder.path().to_str().unwrap();
    if !is_alone(&[
        ("SSL_CERT_FILE", file.to_str().unwrap()),
        ("SSL_CERT_DIR", empty),
    ]) {
        return;
    }
    let (logs, tls) = (Logs::capture(), TlsServer::start().await);
    let a = cache(tls.url());
    until_breaker_opens(&a).await;
    assert_warns_once(&logs, "no root certificates").await;

    let file = std::env::var("SSL_CERT_FILE").unwrap();
    std::fs::write(file, tls.authority().certificate()).unwrap();
    until_in_touch(&a, &cache(tls.server().url())).await;
}

/// With a second provider switched on, an application's own `ClientConfig::builder()` panics.
#[test]
fn only_the_feature_tls_brings_a_provider() {
    let brings_ring = |feature| {
        let tree = std::process::Command::new(env!("CARGO"))
            .args("tree --offline --edges normal --prefix none --no-default-features".split(' '))
            .args(["--features", feature])
            .output();
        let tree = String::from_utf8(tree.unwrap().stdout).unwrap();
        assert!(
            tree.contains("\nrustls v") && !tree.contains("aws-lc"),
            "{tree}"
        );
        tree.contains("\nring v")
    };
    assert!(brings_ring("tls") && !brings_ring("tls-no-provider"));
}
