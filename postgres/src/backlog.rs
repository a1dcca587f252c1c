//! The statements on the table `cache_aside.outbox`, which `sql/v1.sql` describes.
//!
//! Ids are not in the order of commits, so there is no cursor: a relay takes the rows that it sees,
//! and deletes exactly those.

use std::time::Duration;

use crate::{Error, database::Database};

/// The most ids in one statement.
const IDS_AT_ONCE: usize = 10_000;

/// A row's time, in microseconds.
const WRITTEN: &str = "(extract(epoch FROM written_at) * 1000000)::bigint";

/// What waits in the outbox for one namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rows that are committed and not yet final. A statement writes about one, however many
    /// rows it changes.
    pub backlog: u64,
    /// How long ago the oldest of them was written, which includes the time until its transaction
    /// committed. `None` if there is none.
    pub oldest: Option<Duration>,
}

/// A row without its targets.
pub(crate) struct Summary {
    pub id: i64,
    pub written: i64,
    pub guard: Option<String>,
    pub size: u64,
    pub bytes: u64,
    pub cause: Option<String>,
}

/// One target of a row.
pub(crate) struct Target {
    pub tenant: Option<String>,
    pub soft: bool,
    /// `None` in a wide row.
    pub text: Option<String>,
}

impl Database {
    pub async fn status(&self) -> Result<Status, Error> {
        let sql = format!(
            "SELECT count(*), extract(epoch FROM clock_timestamp() - min(written_at))::float8
             FROM cache_aside.outbox WHERE namespace = {}",
            self.namespace
        );
        let (rows, age): (i64, Option<f64>) = self.one(&sql).await?;
        Ok(Status {
            backlog: rows.unsigned_abs(),
            // Negative if the server's clock was set back.
            oldest: age.map(|age| Duration::try_from_secs_f64(age).unwrap_or_default()),
        })
    }

    /// The lowest and the highest id that wait.
    pub async fn id_range(&self) -> Result<Option<(i64, i64)>, Error> {
        let sql = format!(
            "SELECT min(id), max(id) FROM cache_aside.outbox WHERE namespace = {}",
            self.namespace
        );
        let (first, last): (Option<i64>, Option<i64>) = self.one(&sql).await?;
        Ok(first.zip(last))
    }

    /// The first `limit` rows, by id.
    pub async fn summaries(
        &self,
        limit: usize,
        mut take: impl FnMut(Summary),
    ) -> Result<(), Error> {
        let sql = format!(
            "SELECT id, {WRITTEN}, guard, size, bytes, cause FROM cache_aside.outbox
             WHERE namespace = {} ORDER BY id LIMIT {limit}",
            self.namespace
        );
        self.for_each(&sql, |(id, written, guard, size, bytes, cause)| {
            take(Summary {
                id,
                written,
                guard,
                size: i32::unsigned_abs(size).into(),
                bytes: i32::unsigned_abs(bytes).into(),
                cause,
            });
        })
        .await
    }

    /// The targets of these rows. A row that is gone was made final by another relay.
    pub async fn targets(&self, ids: &[i64], mut take: impl FnMut(Target)) -> Result<(), Error> {
        for ids in ids.chunks(IDS_AT_ONCE) {
            let sql = format!(
                "SELECT unnest(tenants), soft, unnest(targets) {}",
                self.these_rows(ids)
            );
            self.for_each(&sql, |(tenant, soft, text)| {
                take(Target { tenant, soft, text });
            })
            .await?;
        }
        Ok(())
    }

    /// Deletes these rows, of which none was written after `latest`. A failover that loses commits
    /// can give their ids to new rows, which must stay.
    pub async fn delete(&self, ids: &[i64], latest: i64) -> Result<(), Error> {
        for ids in ids.chunks(IDS_AT_ONCE) {
            let sql = format!("DELETE {} AND {WRITTEN} <= {latest}", self.these_rows(ids));
            self.execute(&sql).await?;
        }
        Ok(())
    }

    fn these_rows(&self, ids: &[i64]) -> String {
        let ids = Vec::from_iter(ids.iter().map(i64::to_string)).join(",");
        format!(
            "FROM cache_aside.outbox WHERE namespace = {} AND id = ANY ('{{{ids}}}')",
            self.namespace
        )
    }
}
