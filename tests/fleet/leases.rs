//! One fill in the fleet, however its holder fares.

use tokio::{task::JoinHandle, time::sleep};
use tower_cache_aside::{Cache, Directive, Policy};

use crate::harness::*;

/// A request for `k` in another process, which would load `row`.
async fn waiter(redis: &RedisServer, cache: &Cache, row: u64) -> JoinHandle<u64> {
    let cache = cache.clone();
    let request = tokio::spawn(async move { get(&cache, "k", row).await });
    until_awaited(redis).await;
    request
}

#[tokio::test]
async fn a_herd_on_four_processes_makes_one_origin_call() {
    let redis = RedisServer::start().await;
    for (id, local_capacity) in [(1, 1 << 20), (2, 0)] {
        let caches: [_; 4] = fleet(settings(redis.url()).local_capacity(local_capacity));
        for &protocol in PROTOCOLS {
            let calls = Origin::new(protocol).herd(&caches, id, 1000).await;
            assert_eq!(calls, 1, "{protocol:?}, local tier of {local_capacity}");
        }
    }
    assert_eq!(leases(&redis).await, [""; 0]);
}

#[tokio::test]
async fn a_slow_fill_keeps_its_lease() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()).lease(ms(2000)));
    let fill = Fill::begin(&a, "k").await;
    let waiter = waiter(&redis, &b, 2).await;
    sleep(ms(3000)).await;
    assert_eq!(fill.end(1).await, 1);
    assert_eq!(waiter.await.unwrap(), 1);
}

#[tokio::test]
async fn a_dead_holders_lease_passes_to_one_survivor() {
    let redis = RedisServer::start().await;
    let holder = Process::start(settings(redis.url()).lease(ms(300)));
    let _fill = holder.begin_fill("k").await;
    holder.kill();

    let [a, b, c] = fleet(settings(redis.url()));
    let answers = tokio::join!(get(&a, "k", 2), get(&b, "k", 3), get(&c, "k", 4));
    assert!(
        answers.0 == answers.1 && answers.1 == answers.2,
        "{answers:?}"
    );
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_stores_nothing_anywhere() {
    let redis = RedisServer::start().await;
    let late = Process::start(settings(redis.url()).lease(ms(300)));
    let fill = late.begin_fill("k").await;
    let pause = late.pause().await;
    assert_eq!(get(&cache(redis.url()), "k", 2).await, 2);

    drop(pause);
    assert_eq!(fill.end(1).await, 1);
    assert_eq!(get(&cache(redis.url()), "k", 3).await, 2);
    assert_eq!(late.get("k", 3).await, 2);
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_leaves_the_next_one_alone() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let late = Fill::begin(&a, "k").await;
    redis.run(&["DEL", &only(leases(&redis).await)]).await;
    let next = Fill::begin(&b, "k").await;

    assert_eq!(late.fail().await, None);
    let waiter = waiter(&redis, &a, 3).await;
    next.end(2).await;
    assert_eq!(waiter.await.unwrap(), 2);
}

#[tokio::test]
async fn waiters_are_woken_and_never_poll() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(quiet(&redis).await);
    let fill = Fill::begin(&a, "k").await;
    let waiter = waiter(&redis, &b, 2).await;
    until_subscribed(&redis, 2).await;
    let calls = calls_at_rest(&b).await;
    sleep(ms(1000)).await;
    assert_eq!(b.stats().redis_calls, calls);

    fill.end(1).await;
    assert_eq!(waiter.await.unwrap(), 1);
    assert_eq!(b.stats().coalesced, 1);
}

#[tokio::test]
async fn a_waiter_whose_subscription_broke_is_not_stranded() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let fill = Fill::begin(&a, "k").await;
    let waiter = waiter(&redis, &b, 2).await;
    until_subscribed(&redis, 2).await;
    redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    fill.end(1).await;
    assert_eq!(waiter.await.unwrap(), 1);
}

#[tokio::test]
async fn a_leader_that_hangs_up_still_fills_for_the_fleet() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let fill = Fill::begin(&a, "k").await;
    fill.hang_up();
    let waiter = waiter(&redis, &b, 2).await;
    fill.end_unheard(1);
    assert_eq!(waiter.await.unwrap(), 1);
}

