//! Prefixes, tenants, soft invalidations and rows by id.

use std::convert::Infallible;

use tower_cache_aside::{Policy, Values};

use crate::harness::*;

const ORDERS: &str = "CREATE TABLE orders (id int, org text);";

/// The tenants whose entry for order 1 `sql` invalidates.
async fn tenants_reached(shop: &Shop, sql: &str) -> Vec<&'static str> {
    let refilled = async || {
        let mut tenants = Vec::new();
        for name in ["a", "b", "c"] {
            if fills(&shop.reader.tenant(name), "key order:1").await {
                tenants.push(name);
            }
        }
        tenants
    };
    refilled().await;
    shop.run(sql).await;
    shop.outbox.catch_up().await.unwrap();
    refilled().await
}

#[tokio::test]
async fn a_row_reaches_its_old_and_new_tenant_or_all_if_it_has_none() {
    let watch = "SELECT cache_aside.watch('orders', ARRAY['order:{id}'], tenant => '{org}')";
    let shop = Shop::new(&format!("{ORDERS} {watch}")).await;
    for (sql, expected) in [
        ("INSERT INTO orders VALUES (1, 'a'), (2, 'c')", &["a"][..]),
        ("UPDATE orders SET org = 'b' WHERE id = 1", &["a", "b"]),
        ("INSERT INTO orders VALUES (1, NULL)", &["a", "b", "c"]),
        ("TRUNCATE orders", &["a", "b", "c"]),
        (
            "SELECT cache_aside.invalidate(ARRAY['order:1'], tenant => 'c')",
            &["c"],
        ),
        (
            "SELECT cache_aside.invalidate(everything => true, tenant => 'b')",
            &["b"],
        ),
    ] {
        assert_eq!(tenants_reached(&shop, sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_table_of_one_tenant_clears_only_that_tenant() {
    let watch = "SELECT cache_aside.watch('orders', ARRAY['order:{id}'], tenant => 'b')";
    let shop = Shop::new(&format!("{ORDERS} {watch}")).await;
    assert_eq!(tenants_reached(&shop, "TRUNCATE orders").await, ["b"]);
}

#[tokio::test]
async fn a_prefix_reaches_the_pages_below_it() {
    let watch = "SELECT cache_aside.watch('orders', prefixes => ARRAY['/orders/{id}'])";
    let shop = Shop::new(&format!("{ORDERS} {watch}")).await;
    let pages = ["path /orders/1", "path /orders/1/lines", "path /orders/12"];
    let insert = "INSERT INTO orders VALUES (1)";
    assert_eq!(shop.ended_by(insert, &pages).await, pages[..2]);
    let by_hand = "SELECT cache_aside.invalidate(prefixes => ARRAY['/orders'])";
    assert_eq!(shop.ended_by(by_hand, &pages).await, pages);
}

#[tokio::test]
async fn a_soft_watch_serves_the_old_value_during_its_refresh_and_undoes_no_hard_one() {
    let watch = "SELECT cache_aside.watch('orders', ARRAY['order:{id}'], soft => true)";
    let shop = Shop::new(&format!("{ORDERS} {watch}")).await;
    let read = async |in_database: u32| {
        let (policy, load) = (Policy::logical_expire(HOUR), async move || {
            Ok::<_, Infallible>(in_database)
        });
        let value = shop.reader.get_or_load("order:1", policy, load);
        value.await.unwrap()
    };
    read(1).await;
    shop.run("INSERT INTO orders VALUES (1)").await;
    shop.outbox.catch_up().await.unwrap();
    assert_eq!(read(2).await, 1);
    eventually("it is refreshed", async || read(2).await == 2).await;

    shop.run("SELECT cache_aside.invalidate(ARRAY['order:1']); DELETE FROM orders")
        .await;
    shop.outbox.catch_up().await.unwrap();
    assert_eq!(read(3).await, 3);
}

#[tokio::test]
async fn a_key_names_a_row_of_values_and_ends_its_cached_absence() {
    let shop = Shop::new(PRODUCTS).await;
    let prices: Values<i64, i32> = shop.reader.values("product", Policy::mutex(HOUR));
    let load = async || {
        let query = sqlx::query_scalar("SELECT price FROM products WHERE id = 3");
        Ok(query.fetch_optional(&shop.pool).await?)
    };
    assert_eq!(prices.get(3, load()).await.unwrap(), None);
    shop.run("INSERT INTO products VALUES (3, 'tea', 5)").await;
    assert_eq!(prices.get(3, load()).await.unwrap(), None);
    shop.outbox.catch_up().await.unwrap();
    assert_eq!(prices.get(3, load()).await.unwrap(), Some(5));
}
