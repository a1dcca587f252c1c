//! Imports, the rule by which a backlog collapses, and how it is seen.

use std::time::Duration;

use crate::harness::*;

const KEYS: [&str; 3] = ["key product:3", "key product:50000", "key unrelated"];

fn import(rows: u32) -> String {
    format!("INSERT INTO products SELECT n + 2, n % 100 FROM generate_series(1, {rows}) n")
}

#[tokio::test]
async fn an_import_of_50_000_rows_invalidates_those_rows_only() {
    let shop = Shop::new(PRODUCTS).await;
    assert_eq!(shop.ended_by(&import(50_000), &KEYS).await, KEYS[..2]);
}

#[tokio::test]
async fn an_import_of_a_million_rows_is_one_small_row_that_clears() {
    let (shop, logs) = (Shop::new(PRODUCTS).await, Logs::capture());
    shop.fill(&KEYS).await;
    shop.run("ALTER TABLE products DROP CONSTRAINT products_pkey")
        .await;
    shop.run(&import(1_000_000)).await;
    let bytes = "SELECT sum(pg_column_size(o)) FROM cache_aside.outbox o";
    assert!(number(&shop.pool, bytes).await < 1_000);
    assert_eq!(shop.ended(&KEYS).await, KEYS);
    assert!(logs.contains("one statement changed too much"));
}

#[tokio::test]
async fn nulls_do_not_hide_that_a_statement_changed_too_much() {
    let shop = Shop::new(
        "CREATE TABLE orders (id int, org text);
         SELECT cache_aside.watch('orders', ARRAY['order:{id}'], tenant => '{org}')",
    )
    .await;
    shop.run(
        "INSERT INTO orders VALUES (NULL::int, 'a')
         UNION ALL SELECT generate_series(1, 200001), 'b'",
    )
    .await;
    let wide = "SELECT count(*) FROM cache_aside.outbox WHERE targets IS NULL";
    assert_eq!(number(&shop.pool, wide).await, 1);
}

#[tokio::test]
async fn a_backlog_of_too_many_targets_or_bytes_becomes_one_clear() {
    for (statements, targets, width) in [(20_001, 10, 1), (34, 1, 1 << 20)] {
        let (shop, logs) = (Shop::new("").await, Logs::capture());
        let relay = cache(&shop.redis, "default");
        shop.fill(&KEYS).await;
        shop.run(&format!(
            "SELECT count(cache_aside.invalidate(array_fill(repeat('x', {width}), ARRAY[{targets}])))
             FROM generate_series(1, {statements})"
        ))
        .await;
        let outbox = Outbox::new(shop.pool.clone(), &relay);
        outbox.catch_up().await.unwrap();
        assert_eq!(missing(&shop.reader, &KEYS).await, KEYS);
        assert_eq!((relay.stats().invalidations, shop.backlog().await), (1, 0));
        assert!(logs.contains("the backlog is too large"));
    }
}

#[tokio::test]
async fn the_status_gives_the_backlog_and_the_age_of_its_oldest_row() {
    let shop = Shop::new(PRODUCTS).await;
    assert_eq!(shop.outbox.status().await.unwrap().oldest, None);
    shop.run(
        "UPDATE products SET price = 1;
         UPDATE cache_aside.outbox SET written_at = written_at - interval '1 hour';
         DELETE FROM products",
    )
    .await;
    let status = shop.outbox.status().await.unwrap();
    assert_eq!(status.backlog, 2);
    assert!((HOUR..HOUR + Duration::from_secs(60)).contains(&status.oldest.unwrap()));
    let view = "SELECT rows FROM cache_aside.backlog WHERE oldest > '1 hour'";
    assert_eq!(number(&shop.pool, view).await, 2);
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn metrics_show_the_backlog_while_redis_is_down_and_counters_start_at_zero() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _local = metrics::set_default_local_recorder(&recorder);
    let shown = |name: &str| {
        let (text, start) = (
            recorder.handle().render(),
            format!("tower_cache_outbox_{name}{{namespace=\"default\"}} "),
        );
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        value.map(|value| value.parse::<f64>().unwrap())
    };
    let shop = Shop::new(PRODUCTS).await;
    shop.redis.kill();
    shop.run("DELETE FROM products; TRUNCATE products").await;
    tokio::spawn(shop.outbox.clone().run());

    let failing = async || shown("backlog") == Some(2.0) && shown("errors_total") > Some(0.0);
    eventually("the backlog and an error are shown", failing).await;
    assert!(shown("oldest_seconds") > Some(0.0));
    assert!(shown("widened_total") > Some(0.0));
    assert_eq!(shown("relayed_total"), Some(0.0));

    shop.redis.restart().await;
    let done = async || shown("backlog") == Some(0.0) && shown("relayed_total") == Some(2.0);
    eventually("the backlog is shown to be gone", done).await;
    assert_eq!(shown("oldest_seconds"), Some(0.0));
}
