//! A write is seen whichever table of a family it names.

use crate::harness::*;

const ORDERS: &str = "
    CREATE TABLE orders (id int, region text) PARTITION BY LIST (region);
    CREATE TABLE north PARTITION OF orders FOR VALUES IN ('north');
    CREATE TABLE south PARTITION OF orders FOR VALUES IN ('south') PARTITION BY RANGE (id);
    CREATE TABLE south_low PARTITION OF south FOR VALUES FROM (0) TO (3);";
const WATCH: &str = "SELECT cache_aside.watch('orders', ARRAY['{region}:{id}']);";

const KEYS: [&str; 5] = [
    "key north:1",
    "key south:1",
    "key south:3",
    "key west:1",
    "key west:2",
];

#[tokio::test]
async fn a_write_through_the_parent_or_straight_to_a_partition_is_recorded_once() {
    let shop = Shop::new(&format!("{ORDERS} {WATCH}")).await;
    let [north, south, ..] = KEYS;
    for (sql, expected) in [
        ("INSERT INTO orders VALUES (1, 'north')", &[north][..]),
        ("UPDATE north SET id = 1", &[north]),
        ("UPDATE orders SET region = 'south'", &[north, south]),
        ("UPDATE south SET id = 1", &[south]),
        ("DELETE FROM south_low", &[south]),
        ("TRUNCATE north", &KEYS),
    ] {
        shop.fill(&KEYS).await;
        shop.run(sql).await;
        assert_eq!(shop.backlog().await, 1, "{sql}");
        assert_eq!(shop.ended(&KEYS).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_partition_that_is_made_or_attached_later_is_watched_too() {
    let shop = Shop::new(&format!("{ORDERS} {WATCH}")).await;
    shop.run(
        "CREATE TABLE south_high PARTITION OF south FOR VALUES FROM (3) TO (9);
         CREATE TABLE west (region text, id int);
         ALTER TABLE orders ATTACH PARTITION west FOR VALUES IN ('west')",
    )
    .await;
    let [_, _, south, one, two] = KEYS;
    for (sql, expected) in [
        ("INSERT INTO south_high VALUES (3, 'south')", &[south][..]),
        ("INSERT INTO west VALUES ('west', 1)", &[one]),
        ("UPDATE west SET id = 2", &[one, two]),
        ("DELETE FROM west", &[two]),
    ] {
        assert_eq!(shop.ended_by(sql, &KEYS).await, expected, "{sql}");
    }

    shop.run(WATCH).await;
    shop.run("INSERT INTO west VALUES ('west', 1), ('west', 2)")
        .await;
    assert_eq!(shop.backlog().await, 1, "by the statement from now on");
    assert_eq!(shop.ended(&KEYS).await, [one, two]);

    shop.run("SELECT cache_aside.unwatch('orders')").await;
    assert_eq!(
        number(&shop.pool, "SELECT count(*) FROM pg_trigger").await,
        0
    );
}

#[tokio::test]
async fn a_table_that_inherits_is_watched_with_its_parent() {
    let shop = Shop::new(&format!(
        "CREATE TABLE orders (id int, region text);
         CREATE TABLE north (more int) INHERITS (orders); {WATCH}"
    ))
    .await;
    for sql in [
        "INSERT INTO north VALUES (1, 'north')",
        "DELETE FROM orders",
    ] {
        assert_eq!(shop.ended_by(sql, &KEYS).await, ["key north:1"], "{sql}");
    }
}

#[tokio::test]
async fn a_partition_cannot_be_watched_alone() {
    let shop = Shop::new(ORDERS).await;
    let watch = try_run(&shop.pool, "SELECT cache_aside.watch('north', ARRAY['k'])");
    let error = watch.await.unwrap_err().to_string();
    assert!(error.contains("watch the parent"), "{error}");
}
