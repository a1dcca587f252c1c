//! Credentials that change while a process runs.

use std::sync::{Arc, Mutex};

use tower_cache_aside::Cache;

use crate::{acl::RIGHTS, harness::*};

type Vault = Arc<Mutex<Result<&'static str, &'static str>>>;

fn using(vault: &Vault, url: String) -> Cache {
    let vault = vault.clone();
    let provider = move || {
        let secret = *vault.lock().unwrap();
        async move {
            assert_ne!(secret, Err("panic"));
            secret.map(|password| ("app".to_owned(), password.to_owned()))
        }
    };
    let settings = settings(url).local_capacity(0);
    settings.redis_credentials(provider).build().unwrap()
}

#[tokio::test]
async fn every_connection_comes_back_with_the_new_password_and_no_call_fails() {
    let logs = Logs::capture();
    let redis = RedisServer::start_with(&["--requirepass", "another"]).await;
    redis
        .add_user("app", "secret1", &format!("{RIGHTS} +select"))
        .await;
    let vault = Vault::new(Ok("secret1").into());
    let a = using(&vault, redis.url_as("ignored", "secret0") + "/2");
    assert!(load_text(&a, "k", 300_000).await && !load_text(&a, "k", 300_000).await);
    until_subscribed(&redis, 1).await;

    redis.run(&["ACL", "SETUSER", "app", ">secret2"]).await;
    *vault.lock().unwrap() = Ok("secret2");
    redis.run(&["ACL", "SETUSER", "app", "<secret1"]).await;
    redis.run(&["CLIENT", "KILL", "USER", "app"]).await;
    assert!(!load_text(&a, "k", 300_000).await);
    a.invalidate_key("k").await.unwrap();
    until_subscribed(&redis, 1).await;
    assert!(redis.info("db2").await.is_some());
    assert_eq!(a.stats().redis_errors, 0);
    assert!(!logs.contains("WARN") && !logs.contains("secret"));
}

#[tokio::test]
async fn a_provider_that_fails_is_named_and_asked_again() {
    for (error, logged) in [
        ("the vault is sealed", "the vault is sealed"),
        ("panic", "panicked"),
    ] {
        let (logs, redis) = (Logs::capture(), RedisServer::start().await);
        redis.add_user("app", "pw", RIGHTS).await;
        let vault = Vault::new(Err(error).into());
        let a = using(&vault, redis.url());
        assert_eq!(get(&a, "k", 1).await, 1);
        assert_warns_once(&logs, "the credentials provider failed").await;
        assert!(logs.contains(logged));

        *vault.lock().unwrap() = Ok("pw");
        until_in_touch(&a, &cache(redis.url())).await;
    }
}
