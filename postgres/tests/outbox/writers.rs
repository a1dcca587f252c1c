//! The cache never fails a write.

use crate::harness::*;

const KEYS: [&str; 2] = ["key product:1", "key unrelated"];
const UPDATE: &str = "UPDATE products SET price = 1 WHERE id = 1";

#[tokio::test]
async fn a_writer_needs_no_rights_beyond_its_table() {
    let url = database("").await;
    let private = "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC";
    run(&pool(&url), private).await;
    let shop = Shop::at(url, PRODUCTS).await;
    shop.run("CREATE ROLE clerk; GRANT INSERT ON products TO clerk")
        .await;

    let insert = "SET LOCAL ROLE clerk; SET LOCAL search_path = '';
                  INSERT INTO public.products VALUES (3)";
    let keys = ["key product:3", "key unrelated"];
    assert_eq!(shop.ended_by(insert, &keys).await, keys[..1]);
    let by_hand = "SET LOCAL ROLE clerk; SELECT cache_aside.invalidate(ARRAY['unrelated'])";
    assert_eq!(shop.ended_by(by_hand, &keys).await, keys[1..]);

    for table in ["outbox", "backlog"] {
        let read = format!("SET LOCAL ROLE clerk; TABLE cache_aside.{table}");
        let error = try_run(&shop.pool, &read).await.unwrap_err().to_string();
        assert!(error.contains("permission denied"), "{error}");
    }
}

#[tokio::test]
async fn a_column_that_is_renamed_or_dropped_clears_the_cache_and_warns_once() {
    for change in ["RENAME shelf TO rack", "DROP shelf"] {
        let (shop, logs) = (Shop::new(PRODUCTS).await, Logs::capture());
        // In one session, which has the trigger's plan from before the change.
        let sql = format!("{UPDATE}; ALTER TABLE products {change}; {UPDATE}");
        assert_eq!(shop.ended_by(&sql, &KEYS).await, KEYS);
        assert_eq!(shop.ended_by(UPDATE, &KEYS).await, KEYS);
        let warnings = logs.lines_with("WARN tower_cache_aside_postgres");
        let [warning] = &warnings[..] else {
            panic!("{warnings:?}");
        };
        assert!(warning.contains("public.products") && warning.contains("shelf"));

        shop.run("SELECT cache_aside.watch('products', ARRAY['product:{id}'])")
            .await;
        assert_eq!(shop.ended_by(UPDATE, &KEYS).await, KEYS[..1]);
    }
}

#[tokio::test]
async fn other_changes_to_the_table_leave_the_watch_exact() {
    let shop = Shop::new(PRODUCTS).await;
    for change in ["ADD note text", "DROP note", "ALTER id TYPE integer"] {
        let sql = format!("{UPDATE}; ALTER TABLE products {change}; {UPDATE}");
        assert_eq!(shop.ended_by(&sql, &KEYS).await, KEYS[..1], "{change}");
    }
}

#[tokio::test]
async fn a_prepared_transaction_invalidates_when_it_commits() {
    let shop = Shop::new(PRODUCTS).await;
    let prepare = format!("BEGIN; {UPDATE}; PREPARE TRANSACTION 'sale'");
    assert_eq!(shop.ended_by(&prepare, &KEYS).await, NOTHING);
    let commit = "COMMIT PREPARED 'sale'";
    assert_eq!(shop.ended_by(commit, &KEYS).await, KEYS[..1]);
}

#[tokio::test]
async fn a_relay_takes_no_part_in_the_conflicts_of_serializable_writers() {
    let url = database("").await;
    let (_, name) = url.rsplit_once('/').unwrap();
    let strict = format!("ALTER DATABASE {name} SET default_transaction_isolation = serializable");
    run(&pool(&url), &strict).await;
    let shop = Shop::at(url, PRODUCTS).await;

    // While this is open, the server keeps the read locks of all that overlap with it.
    let mut writer = shop.pool.begin().await.unwrap();
    sqlx::raw_sql(UPDATE).execute(&mut *writer).await.unwrap();
    let other = "SELECT cache_aside.invalidate(ARRAY['unrelated'])";
    assert_eq!(shop.ended_by(other, &KEYS).await, KEYS[1..]);
    let read_locks = "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
        WHERE datname = current_database() AND mode = 'SIReadLock'
            AND relation::regclass::text LIKE 'cache_aside.%'";
    assert_eq!(number(&shop.pool, read_locks).await, 0);
    writer.commit().await.unwrap();
}

#[tokio::test]
async fn a_value_that_is_not_utf8_does_not_block_the_outbox() {
    let shop = Shop::at(database("ENCODING SQL_ASCII").await, PRODUCTS).await;
    let insert = r"INSERT INTO products VALUES (3, E'caf\xe9')";
    assert_eq!(shop.ended_by(insert, &KEYS).await, KEYS);
    assert_eq!(shop.ended_by(UPDATE, &KEYS).await, KEYS[..1]);
}
