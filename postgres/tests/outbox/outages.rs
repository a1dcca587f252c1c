//! Nothing is lost while a server is down, or behind a pooler.

use std::{env, error::Error};

use tower_cache_aside::StoreError;

use crate::harness::*;

const KEYS: [&str; 3] = ["key product:1", "key product:2", "key unrelated"];

fn update(id: u32) -> String {
    format!("UPDATE products SET price = 1 WHERE id = {id}")
}

#[tokio::test]
async fn what_is_committed_while_redis_is_down_outlives_the_relay_that_read_it() {
    let shop = Shop::new(PRODUCTS).await;
    shop.fill(&KEYS).await;
    // So Redis comes back with its entries and its log, and only an invalidation ends them.
    shop.redis.run(&["SAVE"]).await;
    shop.redis.kill();
    shop.run(&update(1)).await;

    // This process never reaches Redis, so it cannot send the invalidation again either.
    let down = RedisServer::stopped(&[]);
    let doomed = Outbox::new(shop.pool.clone(), &cache(&down, "default"));
    let error = doomed.catch_up().await.unwrap_err();
    assert!(error.source().unwrap().is::<StoreError>(), "{error}");
    assert_eq!(shop.backlog().await, 1);

    let logs = Logs::capture();
    tokio::spawn(shop.outbox.clone().run());
    eventually("the relay fails", async || logs.contains("will try again")).await;
    shop.run(&update(2)).await;
    shop.redis.restart().await;
    shop.drained().await;
    let newcomer = cache(&shop.redis, "default");
    assert_eq!(missing(&newcomer, &KEYS[..2]).await, KEYS[..2]);
}

#[tokio::test]
async fn nothing_is_deleted_while_redis_is_frozen() {
    let (shop, logs) = (Shop::new(PRODUCTS).await, Logs::capture());
    shop.fill(&KEYS).await;
    shop.redis.freeze();
    shop.run(&update(1)).await;
    let impatient = tower_cache_aside::Cache::redis(shop.redis.url()).unwrap();
    tokio::spawn(Outbox::new(shop.pool.clone(), &impatient).run());
    eventually("the relay fails", async || logs.contains("will try again")).await;
    assert_eq!(shop.backlog().await, 1);

    shop.redis.thaw();
    shop.drained().await;
    assert_eq!(missing(&shop.reader, &KEYS).await, KEYS[..1]);
}

#[tokio::test]
async fn a_relay_outlasts_a_crash_of_postgresql() {
    let (mut server, _port) = postgres();
    let shop = Shop::at(server.postgres_url("postgres"), PRODUCTS).await;
    shop.fill(&KEYS).await;
    shop.run(&update(1)).await;
    server.crash().unwrap();
    server.start().unwrap();
    tokio::spawn(shop.outbox.clone().run());
    shop.drained().await;
    assert_eq!(missing(&shop.reader, &KEYS).await, KEYS[..1]);

    server.crash().unwrap();
    tokio::task::yield_now().await;
    server.start().unwrap();
    shop.run(&update(2)).await;
    shop.drained().await;
    // The deletion of the first row need not have outlived the crash.
    assert_eq!(missing(&shop.reader, &KEYS[1..]).await, KEYS[1..2]);
}

#[tokio::test]
async fn a_new_row_with_the_id_of_one_that_a_failover_lost_is_not_deleted_unread() {
    let shop = Shop::new(PRODUCTS).await;
    shop.fill(&KEYS).await;
    shop.run(&update(1)).await;

    // This lock lets the relay read, and holds it up when it comes to delete.
    let mut failover = shop.pool.begin().await.unwrap();
    let lock = sqlx::raw_sql("LOCK cache_aside.outbox IN SHARE MODE");
    lock.execute(&mut *failover).await.unwrap();
    let replace_the_row = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event = 'relation'";
        let is_deleting = async || number(&shop.pool, waiting).await > 0;
        eventually("the relay is about to delete", is_deleting).await;
        let replace = sqlx::raw_sql(
            "UPDATE cache_aside.outbox
             SET written_at = clock_timestamp(), tenants = '{NULL}', targets = '{key product:2}'",
        );
        replace.execute(&mut *failover).await.unwrap();
        failover.commit().await.unwrap();
    };
    let (first, ()) = tokio::join!(shop.outbox.catch_up(), replace_the_row);
    first.unwrap();
    assert_eq!(shop.ended(&KEYS).await, KEYS[..2]);
}

#[tokio::test]
async fn a_relay_that_starts_before_the_install_says_so_and_waits() {
    let (pool, logs) = (pool(&database("").await), Logs::capture());
    let outbox = Outbox::new(pool.clone(), &tower_cache_aside::Cache::memory());
    let error = outbox.catch_up().await.unwrap_err().to_string();
    assert!(error.contains("cache_aside"), "{error}");
    tokio::spawn(outbox.clone().run());
    eventually("the relay fails", async || logs.contains("does not exist")).await;

    outbox.install().await.unwrap();
    run(&pool, "SELECT cache_aside.invalidate(ARRAY['a'])").await;
    let is_empty = async || outbox.status().await.unwrap().backlog == 0;
    eventually("the outbox is empty", is_empty).await;
}

#[tokio::test]
async fn all_of_it_works_through_pgbouncer_in_transaction_mode() {
    let (direct, port) = (database("").await, Port::reserve());
    let (_, name) = direct.rsplit_once('/').unwrap();
    let config = format!(
        "[databases]\n{name} = host=127.0.0.1 port={} user=postgres\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n\
         server_round_robin = 1\nignore_startup_parameters = extra_float_digits",
        POSTGRES.0.port,
        port.number(),
    );
    let program = env::var("PGBOUNCER").unwrap_or_else(|_| "/usr/sbin/pgbouncer".into());
    let pooler = Server::with_config(port.number(), program, &config).unwrap();

    let shop = Shop::at(pooler.postgres_url(name), PRODUCTS).await;
    let logs = Logs::capture();
    assert_eq!(shop.ended_by(&update(1), &KEYS).await, KEYS[..1]);
    for _ in 0..5 {
        let cache = cache(&shop.redis, "default");
        tokio::spawn(Outbox::new(pool(&shop.url), &cache).run());
    }
    for _ in 0..20 {
        shop.run(&update(2)).await;
        shop.drained().await;
        assert_eq!(missing(&shop.reader, &KEYS).await, KEYS[1..2]);
    }
    assert!(!logs.contains("will try again"));
    let changed =
        "SELECT count(*) FROM pg_settings WHERE source = 'session' AND name LIKE 'enable%'";
    assert_eq!(number(&shop.pool, changed).await, 0);
}
