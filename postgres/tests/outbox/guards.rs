//! A guard learns the ids that others insert.

use std::convert::Infallible;

use futures_util::stream;
use tower_cache_aside::{Cache, Guard};

use crate::harness::*;

const WATCH: &str = "SELECT cache_aside.watch('products',
    tags => ARRAY['shelf:{shelf}'], guards => ARRAY['shop:products = {id}'])";
const ABSENT: i64 = -1;

async fn guarded() -> (Shop, Guard) {
    let shop = Shop::new(&format!("{PRODUCTS} {WATCH}")).await;
    let guard = built(&shop.reader).await;
    (shop, guard)
}

async fn built(cache: &Cache) -> Guard {
    let guard = cache.guard("shop:products", 100_000, 0.001).unwrap();
    let ids = stream::iter([1, 2].map(Ok::<_, Infallible>));
    guard.rebuild(ids).await.unwrap();
    assert_knows(&guard, &[1, 2]).await;
    guard
}

/// Admitting proves nothing of a guard in doubt, so this waits until it is rejecting.
async fn assert_knows(guard: &Guard, ids: &[i64]) {
    eventually("the guard rejects an absent id", async || {
        assert!(ids.iter().all(|id| guard.admits(id)));
        !guard.admits(ABSENT)
    })
    .await;
}

async fn assert_admits_all(guard: &Guard) {
    assert!(guard.is_ready().await);
    assert!((-50_000..0).all(|id| guard.admits(id)));
}

#[tokio::test]
async fn an_id_that_is_inserted_or_changed_is_admitted() {
    let (shop, guard) = guarded().await;
    shop.run("INSERT INTO products VALUES (3); UPDATE products SET id = 4 WHERE id = 1")
        .await;
    shop.outbox.catch_up().await.unwrap();
    assert_knows(&guard, &[2, 3, 4]).await;
}

#[tokio::test]
async fn what_brings_no_new_id_adds_nothing() {
    let (shop, _) = guarded().await;
    shop.run("UPDATE products SET price = 1; DELETE FROM products; TRUNCATE products")
        .await;
    let additions = "SELECT count(guard) FROM cache_aside.outbox";
    assert_eq!(number(&shop.pool, additions).await, 0);
}

#[tokio::test]
async fn another_column_that_is_renamed_does_not_affect_the_guard() {
    let (shop, guard) = guarded().await;
    shop.run("ALTER TABLE products RENAME shelf TO rack; INSERT INTO products VALUES (3)")
        .await;
    shop.outbox.catch_up().await.unwrap();
    assert_knows(&guard, &[3]).await;
}

#[tokio::test]
async fn a_guard_whose_new_ids_are_not_known_admits_all_until_it_is_rebuilt() {
    for sql in [
        "ALTER TABLE products RENAME id TO sku; INSERT INTO products VALUES (3)",
        "INSERT INTO products SELECT generate_series(3, 200003)",
    ] {
        let ((shop, guard), logs) = (guarded().await, Logs::capture());
        shop.run(sql).await;
        shop.outbox.catch_up().await.unwrap();
        assert_admits_all(&guard).await;
        assert!(logs.contains("admits every id until it is rebuilt"));
        built(&shop.reader).await;
    }
}

#[tokio::test]
async fn that_works_even_after_more_additions_than_a_rebuild_could_carry_over() {
    let ((shop, _), cache) = (guarded().await, Cache::memory());
    let guard = built(&cache).await;
    guard.add_all(0..251_000).await.unwrap();
    shop.run("ALTER TABLE products RENAME id TO sku; INSERT INTO products VALUES (3)")
        .await;
    let outbox = Outbox::new(shop.pool.clone(), &cache);
    outbox.catch_up().await.unwrap();
    assert_admits_all(&guard).await;
}
