//! Redis's clock steps back. To a client, that is every TTL growing at once.

use tower_cache_aside::{Directive, Policy};

use crate::harness::*;

async fn step_back(redis: &RedisServer, by: std::time::Duration) {
    let script = "for _, key in ipairs(redis.call('KEYS', '*')) do
        local left = redis.call('PTTL', key)
        if left > 0 then redis.call('PEXPIRE', key, string.format('%.0f', left + ARGV[1])) end
    end";
    let by = by.as_millis().to_string();
    redis.run(&["EVAL", script, "0", &by]).await;
}

#[tokio::test]
async fn an_entry_is_not_fresh_for_the_length_of_the_step() {
    let redis = RedisServer::start().await;
    let [a] = fleet(settings(redis.url()).local_capacity(0));
    let policy = Policy::mutex(ms(2000));
    let get = async |row| get_with(&a, "k", policy, Directive::new(), row).await;
    assert_eq!(get(1).await, 1);

    step_back(&redis, HOUR).await;
    assert_eq!(get(2).await, 2);
    let left: i64 = redis.query(&["PTTL", &only(entries(&redis).await)]).await;
    assert!(left <= 2000, "it was replaced");
}

#[tokio::test]
async fn a_dead_holders_lease_runs_out_all_the_same() {
    let redis = RedisServer::start().await;
    let dead = Process::start(settings(redis.url()).lease(ms(1000)));
    let _fill = dead.begin_fill("k").await;
    dead.kill();

    step_back(&redis, HOUR).await;
    assert_eq!(get(&cache(redis.url()), "k", 2).await, 2);
}

#[tokio::test]
async fn a_waiter_with_a_shorter_lease_of_its_own_leaves_the_holders_alone() {
    let redis = RedisServer::start().await;
    let (holder, [waiter]) = (
        cache(redis.url()),
        fleet(settings(redis.url()).lease(ms(10))),
    );
    let fill = Fill::begin(&holder, "k").await;
    let end = async {
        until_awaited(&redis).await;
        let left: u128 = redis.query(&["PTTL", &only(leases(&redis).await)]).await;
        assert!(left > HOUR.as_millis() / 2);
        fill.end(1).await
    };
    assert_eq!(tokio::join!(end, get(&waiter, "k", 2)), (1, 1));
}

#[tokio::test]
async fn a_dead_process_is_struck_off_all_the_same() {
    let redis = RedisServer::start().await;
    let (dead, writer) = (Process::start(settings(redis.url())), cache(redis.url()));
    // A log that has run for a while, so that its TTL stays below the one that it began with.
    writer.clear().await.unwrap();
    let left: u128 = redis.query(&["PTTL", STATE]).await;
    let aged = (left - 2 * HOUR.as_millis()).to_string();
    redis.run(&["PEXPIRE", STATE, &aged]).await;
    assert_eq!(dead.get("kept", 1).await, 1);
    dead.kill();

    step_back(&redis, HOUR).await;
    let epoch: String = redis.query(&["HGET", STATE, "epoch"]).await;
    eventually("the dead process is off the register", async || {
        writer.invalidate_key("k").await.unwrap();
        registered(&redis).await == 0
    })
    .await;
    assert_eq!(
        redis.query::<String>(&["HGET", STATE, "epoch"]).await,
        epoch
    );
}
