//! A database with a watched table, and a process that reads from the cache.

use std::{
    convert::Infallible,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use sqlx::{AssertSqlSafe, PgPool, Row, postgres::PgPoolOptions};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Directive, Policy};
pub use tower_cache_aside_postgres::Outbox;

pub use crate::{
    eventually::{eventually, eventually_within},
    logs::Logs,
    redis_server::{Port, RedisServer},
    servers::{Server, postgres_program},
};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const NOTHING: [&str; 0] = [];

pub const PRODUCTS: &str = "
    CREATE TABLE products (id bigint PRIMARY KEY, shelf text, price integer);
    INSERT INTO products VALUES (1, 'tea', 100), (2, 'rice', 200);
    SELECT cache_aside.watch('products', keys => ARRAY['product:{id}'], tags => ARRAY['shelf:{shelf}']);";

/// The server for all tests that do not break it.
pub static POSTGRES: LazyLock<(Server, Port)> = LazyLock::new(postgres);

pub fn postgres() -> (Server, Port) {
    let port = Port::reserve();
    let settings = [
        "fsync=off",
        "max_connections=400",
        "max_prepared_transactions=2",
    ];
    (Server::postgres(port.number(), &settings).unwrap(), port)
}

pub fn pool(url: &str) -> PgPool {
    let options = PgPoolOptions::new().max_connections(4);
    options.connect_lazy(url).unwrap()
}

/// Makes an empty database on the shared server, and gives its URL.
pub async fn database(options: &str) -> String {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let name = format!("test_{}", MADE.fetch_add(1, SeqCst));
    let create = format!("CREATE DATABASE {name} TEMPLATE template0 {options}");
    run(&pool(&POSTGRES.0.postgres_url("postgres")), &create).await;
    POSTGRES.0.postgres_url(&name)
}

pub async fn try_run(pool: &PgPool, sql: &str) -> sqlx::Result<()> {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql));
    sql.execute(pool).await.map(drop)
}

pub async fn run(pool: &PgPool, sql: &str) {
    (try_run(pool, sql).await).unwrap_or_else(|error| panic!("{sql}: {error}"));
}

pub async fn number(pool: &PgPool, sql: &str) -> i64 {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql));
    sql.fetch_one(pool).await.unwrap().get(0)
}

/// The cache of one more process.
pub fn cache(redis: &RedisServer, namespace: &str) -> Cache {
    (Cache::builder().redis(redis.url()).namespace(namespace))
        .window(Duration::from_millis(300))
        .heartbeat(Duration::from_millis(50))
        .redis_timeout(Duration::from_secs(5))
        .build()
        .unwrap()
}

/// Reads the entry that `name` describes, as `key …`, `tag …` or `path …`, and says whether that
/// called the origin.
pub async fn fills(cache: &Cache, name: &str) -> bool {
    let (policy, called) = (Policy::mutex(HOUR), Arc::new(AtomicBool::new(false)));
    let (kind, text) = name.split_once(' ').unwrap();
    let (origin, tag) = (called.clone(), (kind == "tag").then(|| text.to_owned()));
    if kind == "path" {
        let service = service_fn(move |_: http::Request<String>| {
            origin.store(true, SeqCst);
            async { Ok::<_, Infallible>(http::Response::new(String::new())) }
        });
        let request = http::Request::get(text).body(String::new()).unwrap();
        let service = CacheLayer::new(cache, policy).layer(service);
        let response = service.oneshot(request).await.unwrap();
        http_body_util::BodyExt::collect(response).await.unwrap();
    } else {
        let key = if tag.is_some() { name } else { text };
        let load = async move || {
            origin.store(true, SeqCst);
            if let Some(tag) = tag {
                Directive::new().tag(tag).apply();
            }
            Ok::<_, Infallible>(1)
        };
        cache.get_or_load(key, policy, load).await.unwrap();
    }
    called.load(SeqCst)
}

/// Those of the entries that were not cached. All are afterwards.
pub async fn missing<'a>(cache: &Cache, entries: &[&'a str]) -> Vec<&'a str> {
    let mut missing = Vec::new();
    for &entry in entries {
        if fills(cache, entry).await {
            missing.push(entry);
        }
    }
    missing
}

pub struct Shop {
    pub url: String,
    pub pool: PgPool,
    pub redis: RedisServer,
    pub reader: Cache,
    /// In another process than the reader. No relay runs unless a test starts one.
    pub outbox: Outbox,
}

impl Shop {
    pub async fn new(schema: &str) -> Self {
        Self::at(database("").await, schema).await
    }

    pub async fn at(url: String, schema: &str) -> Self {
        let (pool, redis) = (pool(&url), RedisServer::start().await);
        let outbox = Outbox::new(pool.clone(), &cache(&redis, "default"));
        outbox.install().await.unwrap();
        run(&pool, schema).await;
        Self {
            reader: cache(&redis, "default"),
            url,
            pool,
            redis,
            outbox,
        }
    }

    pub async fn run(&self, sql: &str) {
        run(&self.pool, sql).await;
    }

    /// Those of the entries that `sql` invalidates.
    pub async fn ended_by<'a>(&self, sql: &str, entries: &[&'a str]) -> Vec<&'a str> {
        self.fill(entries).await;
        self.run(sql).await;
        self.ended(entries).await
    }

    pub async fn fill(&self, entries: &[&str]) {
        missing(&self.reader, entries).await;
    }

    /// Those of the entries that what has been committed invalidates.
    pub async fn ended<'a>(&self, entries: &[&'a str]) -> Vec<&'a str> {
        self.outbox.catch_up().await.unwrap();
        missing(&self.reader, entries).await
    }

    pub async fn backlog(&self) -> u64 {
        self.outbox.status().await.unwrap().backlog
    }

    /// Waits for a relay to empty the outbox, and does not help.
    pub async fn drained(&self) {
        eventually("the outbox is empty", async || self.backlog().await == 0).await;
    }
}
