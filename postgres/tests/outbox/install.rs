//! An install is stored data: it is made once, and every later release works with it.

use std::{convert::Infallible, process::Command};

use futures_util::{future::join_all, stream};
use tower_cache_aside::Cache;

use crate::harness::*;

const KEYS: [&str; 2] = ["key product:1", "key unrelated"];
const UPDATE: &str = "UPDATE products SET price = 1 WHERE id = 1";

fn tool(name: &str, args: &[&str]) {
    let mut command = Command::new(postgres_program(name).unwrap());
    let output = command.args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn psql(url: &str, file: &str) {
    tool("psql", &["-X", "-v", "ON_ERROR_STOP=1", "-f", file, url]);
}

#[tokio::test]
async fn processes_that_start_together_can_all_install_and_watch() {
    let url = database("").await;
    run(&pool(&url), "CREATE TABLE products (id int)").await;
    let start = async |_| {
        let pool = pool(&url);
        let outbox = Outbox::new(pool.clone(), &Cache::memory());
        outbox.install().await.unwrap();
        run(&pool, "SELECT cache_aside.watch('products', ARRAY['{id}'])").await;
    };
    join_all((0..10).map(start)).await;
    let watches = "SELECT count(*) FROM cache_aside.watches";
    assert_eq!(number(&pool(&url), watches).await, 1);
}

#[tokio::test]
async fn repeating_the_install_or_a_watch_waits_for_no_writer_and_loses_no_row() {
    let shop = Shop::new(PRODUCTS).await;
    shop.fill(&KEYS).await;
    shop.run(UPDATE).await;
    let mut writer = shop.pool.begin().await.unwrap();
    sqlx::raw_sql(UPDATE).execute(&mut *writer).await.unwrap();

    shop.outbox.install().await.unwrap();
    let watch = &PRODUCTS[PRODUCTS.find("SELECT").unwrap()..];
    shop.run(&format!("SET LOCAL lock_timeout = '5s'; {watch}"))
        .await;
    writer.rollback().await.unwrap();
    psql(&shop.url, "sql/v1.sql");
    assert_eq!(shop.ended(&KEYS).await, KEYS[..1]);
}

#[tokio::test]
async fn a_later_version_is_left_alone() {
    let later = "CREATE OR REPLACE FUNCTION cache_aside.version() RETURNS integer RETURN 2";
    let shop = Shop::new(later).await;
    shop.outbox.install().await.unwrap();
    let version = "SELECT cache_aside.version()::bigint";
    assert_eq!(number(&shop.pool, version).await, 2);
}

#[tokio::test]
async fn no_superuser_is_needed_and_another_role_can_relay_with_the_documented_rights() {
    let url = database("").await;
    let (_, name) = url.rsplit_once('/').unwrap();
    let roles = format!(
        "CREATE ROLE migrator LOGIN; CREATE ROLE app LOGIN;
         GRANT CREATE ON DATABASE {name} TO migrator; GRANT CREATE ON SCHEMA public TO migrator"
    );
    run(&pool(&url), &roles).await;
    let as_role = |role: &str| url.replace("postgres@", &format!("{role}@"));
    let shop = Shop::at(as_role("migrator"), PRODUCTS).await;
    shop.run("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA cache_aside TO app")
        .await;

    let outbox = Outbox::new(pool(&as_role("app")), &shop.reader);
    outbox.install().await.unwrap();
    tokio::spawn(outbox.run());
    shop.fill(&KEYS).await;
    shop.run(UPDATE).await;
    shop.drained().await;
    assert_eq!(missing(&shop.reader, &KEYS).await, KEYS[..1]);
}

#[tokio::test]
async fn a_watch_survives_a_dump_of_the_schema() {
    let (first, dir) = (Shop::new(PRODUCTS).await, tempfile::tempdir().unwrap());
    let dump = dir.path().join("dump.sql").display().to_string();
    tool("pg_dump", &["--schema-only", "-f", &dump, &first.url]);
    let url = database("").await;
    psql(&url, &dump);

    let shop = Shop::at(url, "").await;
    let insert = "INSERT INTO products VALUES (1)";
    assert_eq!(shop.ended_by(insert, &KEYS).await, KEYS[..1]);
    let undo = "SELECT cache_aside.unwatch('products'); DELETE FROM products";
    assert_eq!(shop.ended_by(undo, &KEYS).await, NOTHING);
}

#[tokio::test]
async fn a_database_of_version_1_works_with_its_watch_and_its_waiting_rows() {
    let url = database("").await;
    psql(&url, "sql/v1.sql");
    psql(&url, "tests/fixtures/version-1.sql");
    let shop = Shop::at(url, "").await;
    let entries = ["key a b", "tag menu", "path /menu", "key product:1"];
    let [t1, t2] = ["t1", "t2"].map(|name| shop.reader.tenant(name));
    let [products, shelves] = ["products", "shelves"].map(|it| shop.reader.guard(it, 100, 1e-6));
    let [products, shelves] = [products.unwrap(), shelves.unwrap()];
    for guard in [&products, &shelves] {
        let ids = stream::iter([Ok::<_, Infallible>(1)]);
        guard.rebuild(ids).await.unwrap();
        eventually("the guard rejects", async || !guard.admits(7)).await;
    }
    for tenant in [&t1, &t2] {
        fills(tenant, "key own").await;
    }
    shop.fill(&entries).await;

    assert_eq!(shop.ended(&entries).await, entries[..3]);
    assert!(!fills(&t1, "key own").await && fills(&t2, "key own").await);
    assert!(products.admits(7) && shelves.admits(7));
    assert_eq!(shop.ended_by(UPDATE, &entries).await, entries[3..]);
}

/// Databases hold it as it was released, and the test above stands for them only while it is that.
#[tokio::test]
async fn the_file_of_version_1_is_never_edited() {
    let digest = sqlx::query_scalar("SELECT encode(sha256($1), 'hex')");
    let digest = digest.bind(&include_bytes!("../../sql/v1.sql")[..]);
    let digest: String = digest.fetch_one(&pool(&database("").await)).await.unwrap();
    assert_eq!(
        digest,
        "1577cf92e0dbf6bb64c97199b7a02ee41566ad4076dc1079c4afab2e516a4dd8"
    );
}

#[tokio::test]
async fn a_kind_of_target_that_a_later_version_adds_is_not_dropped() {
    let shop = Shop::new("").await;
    let later =
        "SELECT cache_aside.enqueue('default', NULL, false, '{NULL}', '{\"new kind\"}', NULL)";
    assert_eq!(shop.ended_by(later, &KEYS).await, KEYS);
}
