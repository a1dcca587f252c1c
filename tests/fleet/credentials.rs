//! Credentials that change while a process runs.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering::SeqCst},
};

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

/// Gives the current token after 600 ms.
#[derive(Default)]
struct Issuer {
    token: AtomicU32,
    fetches: AtomicU32,
}

impl Issuer {
    fn cache(self: &Arc<Self>, redis: &RedisServer) -> Cache {
        let this = self.clone();
        let provider = move || {
            let this = this.clone();
            async move {
                tokio::time::sleep(ms(600)).await;
                this.fetches.fetch_add(1, SeqCst);
                let token = format!("token{}", this.token.load(SeqCst));
                Ok::<_, String>(("app".to_owned(), token))
            }
        };
        let settings = Cache::builder().redis(redis.url());
        settings.redis_credentials(provider).build().unwrap()
    }

    /// The host takes only the current token from now on, and closes all connections.
    async fn expire(&self, redis: &RedisServer) {
        let token = format!(">token{}", self.token.load(SeqCst));
        redis
            .run(&["ACL", "SETUSER", "app", "resetpass", &token])
            .await;
        redis.run(&["CLIENT", "KILL", "USER", "app"]).await;
    }
}

#[tokio::test]
async fn a_token_that_is_slow_to_fetch_fails_no_invalidation() {
    let (redis, issuer) = (RedisServer::start().await, Arc::<Issuer>::default());
    redis.add_user("app", "token0", RIGHTS).await;
    let a = issuer.cache(&redis);
    for token in 1..4 {
        get(&a, "k", 1).await;
        a.invalidate_key("k").await.unwrap();
        until_subscribed(&redis, 1).await;
        assert_eq!(issuer.fetches.load(SeqCst), token, "connections share one");
        issuer.token.store(token, SeqCst);
        issuer.expire(&redis).await;
    }
}

#[tokio::test]
async fn the_next_token_is_at_hand_before_the_host_ends_a_connection() {
    let (redis, issuer) = (RedisServer::start().await, Arc::<Issuer>::default());
    redis.add_user("app", "token0", RIGHTS).await;
    let a = issuer.cache(&redis);
    a.invalidate_key("k").await.unwrap();
    until_subscribed(&redis, 1).await;

    issuer.token.store(1, SeqCst);
    tokio::time::pause();
    tokio::time::advance(ms(61_000)).await;
    tokio::time::resume();
    eventually("it is renewed", async || issuer.fetches.load(SeqCst) == 2).await;
    issuer.expire(&redis).await;
    a.invalidate_key("k").await.unwrap();
    assert_eq!(issuer.fetches.load(SeqCst), 2);
}

#[tokio::test]
async fn a_provider_that_hangs_is_named_and_hangs_no_request() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let provider = std::future::pending::<Result<_, String>>;
    let [a] = fleet(
        Cache::builder()
            .redis(redis.url())
            .redis_credentials(provider),
    );
    until_breaker_opens(&a).await;
    assert_warns_once(&logs, "waiting for the credentials provider").await;
}