#[tokio::test]
async fn when_a_fill_fails_elsewhere_a_waiter_takes_over() {
    let redis = RedisServer::start().await;
    for ending in ["error", "panic", "shareable failure"] {
        let [a, b] = fleet(settings(redis.url()).version(ending));
        let fill = Fill::begin_with(&a, "k", MUTEX, Directive::new().failed()).await;
        let waiter = waiter(&redis, &b, 2).await;
        match ending {
            "error" => assert_eq!(fill.fail().await, None),
            "panic" => fill.panic().await,
            _ => assert_eq!(fill.end(500).await, 500),
        }
        assert_eq!(waiter.await.unwrap(), 2, "{ending}");
        assert_eq!(get(&a, "k", 3).await, 2, "{ending}");
    }
}

#[tokio::test]
async fn when_a_fill_fails_elsewhere_a_waiter_gets_the_stale_value_it_allows() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let policy = Policy::mutex(ms(1)).stale_if_error(HOUR);
    get_with(&a, "k", policy, Directive::new(), 1).await;
    get(&b, "other", 1).await;
    until_subscribed(&redis, 2).await;
    sleep(ms(5)).await;

    let fill = Fill::begin_with(&a, "k", policy, Directive::new()).await;
    let fail = async {
        until_awaited(&redis).await;
        fill.fail().await
    };
    let answers = tokio::join!(fail, get_with(&b, "k", policy, Directive::new(), 2));
    assert_eq!(answers, (Some(1), 1));
}

#[tokio::test]
async fn after_two_failed_fills_elsewhere_a_process_fills_once_without_the_lease() {
    let redis = RedisServer::start().await;
    let [a, b] = fleet(settings(redis.url()));
    let _first = Fill::begin(&a, "k").await;
    let lease = only(leases(&redis).await);
    // Among real rivals, the process under test could win the lease itself.
    let hand_over = async |token| {
        until_awaited(&redis).await;
        until_subscribed(&redis, 2).await;
        // A lease that changes hands within 50 ms is taken for unused, not for a failed fill.
        sleep(ms(60)).await;
        redis.run(&["SET", &lease, token, "EX", "3600"]).await;
        redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    };
    let rivals = async {
        hand_over("2222222222222222").await;
        until_awaited(&redis).await;
        assert_eq!(b.stats().fills, 0);
        hand_over("3333333333333333").await;
    };
    let ((), first, second) = tokio::join!(rivals, get(&b, "k", 2), get(&b, "k", 3));
    assert_eq!(first, second);
    assert_eq!(b.stats().fills, 1);
    assert_eq!(leases(&redis).await, [lease]);
}

#[tokio::test]
async fn a_fill_past_its_timeout_gives_up_the_lease_and_serves_only_its_caller() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).fill_timeout(ms(200)));
    let slow = Fill::begin(&a, "k").await;
    assert_eq!(get(&cache(redis.url()), "k", 2).await, 2);
    assert_eq!(slow.end(1).await, 1);
    assert_eq!(get(&a, "k", 3).await, 2);
}

#[tokio::test]
async fn one_process_refreshes_and_the_others_take_its_value_over() {
    let redis = RedisServer::start().await;
    let [a, losers @ ..] = &fleet::<4>(settings(redis.url()));
    let lasting = || Directive::new().ttl(HOUR);
    get_with(a, "k", STALE, Directive::new(), 1).await;
    sleep(ms(5)).await;

    let refresh = Fill::begin_with(a, "k", STALE, lasting()).await;
    for loser in losers {
        assert_eq!(get_with(loser, "k", STALE, lasting(), 3).await, 1);
        assert_eq!(get_with(loser, "k", STALE, lasting(), 3).await, 1);
    }
    until_awaited(&redis).await;
    assert_eq!(refresh.end(2).await, 1);

    for loser in losers {
        eventually("a loser has the new value", async || {
            get_with(loser, "k", STALE, lasting(), 3).await == 2
        })
        .await;
        assert_eq!(loser.stats().fills, 0);
    }
}

#[tokio::test]
async fn a_pass_marker_is_shared_until_a_value_replaces_it() {
    let redis = RedisServer::start().await;
    let [a, b, c, d] = fleet(settings(redis.url()));
    get_with(&a, "k", MUTEX, Directive::new().skip(), 1).await;

    let private = Fill::begin_with(&b, "k", MUTEX, Directive::new().skip()).await;
    let beside = Fill::begin_with(&b, "k", MUTEX, Directive::new().skip()).await;
    let shareable = Fill::begin(&c, "k").await;
    assert_eq!(leases(&redis).await, [""; 0]);
    assert_eq!(private.end(2).await, 2);
    assert_eq!(shareable.end(3).await, 3);
    assert_eq!(beside.end(4).await, 4);

    assert_eq!(get(&d, "k", 5).await, 3);
}
