//! A price changes in plain SQL, and two processes that have cached it for an hour show the new one.
//!
//! ```sh
//! cargo run --manifest-path postgres/Cargo.toml --example price
//! ```
//!
//! It starts a PostgreSQL and a Redis of its own, unless `DATABASE_URL` and `REDIS_URL` name others.
//! There it installs the schema `cache_aside`, and makes and drops the table `price_example`.

mod servers;

use std::{
    env,
    process::Stdio,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use sqlx::PgPool;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::{sleep, timeout},
};
use tower_cache_aside::{Cache, Policy, Values};
use tower_cache_aside_postgres::Outbox;

use self::servers::{Server, free_port};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SCHEMA: &str = "
    DROP TABLE IF EXISTS price_example;
    CREATE TABLE price_example (id bigint PRIMARY KEY, cents integer NOT NULL);
    INSERT INTO price_example VALUES (7, 400);
    SELECT cache_aside.watch('price_example', keys => ARRAY['price:{id}'], namespace => 'price-example')";

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(name) = env::args().nth(1) {
        return shop(&name, &env::var("DATABASE_URL")?, &env::var("REDIS_URL")?).await;
    }
    let (_postgres, _redis);
    let database_url = match env::var("DATABASE_URL") {
        Ok(url) => url,
        Err(_) => {
            _postgres = Server::postgres(free_port()?, &[])?;
            _postgres.postgres_url("postgres")
        }
    };
    let redis_url = match env::var("REDIS_URL") {
        Ok(url) => url,
        Err(_) => {
            _redis = Server::redis(free_port()?)?;
            format!("redis://127.0.0.1:{}", _redis.port)
        }
    };
    demonstrate(&database_url, &redis_url).await
}

fn cache(redis_url: &str) -> Result<Cache> {
    let builder = Cache::builder().redis(redis_url);
    Ok(builder.namespace("price-example").build()?)
}

/// One process of the shop. It reads the price all the time, and prints it when it changes.
async fn shop(name: &str, database_url: &str, redis_url: &str) -> Result<()> {
    let (pool, cache) = (PgPool::connect(database_url).await?, cache(redis_url)?);
    let relay = tokio::spawn(Outbox::new(pool.clone(), &cache).run());
    let prices: Values<i64, i32> = cache.values("price", Policy::mutex(Duration::from_secs(3600)));

    let queries = AtomicU64::new(0);
    let load = async |id: i64| {
        queries.fetch_add(1, Relaxed);
        let query = sqlx::query_scalar("SELECT cents FROM price_example WHERE id = $1");
        Ok(query.bind(id).fetch_optional(&pool).await?)
    };
    let show = async {
        let mut shown = None;
        for reads in 1.. {
            let price = prices.get(7, load(7)).await?;
            if shown.replace(price) != Some(price) {
                let price = price.map_or("gone".into(), |cents| format!("{cents} cents"));
                println!("{name}: {price} (reads: {reads}, queries: {queries:?})");
            }
            sleep(Duration::from_millis(2)).await;
        }
        Result::Ok(())
    };
    let mut stdin = tokio::io::stdin();
    tokio::select! {
        failed = show => failed?,
        _ended = stdin.read_u8() => {}
    }
    relay.abort();
    cache.shutdown().await;
    Ok(())
}

/// Starts two shops, and changes the table under them without a word to the cache.
async fn demonstrate(database_url: &str, redis_url: &str) -> Result<()> {
    let (pool, cache) = (PgPool::connect(database_url).await?, cache(redis_url)?);
    Outbox::new(pool.clone(), &cache).install().await?;
    sqlx::raw_sql(SCHEMA).execute(&pool).await?;
    // An earlier run may have left a price in Redis.
    cache.clear().await?;

    let mut shops = Vec::new();
    for name in ["process A", "process B"] {
        let mut command = Command::new(env::current_exe()?);
        command.arg(name).env("DATABASE_URL", database_url);
        command.env("REDIS_URL", redis_url).stdin(Stdio::piped());
        let mut shop = command.stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(shop.stdout.take().ok_or("no output")?).lines();
        shops.push((shop, lines));
    }
    hear_from_each(&mut shops).await?;
    for sql in [
        "UPDATE price_example SET cents = 450 WHERE id = 7",
        "DELETE FROM price_example WHERE id = 7",
    ] {
        sleep(Duration::from_millis(500)).await;
        println!("\n{sql}");
        sqlx::raw_sql(sql).execute(&pool).await?;
        hear_from_each(&mut shops).await?;
    }

    for (mut shop, _) in shops {
        // Waiting closes its standard input, which tells it to stop.
        shop.wait().await?;
    }
    let drop_table = sqlx::raw_sql("DROP TABLE price_example");
    drop_table.execute(&pool).await?;
    Ok(())
}

async fn hear_from_each(shops: &mut [(Child, Lines<BufReader<ChildStdout>>)]) -> Result<()> {
    for (_, lines) in shops {
        let line = timeout(Duration::from_secs(30), lines.next_line()).await??;
        println!("  {}", line.ok_or("a shop has ended")?);
    }
    Ok(())
}
