//! Servers that restrict pub/sub. Leases last an hour here, so a waiter that is not woken, and does not
//! poll, hangs.

use tower_cache_aside::Cache;

use crate::harness::*;

/// Has `b` wait for a fill in `a`, and runs `meanwhile` before that fill ends.
async fn assert_waiter_is_served(
    redis: &RedisServer,
    [a, b]: &[Cache; 2],
    meanwhile: impl Future<Output = ()>,
) {
    let key = new_key();
    let fill = Fill::begin(a, &key).await;
    let end = async {
        until_awaited(redis).await;
        meanwhile.await;
        fill.end(1).await
    };
    assert_eq!(tokio::join!(end, get(b, &key, 2)), (1, 1));
}

#[tokio::test]
async fn where_scripts_may_not_publish_the_client_rings_and_nobody_polls() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let relay = Relay::to(redis.port()).await;
    relay.rewrite("'PUBLISH'", "'REFUSED'");
    let settings = quiet(&redis).await.redis(relay.url());
    redis.run(&["SCRIPT", "FLUSH"]).await;
    let caches @ [a, b] = &fleet(settings);

    assert_waiter_is_served(&redis, caches, async { _ = calls_at_rest(b).await }).await;
    // Without heartbeats, only rings end this.
    warm([a, b], "k").await;
    ends(a.invalidate_key("k")).await.unwrap();
    assert_eq!(get(b, "k", 2).await, 2);
    assert_eq!(logs.lines_with("WARN"), [""; 0]);
}

#[tokio::test]
async fn without_pubsub_waiters_poll_and_the_log_says_so_once() {
    for rule in ["&* -publish", "&* -subscribe", "resetchannels"] {
        let (logs, redis) = (Logs::capture(), RedisServer::start().await);
        redis
            .add_user("app", "pw", &format!("~* +@all {rule}"))
            .await;
        let caches @ [a, b] = &fleet(settings(redis.url_as("app", "pw")));
        assert_waiter_is_served(&redis, caches, async {}).await;
        until_in_touch(a, b).await;

        let warnings = async || logs.lines_with("no working pub/sub").len() == 2;
        eventually("each process warns", warnings).await;
        assert_eq!(logs.lines_with("WARN").len(), 2, "{rule}");
        assert_eq!(a.stats().redis_errors + b.stats().redis_errors, 0, "{rule}");
        tokio::join!(a.shutdown(), b.shutdown());
    }
}

#[tokio::test]
async fn messages_that_are_taken_and_never_delivered_are_noticed() {
    let (logs, redis) = (Logs::capture(), RedisServer::start().await);
    let relay = Relay::to(redis.port()).await;
    relay.rewrite("SUBSCRIBE\r\n$20\r\ntca", "SUBSCRIBE\r\n$20\r\nxyz");
    let caches = fleet(impatient(relay.url()).lease(HOUR));
    assert_waiter_is_served(&redis, &caches, async {}).await;
    eventually("the log says so", async || logs.contains("did not arrive")).await;
}

#[tokio::test]
async fn a_process_that_has_heard_a_test_message_skips_its_own() {
    let redis = RedisServer::start().await;
    let [cache] = &fleet(quiet(&redis).await);
    let publishes_in_half_a_minute = async || {
        calls_at_rest(cache).await;
        let before = calls_of(&redis, "publish").await;
        tokio::time::pause();
        tokio::time::advance(ms(31_000)).await;
        tokio::time::resume();
        calls_at_rest(cache).await;
        calls_of(&redis, "publish").await - before
    };
    get(cache, "k", 1).await;
    until_subscribed(&redis, 1).await;
    assert_eq!(publishes_in_half_a_minute().await, 1);

    redis.run(&["PUBLISH", "tca:default:doorbell", "T"]).await;
    assert_eq!(publishes_in_half_a_minute().await, 0);
    assert_eq!(publishes_in_half_a_minute().await, 1);
}

#[tokio::test]
async fn polling_ends_when_pubsub_is_allowed_and_begins_when_it_is_not() {
    let redis = RedisServer::start().await;
    redis.add_user("app", "pw", "~* &* +@all -publish").await;
    let caches @ [a, b] = &fleet(quiet(&redis).await.redis(redis.url_as("app", "pw")));
    let allow = async {
        redis.run(&["ACL", "SETUSER", "app", "+publish"]).await;
        let before = calls_of(&redis, "publish").await;
        eventually("a test rings", async || {
            calls_of(&redis, "publish").await > before
        })
        .await;
        calls_at_rest(b).await;
    };
    assert_waiter_is_served(&redis, caches, allow).await;

    // A process finds out when a ring of its own is refused.
    redis.run(&["ACL", "SETUSER", "app", "-publish"]).await;
    drop(tokio::time::timeout(ms(100), b.invalidate_key("k")).await);
    assert_waiter_is_served(&redis, &[a.clone(), b.clone()], async {}).await;
}
