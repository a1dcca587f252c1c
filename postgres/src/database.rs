//! How statements get to PostgreSQL.
//!
//! Each call is one message of the simple protocol, which the server runs as one transaction. So a
//! relay that freezes holds no transaction open, and a pooler in transaction mode needs no setting:
//! there is no session state and no prepared statement. That protocol has no parameters. The
//! statements hold only numbers and the namespace, which goes as hex.

use std::{io, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, FromRow, PgPool, Postgres, pool::PoolConnection, postgres::PgRow};
use tokio::time::timeout;

use crate::Error;

/// Goes before every statement.
///
/// - A serializable reader of the outbox could make its writers fail.
/// - The server ends a statement that its client has given up on.
/// - A lost commit only repeats work, so none waits for a disk or a standby.
/// - The outbox is mostly deleted rows. A plain index scan learns to skip them, and others do not.
const SETTINGS: &str = "
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '10s';
    SET LOCAL synchronous_commit = off;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;";

/// Past the statement timeout, so this is reached only if the connection is dead.
const SILENCE: Duration = Duration::from_secs(12);

/// A pool, and the namespace whose rows are meant.
pub(crate) struct Database {
    pub pool: PgPool,
    /// The namespace as an SQL expression.
    pub namespace: String,
}

impl Database {
    pub fn new(pool: PgPool, namespace: &str) -> Self {
        let hex = hex::encode(namespace);
        Self {
            pool,
            namespace: format!("convert_from(decode('{hex}', 'hex'), 'UTF8')"),
        }
    }

    pub async fn execute(&self, sql: &str) -> Result<(), Error> {
        self.for_each(sql, |()| {}).await
    }

    pub async fn one<R>(&self, sql: &str) -> Result<R, Error>
    where
        R: for<'r> FromRow<'r, PgRow>,
    {
        let mut last = None;
        self.for_each(sql, |row| last = Some(row)).await?;
        last.ok_or_else(|| Error::database(sqlx::Error::RowNotFound))
    }

    /// Hands over the rows as they arrive.
    pub async fn for_each<R>(&self, sql: &str, mut take: impl FnMut(R)) -> Result<(), Error>
    where
        R: for<'r> FromRow<'r, PgRow>,
    {
        let mut busy = Busy(None);
        let connection = (busy.0).insert(self.pool.acquire().await.map_err(Error::database)?);
        let read = async {
            let sql = AssertSqlSafe(format!("{SETTINGS} {sql}"));
            let mut rows = sqlx::raw_sql(sql).fetch(&mut **connection);
            while let Some(row) = rows.try_next().await? {
                take(R::from_row(&row)?);
            }
            Ok(())
        };
        let Ok(result) = timeout(SILENCE, read).await else {
            let silent = io::Error::from(io::ErrorKind::TimedOut);
            return Err(Error::database(silent.into()));
        };
        busy.release();
        result.map_err(Error::database)
    }
}

/// A connection that is closed if its answer is not awaited. The pool would wait for that answer
/// without a limit, and be one connection short meanwhile.
struct Busy(Option<PoolConnection<Postgres>>);

impl Busy {
    fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if let Some(connection) = &mut self.0 {
            connection.close_on_drop();
        }
    }
}
