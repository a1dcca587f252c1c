//! A SQLite database of 1,000 shops that is slow on purpose and counts its queries.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use rusqlite::{Connection, OptionalExtension, Result, Row, params_from_iter};
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, task, time::sleep};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shop {
    pub id: i64,
    pub name: String,
}

#[derive(Debug, Serialize)]
pub struct Category {
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Category>,
}

/// The cache tag of everything that shows the shop `id`, or says that there is none.
pub fn shop_tag(id: i64) -> String {
    format!("shop:{id}")
}

#[derive(Debug, Clone)]
pub struct Db {
    connection: Arc<Mutex<Connection>>,
    queries: Arc<AtomicU64>,
    delay: Duration,
}

impl Db {
    pub fn open(path: impl AsRef<Path>, delay: Duration) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(include_str!("schema.sql"))?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            queries: Arc::default(),
            delay,
        })
    }

    pub fn in_memory(delay: Duration) -> Result<Self> {
        Self::open(":memory:", delay)
    }

    /// How many queries this process has begun.
    pub fn queries(&self) -> u64 {
        self.queries.load(Ordering::Relaxed)
    }

    pub async fn shop(&self, id: i64) -> Result<Option<Shop>> {
        let sql = "SELECT id, name FROM shops WHERE id = ?";
        self.query(move |db| db.query_row(sql, [id], shop).optional())
            .await
    }

    /// Every id, as a guard's rebuild takes them. A large table would be read in pages.
    pub fn shop_ids(&self) -> impl Stream<Item = Result<i64>> {
        let sql = "SELECT id FROM shops";
        self.query(|db| db.prepare(sql)?.query_map([], |row| row.get(0))?.collect())
            .map_ok(|ids: Vec<i64>| stream::iter(ids).map(Ok))
            .try_flatten_stream()
    }

    /// The shops with these ids, in one query.
    pub async fn shops(&self, ids: Vec<i64>) -> Result<Vec<(i64, Shop)>> {
        let marks = vec!["?"; ids.len()].join(", ");
        let sql = format!("SELECT id, name FROM shops WHERE id IN ({marks})");
        let pair = |row: &Row<'_>| shop(row).map(|shop| (shop.id, shop));
        self.query(move |db| {
            db.prepare(&sql)?
                .query_map(params_from_iter(ids), pair)?
                .collect()
        })
        .await
    }

    pub async fn newest_shops(&self, limit: u32) -> Result<Vec<Shop>> {
        let sql = "SELECT id, name FROM shops ORDER BY id DESC LIMIT ?";
        self.query(move |db| db.prepare(sql)?.query_map([limit], shop)?.collect())
            .await
    }

    pub async fn newest_ids(&self, limit: u32) -> Result<Vec<i64>> {
        let sql = "SELECT id FROM shops ORDER BY id DESC LIMIT ?";
        self.query(move |db| {
            db.prepare(sql)?
                .query_map([limit], |row| row.get(0))?
                .collect()
        })
        .await
    }

    pub async fn favourite_ids(&self, user: String) -> Result<Vec<i64>> {
        let sql = "SELECT shop FROM favourites WHERE user = ?";
        self.query(move |db| {
            db.prepare(sql)?
                .query_map([user], |row| row.get(0))?
                .collect()
        })
        .await
    }

    pub async fn category_tree(&self) -> Result<Vec<Category>> {
        self.query(|db| categories_under(db, None)).await
    }

    pub async fn next_shop_id(&self) -> Result<i64> {
        let sql = "INSERT INTO shop_ids DEFAULT VALUES RETURNING id";
        self.query(|db| db.query_row(sql, [], |row| row.get(0)))
            .await
    }

    pub async fn create_shop(&self, id: i64, name: String) -> Result<Shop> {
        let sql = "INSERT INTO shops VALUES (?, ?) RETURNING id, name";
        self.query(move |db| db.query_row(sql, (id, name), shop))
            .await
    }

    pub async fn update_shop(&self, id: i64, name: String) -> Result<Option<Shop>> {
        let sql = "UPDATE shops SET name = ? WHERE id = ? RETURNING id, name";
        self.query(move |db| db.query_row(sql, (name, id), shop).optional())
            .await
    }

    async fn query<T: Send + 'static>(
        &self,
        run: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.queries.fetch_add(1, Ordering::Relaxed);
        let connection = self.connection.clone().lock_owned().await;
        let result = task::spawn_blocking(move || run(&connection)).await;
        // After the read, so that a write can overtake a slow fill as it does in production.
        sleep(self.delay).await;
        result.expect("a query does not panic")
    }
}

fn shop(row: &Row<'_>) -> Result<Shop> {
    Ok(Shop {
        id: row.get("id")?,
        name: row.get("name")?,
    })
}

fn categories_under(db: &Connection, parent: Option<i64>) -> Result<Vec<Category>> {
    db.prepare("SELECT id, name FROM categories WHERE parent IS ?")?
        .query_map([parent], |row| {
            Ok(Category {
                name: row.get("name")?,
                children: categories_under(db, row.get("id")?)?,
            })
        })?
        .collect()
}
