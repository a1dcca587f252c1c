//! Each way to change a table invalidates what it changed, and no more.

use crate::harness::*;

const ENTRIES: [&str; 7] = [
    "key product:1",
    "key product:2",
    "key product:3",
    "tag shelf:tea",
    "tag shelf:rice",
    "tag shelf:new",
    "key unrelated",
];

#[tokio::test]
async fn a_statement_invalidates_its_old_and_its_new_rows() {
    let shop = Shop::new(PRODUCTS).await;
    let [one, two, three, tea, rice, new, _] = ENTRIES;
    for (sql, expected) in [
        ("INSERT INTO products VALUES (3, 'new')", &[three, new][..]),
        ("DELETE FROM products WHERE id = 3", &[three, new]),
        ("UPDATE products SET price = 1 WHERE id = 1", &[one, tea]),
        ("UPDATE products SET price = 1", &[one, two, tea, rice]),
        ("UPDATE products SET price = 1 WHERE false", &[]),
        (
            "UPDATE products SET id = 3, shelf = 'new' WHERE id = 1",
            &[one, three, tea, new],
        ),
        (
            "INSERT INTO products VALUES (1, 'tea'), (2, 'new')
             ON CONFLICT (id) DO UPDATE SET shelf = excluded.shelf",
            &[one, two, tea, rice, new],
        ),
        (
            "WITH gone AS (DELETE FROM products WHERE id = 1 RETURNING shelf)
             UPDATE products SET shelf = gone.shelf FROM gone WHERE id = 2",
            &[one, two, tea, new],
        ),
        (
            "SET LOCAL session_replication_role = replica; DELETE FROM products WHERE id = 2",
            &[two, tea],
        ),
    ] {
        assert_eq!(shop.ended_by(sql, &ENTRIES).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn copy_invalidates_its_rows() {
    let shop = Shop::new(PRODUCTS).await;
    shop.fill(&ENTRIES).await;
    let mut connection = shop.pool.acquire().await.unwrap();
    let copy = connection.copy_in_raw("COPY products FROM STDIN CSV");
    let mut copy = copy.await.unwrap();
    copy.send(&b"3,new,1\n4,new,1\n"[..]).await.unwrap();
    copy.finish().await.unwrap();
    let ended = shop.ended(&ENTRIES).await;
    assert_eq!(ended, ["key product:3", "tag shelf:new"]);
}

#[tokio::test]
async fn a_cascade_invalidates_the_rows_that_it_reaches() {
    let shop = Shop::new(PRODUCTS).await;
    shop.run(
        "CREATE TABLE shelves AS SELECT shelf AS name FROM products;
         ALTER TABLE shelves ADD PRIMARY KEY (name);
         ALTER TABLE products ADD FOREIGN KEY (shelf) REFERENCES shelves
             ON UPDATE CASCADE ON DELETE CASCADE",
    )
    .await;
    let [one, two, _, tea, rice, new, _] = ENTRIES;
    let rename = "UPDATE shelves SET name = 'new' WHERE name = 'tea'";
    assert_eq!(shop.ended_by(rename, &ENTRIES).await, [one, tea, new]);
    let delete = "DELETE FROM shelves WHERE name = 'rice'";
    assert_eq!(shop.ended_by(delete, &ENTRIES).await, [two, rice]);
    let truncate = "TRUNCATE shelves CASCADE";
    assert_eq!(shop.ended_by(truncate, &ENTRIES).await, ENTRIES);
}

#[tokio::test]
async fn a_rollback_invalidates_nothing() {
    let shop = Shop::new(PRODUCTS).await;
    let all = "BEGIN; DELETE FROM products; TRUNCATE products;
               SELECT cache_aside.invalidate(keys => ARRAY['unrelated']); ROLLBACK";
    assert_eq!(shop.ended_by(all, &ENTRIES).await, NOTHING);
    let part = "BEGIN; DELETE FROM products WHERE id = 1;
                SAVEPOINT s; DELETE FROM products; ROLLBACK TO s; COMMIT";
    let ended = shop.ended_by(part, &ENTRIES).await;
    assert_eq!(ended, ["key product:1", "tag shelf:tea"]);
}

#[tokio::test]
async fn a_transaction_that_begins_first_and_commits_last_is_not_missed() {
    let shop = Shop::new(PRODUCTS).await;
    let mut slow = shop.pool.begin().await.unwrap();
    let first = sqlx::raw_sql("UPDATE products SET price = 1 WHERE id = 1");
    first.execute(&mut *slow).await.unwrap();

    let second = "UPDATE products SET price = 1 WHERE id = 2";
    let keys = &ENTRIES[..2];
    assert_eq!(shop.ended_by(second, keys).await, ["key product:2"]);
    slow.commit().await.unwrap();
    assert_eq!(shop.ended(keys).await, ["key product:1"]);
}

#[tokio::test]
async fn invalidate_takes_plain_text_and_can_clear() {
    let shop = Shop::new("").await;
    let entries = ["key {a}", "tag menu", "path /menu", "key other"];
    let some = "SELECT cache_aside.invalidate(
        keys => ARRAY['{a}', NULL], tags => ARRAY['menu'], paths => ARRAY['/menu/'])";
    assert_eq!(shop.ended_by(some, &entries).await, entries[..3]);
    let none = "SELECT cache_aside.invalidate(keys => '{}')";
    assert_eq!(shop.ended_by(none, &entries).await, NOTHING);
    let all = "SELECT cache_aside.invalidate(everything => true)";
    assert_eq!(shop.ended_by(all, &entries).await, entries);
}

#[tokio::test]
async fn a_relay_takes_only_the_rows_of_its_namespace() {
    let shop = Shop::new(PRODUCTS).await;
    let other = cache(&shop.redis, r"it's \ ünusual");
    let keys = ["key product:1", "key item:1"];
    missing(&other, &keys).await;
    let sql = r"SELECT cache_aside.watch('products', ARRAY['item:{id}'], namespace => 'it''s \ ünusual');
                UPDATE products SET price = 1";
    assert_eq!(shop.ended_by(sql, &keys).await, ["key product:1"]);

    let outbox = Outbox::new(shop.pool.clone(), &other);
    assert_eq!(outbox.status().await.unwrap().backlog, 1);
    outbox.catch_up().await.unwrap();
    assert_eq!(missing(&other, &keys).await, ["key item:1"]);
}

#[tokio::test]
async fn a_second_watch_replaces_the_first_and_unwatch_leaves_nothing() {
    let shop = Shop::new(PRODUCTS).await;
    let keys = ["key product:1", "key item:1"];
    let again = "ALTER TABLE products RENAME TO items;
                 SELECT cache_aside.watch('items', ARRAY['item:{id}']); UPDATE items SET price = 1";
    assert_eq!(shop.ended_by(again, &keys).await, ["key item:1"]);
    let listed = "SELECT count(*) FROM cache_aside.watches
                  WHERE relation = 'items'::regclass AND arguments->'keys'->>0 = 'item:{id}'";
    assert_eq!(number(&shop.pool, listed).await, 1);

    let undo = "SELECT cache_aside.unwatch('items'); UPDATE items SET price = 2";
    assert_eq!(shop.ended_by(undo, &keys).await, NOTHING);
    let left = r"SELECT count(*) FROM pg_proc WHERE proname LIKE 'watch\_%'";
    assert_eq!(number(&shop.pool, left).await, 0);
}
