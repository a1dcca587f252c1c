//! Relays share the work, and any of them may stop at any step.

use std::{future::poll_fn, task::Poll, time::Duration};

use futures_util::future::join_all;
use tokio::{runtime, task::spawn_blocking};

use crate::harness::*;

const UPDATE: &str = "UPDATE products SET price = 1 WHERE id = 1";

/// The relays that are stopped side by side, each one step later than the last.
const AT_ONCE: usize = 12;

/// Runs a relay as a process of its own for so many steps. It is frozen for as long as the result is
/// kept, and killed when that is dropped.
async fn relay_for(steps: usize, shop: &Shop, namespace: &str) -> impl Send + use<> {
    let (url, cache) = (shop.url.clone(), cache(&shop.redis, namespace));
    let run = move || {
        let mut builder = runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().unwrap();
        let inside = runtime.enter();
        let mut relay = Box::pin(Outbox::new(pool(&url), &cache).run());
        let mut left = steps;
        runtime.block_on(poll_fn(|context| {
            assert!(relay.as_mut().poll(context).is_pending());
            left -= 1;
            if left == 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        }));
        drop(inside);
        Process(Some((runtime, relay)))
    };
    spawn_blocking(run).await.unwrap()
}

struct Process<F>(Option<(runtime::Runtime, F)>);

impl<F> Drop for Process<F> {
    fn drop(&mut self) {
        if let Some((runtime, relay)) = self.0.take() {
            // What the relay spawns as it is dropped goes to a runtime that never runs again.
            let inside = runtime.enter();
            drop(relay);
            drop(inside);
            runtime.shutdown_background();
        }
    }
}

/// Says whether the first relay had finished when it stopped.
async fn take_over_after(steps: usize, frozen: bool, shop: &Shop) -> bool {
    let namespace = format!("{steps}-{frozen}");
    let reader = cache(&shop.redis, &namespace);
    let outbox = Outbox::new(pool(&shop.url), &cache(&shop.redis, &namespace));
    let invalidate = async |key: &str| {
        let call = format!("cache_aside.invalidate(ARRAY['{key}'], namespace => '{namespace}')");
        shop.run(&format!("SELECT {call}")).await;
    };
    let keys = ["key before", "key after", "key unrelated"];
    missing(&reader, &keys).await;

    invalidate("before").await;
    let first = relay_for(steps, shop, &namespace).await;
    let _frozen = frozen.then_some(first);
    let is_empty = async || outbox.status().await.unwrap().backlog == 0;
    let had_finished = is_empty().await;

    invalidate("after").await;
    let second = tokio::spawn(outbox.clone().run());
    // Less than any timeout of a statement or a connection.
    eventually_within(Duration::from_secs(8), "another takes over", is_empty).await;
    assert_eq!(missing(&reader, &keys).await, keys[..2], "{namespace}");
    second.abort();
    had_finished
}

#[tokio::test]
async fn another_relay_takes_over_from_one_that_is_killed_or_frozen_at_any_step() {
    let shop = Shop::new("").await;
    for frozen in [false, true] {
        // Until one has got to connect, take the lease, read, invalidate and delete.
        let mut finished = Vec::new();
        while !finished.contains(&true) {
            assert!(finished.len() < 500, "no relay gets to its end");
            let steps = (finished.len() + 1..).take(AT_ONCE);
            let runs = steps.map(|steps| take_over_after(steps, frozen, &shop));
            finished.extend(join_all(runs).await);
        }
        assert!(!finished[0]);
    }
}

#[tokio::test]
async fn a_relay_that_stands_by_takes_over_within_a_lease_or_two() {
    let shop = Shop::new(PRODUCTS).await;
    let first = tokio::spawn(shop.outbox.clone().run());
    shop.run(UPDATE).await;
    shop.drained().await;
    tokio::spawn(shop.outbox.clone().run());

    first.abort();
    shop.run(UPDATE).await;
    let is_empty = async || shop.backlog().await == 0;
    // The third second is for the invalidation itself, and for a loaded machine.
    eventually_within(Duration::from_secs(3), "it takes over", is_empty).await;
}

#[tokio::test]
async fn ten_relays_do_the_work_about_once() {
    let shop = Shop::new(PRODUCTS).await;
    let caches = [(); 10].map(|()| cache(&shop.redis, "default"));
    for cache in &caches {
        tokio::spawn(Outbox::new(pool(&shop.url), cache).run());
    }
    for _ in 0..30 {
        let ended = shop.ended_by(UPDATE, &["key product:1"]).await;
        assert_eq!(ended, ["key product:1"]);
    }
    let calls: u64 = caches.iter().map(|it| it.stats().invalidations).sum();
    // Some are left to `catch_up` or made twice, while no relay has the lease or one stalls.
    assert!((15..=45).contains(&calls), "{calls}");
}

#[tokio::test]
async fn a_relay_that_cannot_reach_redis_leaves_the_work_to_one_that_can() {
    let (shop, logs) = (Shop::new(PRODUCTS).await, Logs::capture());
    let down = RedisServer::stopped(&[]);
    shop.fill(&["key product:1"]).await;
    shop.run(UPDATE).await;
    tokio::spawn(Outbox::new(pool(&shop.url), &cache(&down, "default")).run());
    eventually("the first relay fails", async || {
        logs.contains("will try again")
    })
    .await;

    tokio::spawn(shop.outbox.clone().run());
    shop.drained().await;
    assert!(fills(&shop.reader, "key product:1").await);
}

#[tokio::test]
async fn a_lease_from_before_the_clock_was_set_back_holds_nobody_up() {
    let shop = Shop::new(PRODUCTS).await;
    shop.run("INSERT INTO cache_aside.relays VALUES ('default', -1, now() + interval '1 day')")
        .await;
    shop.run(UPDATE).await;
    tokio::spawn(shop.outbox.clone().run());
    shop.drained().await;
}

#[tokio::test]
async fn a_thousand_calls_of_catch_up_share_their_work() {
    let shop = Shop::new(PRODUCTS).await;
    let relay = cache(&shop.redis, "default");
    let outbox = Outbox::new(shop.pool.clone(), &relay);
    shop.run(UPDATE).await;
    let results = join_all((0..1_000).map(|_| outbox.catch_up())).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(relay.stats().invalidations, 1);
}

#[tokio::test]
async fn catch_up_covers_its_own_commit_while_others_write_and_wait() {
    let shop = Shop::new(PRODUCTS).await;
    tokio::spawn(shop.outbox.clone().run());
    let write = async |id: u32| {
        let upsert =
            format!("INSERT INTO products VALUES ({id}) ON CONFLICT (id) DO UPDATE SET price = 1");
        let key = format!("key product:{id}");
        for _ in 0..10 {
            assert_eq!(shop.ended_by(&upsert, &[&key]).await, [&key]);
        }
    };
    join_all((1..=8).map(write)).await;
}

#[tokio::test]
async fn a_relay_works_with_one_connection_and_ends_with_its_pool() {
    let shop = Shop::new(PRODUCTS).await;
    let options = sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let pool = options.connect_lazy(&shop.url).unwrap();
    let relay = tokio::spawn(Outbox::new(pool.clone(), &shop.reader).run());
    run(&pool, UPDATE).await;
    shop.drained().await;
    pool.close().await;
    relay.await.unwrap();
}
