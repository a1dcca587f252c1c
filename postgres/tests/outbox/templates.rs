//! How a template spells a row, and which ones `watch` refuses.

use crate::harness::*;

#[tokio::test]
async fn a_value_is_spelled_as_rust_displays_it_whatever_the_session_has_set() {
    let shop = Shop::new(
        "CREATE TABLE things (a smallint, b bigint, c uuid, d varchar(9), e boolean, f date);
         SELECT cache_aside.watch('things',
             ARRAY['a:{a}', 'b:{b}', 'c:{c}', 'd:{d}', 'e:{e}', 'f:{f}', '{a}/{d}'])",
    )
    .await;
    let insert = "SET LOCAL DateStyle = German; INSERT INTO things VALUES
        (-7, 9223372036854775807, 'A0EEBC999C0B4EF8BB6D6BB9BD380A11', ' 007', true, '2026-01-02')";
    let keys = [
        "key a:-7",
        &format!("key b:{}", i64::MAX),
        "key c:a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "key d: 007",
        "key e:true",
        "key f:2026-01-02",
        "key -7/ 007",
        "key d:007",
    ];
    assert_eq!(shop.ended_by(insert, &keys).await, keys[..7]);
}

#[tokio::test]
async fn a_template_with_a_null_in_it_names_nothing() {
    let shop = Shop::new(PRODUCTS).await;
    let entries = ["key product:3", "tag shelf:", "tag shelf:null"];
    let insert = "INSERT INTO products VALUES (3, NULL)";
    assert_eq!(shop.ended_by(insert, &entries).await, ["key product:3"]);
}

#[tokio::test]
async fn names_may_be_quoted_and_may_be_those_that_the_trigger_uses() {
    let shop = Shop::new(
        r#"CREATE SCHEMA "My Shop";
        CREATE TABLE "My Shop"."it's; %s" (
            "Id" int, id int, "a ""b"" }" int, "select" int, targets int, r int, tenant int);
        SELECT cache_aside.watch('"My Shop"."it''s; %s"', ARRAY[
            'exact:{Id}', 'quoted:{"Id"}', 'folded:{ ID }', 'odd:{"a ""b"" }"}',
            '{select}{targets}{r}{tenant}', '{{{id}}} it''s \ %s $$'])"#,
    )
    .await;
    let keys = [
        "key exact:1",
        "key quoted:1",
        "key folded:2",
        "key odd:3",
        "key 4567",
        r"key {2} it's \ %s $$",
        "key exact:2",
    ];
    let insert = r#"INSERT INTO "My Shop"."it's; %s" VALUES (1, 2, 3, 4, 5, 6, 7)"#;
    assert_eq!(shop.ended_by(insert, &keys).await, keys[..6]);
}

#[tokio::test]
async fn a_value_stays_text() {
    let shop = Shop::new(
        "CREATE TABLE notes (id text); SELECT cache_aside.watch('notes', ARRAY['{id}', 'n:{id}'])",
    )
    .await;
    let long = "x".repeat(100_000);
    let values = [
        "'); DROP TABLE notes; --",
        r#"a,"b"\{id}"#,
        "NULL",
        "",
        "tag é\n茶",
        &long,
    ];
    for value in values {
        let keys = [&format!("key {value}"), &format!("key n:{value}"), "key a"];
        shop.fill(&keys).await;
        let insert = sqlx::query("INSERT INTO notes VALUES ($1)").bind(value);
        insert.execute(&shop.pool).await.unwrap();
        assert_eq!(shop.ended(&keys).await, keys[..2]);
    }
}

#[tokio::test]
async fn a_path_is_found_under_its_encoded_spelling() {
    let shop = Shop::new(
        "CREATE TABLE topics (name text);
         SELECT cache_aside.watch('topics', paths => ARRAY['/topics/{name}'])",
    )
    .await;
    let pages = ["path /topics/c%23%20tips?page=2", "path /topics/rust"];
    let insert = "INSERT INTO topics VALUES ('c# tips')";
    assert_eq!(shop.ended_by(insert, &pages).await, pages[..1]);
}

#[tokio::test]
async fn a_wrong_watch_is_refused_with_its_cause_and_leaves_the_earlier_one() {
    let shop = Shop::new(PRODUCTS).await;
    shop.run("ALTER TABLE products ADD labels text[]; CREATE VIEW cheap AS TABLE products")
        .await;
    for (arguments, cause) in [
        ("'products', ARRAY['p:{idd}']", "the column idd"),
        (
            "'products', tags => ARRAY['{id}:{shelff}']",
            "column shelff",
        ),
        (
            "'products', ARRAY['p'], tenant => '{org}'",
            "the column org",
        ),
        ("'products', guards => ARRAY['g={sku}']", "the column sku"),
        ("'products', ARRAY['p:{ctid}']", "the column ctid"),
        ("'products', ARRAY['{labels}']", "labels, which is an array"),
        ("'products', ARRAY['p:{id']", "stray {"),
        ("'products', ARRAY['p:id}']", "stray }"),
        ("'products', ARRAY['p:{}']", "stray {"),
        ("'products', ARRAY[NULL]", "null or empty"),
        ("'products', guards => ARRAY['g:{id}']", "name={column}"),
        ("'products', ARRAY['p'], namespace => ''", "1 to 128 bytes"),
        ("'products'", "needs keys"),
        ("'cheap', ARRAY['p']", "cheap is not a table"),
        ("'cache_aside.outbox', ARRAY['p']", "cannot watch itself"),
    ] {
        let watch = format!("SELECT cache_aside.watch({arguments})");
        let error = try_run(&shop.pool, &watch).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{watch}: {error}");
    }
    let (update, key) = ("UPDATE products SET price = 1", ["key product:1"]);
    assert_eq!(shop.ended_by(update, &key).await, key);
}
