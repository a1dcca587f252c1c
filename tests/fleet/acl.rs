//! The least that a Redis user must be allowed.

use std::convert::Infallible;

use futures_util::stream;
use tower_cache_aside::Invalidation;

use crate::{batches::ask_all, harness::*};

/// For the namespace `default`. A database other than 0 adds `+select`.
pub const RIGHTS: &str = "~tca:default:* &tca:default:doorbell \
    +evalsha +eval +ping +publish +subscribe \
    +get +set +append +getrange +setrange +setbit +strlen +del +unlink +rename +pttl +pexpire \
    +hget +hmget +hset +hdel \
    +zadd +zrem +zcard +zscore +zmscore +zrange +zrangebyscore +zremrangebyrank";

/// What a cluster adds.
pub const CLUSTER_RIGHTS: &str = "+cluster|slots +asking";

/// All that a user of the sentinels needs.
pub const SENTINEL_RIGHTS: &str = "+sentinel|get-master-addr-by-name";

/// Redis logs a denial even where the caller ignores it.
pub async fn assert_nothing_denied(redis: &RedisServer) {
    let denials: Vec<redis::Value> = redis.query(&["ACL", "LOG"]).await;
    assert!(denials.is_empty(), "{denials:?}");
}

#[tokio::test]
async fn the_listed_rights_are_enough_and_each_is_used() {
    let redis = RedisServer::start().await;
    redis.add_user("app", "pw", RIGHTS).await;
    redis.run(&["CONFIG", "RESETSTAT"]).await;
    let [a, b, new] = fleet(settings(redis.url_as("app", "pw")).log_capacity(50));

    let fill = Fill::begin(&a, "k").await;
    let fail = async {
        until_awaited(&redis).await;
        fill.fail().await
    };
    assert_eq!(tokio::join!(fail, get(&b, "k", 1)), (None, 1));
    a.invalidate_tag("t").await.unwrap();
    assert_eq!(get(&new, "k", 2).await, 1);

    ask_all(&a, 70_000).await;
    ask_all(&new, 70_000).await;
    assert_eq!(get(&new, &new_key(), 1).await, 1);

    let guard = a.guard("shops", 1000, 1e-6).unwrap();
    let ids = stream::iter([Ok::<_, Infallible>(1)]);
    guard.rebuild(ids).await.unwrap();
    guard.add(2).await.unwrap();
    eventually("the guard rejects", async || !guard.admits(3)).await;

    let many = Invalidation::new().tags((0..60).map(|_| new_key()));
    a.invalidate(many).await.unwrap();
    a.clear().await.unwrap();
    b.shutdown().await;

    for command in RIGHTS.split(' ').filter_map(|it| it.strip_prefix('+')) {
        let is_used = async || calls_of(&redis, command).await > 0;
        eventually(&format!("{command} is used"), is_used).await;
    }
    assert_nothing_denied(&redis).await;
}
