//! Whom an invalidation waits for: processes that are paused, dead, deaf or gone.

use tokio::runtime::Handle;
use tower_cache_aside::CacheLayer;

use crate::harness::*;

#[tokio::test]
async fn a_paused_process_serves_nothing_old_when_it_wakes() {
    let redis = RedisServer::start().await;
    let (paused, writer) = (Process::start(settings(redis.url())), cache(redis.url()));
    writer.clear().await.unwrap();
    assert_eq!(paused.get("k", 1).await, 1);
    warm([&writer], "k").await;

    let pause = paused.pause().await;
    ends(writer.invalidate_key("k")).await.unwrap();
    // Queued first, so it runs before the process has read anything from Redis.
    let request = paused.get("k", 2);
    drop(pause);
    assert_eq!(request.await, 2);
}

#[tokio::test]
async fn an_invalidation_waits_for_a_process_that_still_trusts_its_mirror() {
    let redis = RedisServer::start().await;
    let settings = quiet(&redis).await;
    let (paused, [writer]) = (Process::start(settings.clone()), fleet(settings));
    assert_eq!(paused.get("k", 1).await, 1);

    let pause = paused.pause().await;
    let mut invalidation = std::pin::pin!(writer.invalidate_key("k"));
    let early = tokio::time::timeout(ms(500), &mut invalidation).await;
    assert!(early.is_err(), "{early:?}");
    drop(pause);
    ends(invalidation).await.unwrap();
    assert_eq!(paused.get("k", 2).await, 2);
}

#[tokio::test]
async fn a_dead_process_is_waited_out_and_struck_off() {
    let redis = RedisServer::start().await;
    let (dead, writer) = (Process::start(settings(redis.url())), cache(redis.url()));
    assert_eq!(dead.get("k", 1).await, 1);
    dead.kill();
    assert_eq!(registered(&redis).await, 1);

    eventually("the dead process is off the register", async || {
        writer.invalidate_key("k").await.unwrap();
        registered(&redis).await == 0
    })
    .await;
    assert_eq!(get(&writer, "k", 2).await, 2);
}

#[tokio::test]
async fn without_any_doorbell_fills_and_invalidations_only_take_longer() {
    let redis = RedisServer::start().await;
    redis.add_user("deaf", "pw", "~* +@all").await;
    let [a, b] = fleet(settings(redis.url_as("deaf", "pw")).lease(ms(2000)));
    let fill = Fill::begin(&a, "k").await;
    let end = async {
        until_awaited(&redis).await;
        fill.end(1).await
    };
    assert_eq!(tokio::join!(end, get(&b, "k", 2)), (1, 1));

    for row in 2..6 {
        a.invalidate_key("k").await.unwrap();
        assert_eq!(get(&b, "k", row).await, row);
    }
}

#[tokio::test]
async fn a_process_that_shuts_down_holds_up_nobody_and_may_join_again() {
    let redis = RedisServer::start().await;
    let settings = quiet(&redis).await;
    let (leaver, [writer]) = (Process::start(settings.clone()), fleet(settings));
    assert_eq!(leaver.get("k", 1).await, 1);
    leaver.run(async |cache| cache.shutdown().await).await;
    assert_eq!(registered(&redis).await, 0);

    let pause = leaver.pause().await;
    ends(writer.invalidate_key("k")).await.unwrap();
    drop(pause);
    assert_eq!(leaver.get("k", 2).await, 2);
    assert_eq!(registered(&redis).await, 1);
}

#[tokio::test]
async fn a_shutdown_sends_the_invalidations_that_nobody_awaited() {
    let redis = RedisServer::start().await;
    let reader = cache(redis.url());
    warm([&reader], "k").await;
    let script = Process::start(settings(redis.url()));
    let job = script.run(async |cache| {
        let begun = futures_util::FutureExt::now_or_never(cache.invalidate_key("k"));
        assert!(begun.is_none());
        cache.shutdown().await;
    });
    job.await;
    script.kill();
    assert_eq!(get(&cache(redis.url()), "k", 2).await, 2);
}

#[tokio::test]
async fn the_last_handle_takes_its_tasks_connections_and_registration_with_it() {
    let redis = RedisServer::start().await;
    let [cache] = fleet(quiet(&redis).await);
    warm([&cache], "k").await;
    let layer = CacheLayer::new(&cache, MUTEX);
    let guard = cache.guard("shops", 100, 0.01).unwrap();
    drop(cache);
    ends(guard.add(7)).await.unwrap();
    assert_eq!(registered(&redis).await, 1);

    drop((layer, guard));
    let tasks = Handle::current().metrics();
    eventually("every task ends", async || tasks.num_alive_tasks() == 0).await;
    assert_eq!(registered(&redis).await, 0);
    eventually("only the rig is connected", async || {
        redis.info("connected_clients").await.as_deref() == Some("1")
    })
    .await;
}

#[tokio::test]
async fn tasks_end_with_the_last_handle_during_an_outage_too() {
    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    warm([&cache], "k").await;
    redis.kill();
    until_breaker_opens(&cache).await;
    cache.invalidate_key("k").await.unwrap_err();

    drop(cache);
    let tasks = Handle::current().metrics();
    eventually("every task ends", async || tasks.num_alive_tasks() == 0).await;
}
