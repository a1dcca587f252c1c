//! `stale_if_unverified`: an entry that nothing vouches for is expired, and not invalid.

use std::convert::Infallible;

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_cache_aside::{Cache, Directive, Policy};

use crate::harness::*;

const LOGICAL: Policy = Policy::logical_expire(HOUR).stale_if_unverified();
const ON_ERROR: Policy = MUTEX.stale_if_error(HOUR).stale_if_unverified();

async fn read(cache: &Cache, key: &str, policy: Policy, row: u64) -> u64 {
    get_with(cache, key, policy, Directive::new(), row).await
}

/// What `cache` answers while the origin is down.
async fn without_origin(cache: &Cache, key: &str, policy: Policy) -> Option<u64> {
    let answer = cache.get_or_load(key, policy, async || Err::<u64, _>("down"));
    ends(answer).await.ok()
}

/// Returns once every process has noticed.
async fn flush(redis: &RedisServer) {
    redis.run(&["FLUSHALL"]).await;
    cache(redis.url()).invalidate_tag("other").await.unwrap();
}

#[tokio::test]
async fn after_a_restart_entries_are_served_while_the_pool_refreshes_them() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).refresh_pool(3));
    let keys: Vec<_> = (0..30).map(|_| new_key()).collect();
    for key in &keys {
        read(&a, key, LOGICAL, 1).await;
    }
    redis.restart().await;
    until_in_touch(&a, &cache(redis.url())).await;

    let origin = ScriptedOrigin::<(), ()>::new([()]);
    let all = async || {
        let get = async |key| {
            let origin = origin.clone();
            let load = async move || {
                origin.begin(()).end().await;
                Ok::<u64, Infallible>(2)
            };
            ends(a.get_or_load(key, LOGICAL, load)).await.unwrap()
        };
        join_all(keys.iter().map(get)).await
    };
    origin.hold();
    assert_eq!(all().await, [1; 30]);
    origin.until_called(3).await;
    origin.open();
    eventually("all are refreshed", async || all().await == [2; 30]).await;
    assert_eq!(origin.calls(), 30);
    assert!(origin.peak() <= 3, "{} at once", origin.peak());
}

#[tokio::test]
async fn it_takes_both_the_option_and_a_stale_limit() {
    let redis = RedisServer::start().await;
    let a = cache(redis.url());
    read(&a, "k", LOGICAL, 1).await;
    flush(&redis).await;

    let strict = Policy::logical_expire(HOUR).stale_if_error(HOUR);
    for policy in [strict, MUTEX.stale_if_unverified()] {
        assert_eq!(without_origin(&a, "k", policy).await, None);
    }
    assert_eq!(without_origin(&a, "k", ON_ERROR).await, Some(1));
    assert_eq!(read(&a, "k", ON_ERROR, 2).await, 2);
}

#[tokio::test]
async fn an_invalidation_in_the_old_log_or_the_new_holds() {
    let redis = RedisServer::start().await;
    let (paused, writer) = (Process::start(settings(redis.url())), cache(redis.url()));
    let read = |key, row| paused.run(move |it| async move { read(&it, key, LOGICAL, row).await });
    for key in ["before", "unheard", "after", "kept", "cleared"] {
        assert_eq!(read(key, 1).await, 1);
    }
    writer.invalidate_key("before").await.unwrap();
    read("kept", 1).await;

    // The process then starts at the new log's head, past this record.
    let pause = paused.pause().await;
    redis.run(&["FLUSHALL"]).await;
    writer.invalidate_key("unheard").await.unwrap();
    drop(pause);
    assert_eq!(read("kept", 2).await, 1);
    writer.invalidate_key("after").await.unwrap();
    for key in ["before", "unheard", "after"] {
        assert_eq!(read(key, 2).await, 2, "{key}");
    }
    writer.clear().await.unwrap();
    assert_eq!(read("cleared", 2).await, 2);
}

#[tokio::test]
async fn an_entry_that_redis_kept_is_unverified_only_for_a_process_that_knew_its_log() {
    let redis = RedisServer::start().await;
    let [a, new] = fleet(settings(redis.url()).local_capacity(0));
    read(&a, "k", ON_ERROR, 1).await;
    redis.run(&["DEL", LOG]).await;
    new.invalidate_tag("other").await.unwrap();
    assert_eq!(without_origin(&a, "k", ON_ERROR).await, Some(1));
    assert_eq!(without_origin(&new, "k", ON_ERROR).await, None);
}

#[tokio::test]
async fn the_stale_limit_counts_from_the_loss() {
    let redis = RedisServer::start().await;
    let a = cache(redis.url());
    let brief = LOGICAL.stale_for(ms(3000));
    read(&a, "k", brief, 1).await;
    sleep(ms(3100)).await;
    flush(&redis).await;
    assert_eq!(without_origin(&a, "k", brief).await, Some(1));
    sleep(ms(3100)).await;
    assert_eq!(without_origin(&a, "k", brief).await, None);
}

#[tokio::test]
async fn with_redis_and_the_origin_both_down_a_value_is_served_for_its_stale_limit() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).outage_ttl(ms(100)));
    let brief = ON_ERROR.stale_if_error(ms(200));
    for key in ["k", "written"] {
        read(&a, key, ON_ERROR, 1).await;
    }
    read(&a, "logical", LOGICAL, 1).await;
    redis.kill();
    a.invalidate_key("written").await.unwrap_err();
    sleep(WINDOW + ms(200)).await;

    assert_eq!(without_origin(&a, "k", ON_ERROR).await, Some(1));
    assert_eq!(without_origin(&a, "written", ON_ERROR).await, None);
    for policy in [brief, MUTEX.stale_if_error(HOUR)] {
        assert_eq!(without_origin(&a, "k", policy).await, None);
    }
    assert_eq!(read(&a, "logical", LOGICAL, 2).await, 1);
    let refreshed = async || read(&a, "logical", LOGICAL, 2).await == 2;
    eventually("it is refreshed", refreshed).await;

    // Redis's return without its log does not start the limit anew.
    redis.restart().await;
    until_in_touch(&a, &cache(redis.url())).await;
    let brief = ON_ERROR.stale_if_error(WINDOW);
    assert_eq!(without_origin(&a, "k", brief).await, None);
    assert_eq!(without_origin(&a, "k", ON_ERROR).await, Some(1));
}

#[tokio::test]
async fn a_page_is_not_built_from_a_fragment_whose_log_was_lost() {
    let redis = RedisServer::start().await;
    let a = cache(redis.url());
    let page = async |row| {
        let cache = a.clone();
        let load = async move || Ok::<_, Infallible>(read(&cache, "part", LOGICAL, row).await);
        ends(a.get_or_load("page", LOGICAL, load)).await.unwrap()
    };
    assert_eq!(page(1).await, 1);
    flush(&redis).await;

    assert_eq!(page(2).await, 1);
    eventually("the page is refreshed", async || page(2).await == 2).await;
}
