//! The lease that lets one relay work for a namespace while the others stand by.
//!
//! It is a row with a time, and not a lock, so it runs out when its holder freezes. It only saves
//! work. Nothing is lost if two relays both think that they hold it.

use std::time::Duration;

use crate::{Error, database::Database};

pub(crate) const LEASE: Duration = Duration::from_secs(1);

/// Whether the lease `r` still runs. One from the future is over: the server's clock was set back.
fn runs() -> String {
    let seconds = LEASE.as_secs_f64();
    format!("abs(extract(epoch FROM clock_timestamp() - r.renewed_at)) < {seconds}")
}

pub(crate) enum Lease {
    Ours,
    /// Another relay's, for this long unless it is renewed.
    Taken(Duration),
}

impl Database {
    /// Takes the lease if it is free, or renews it. While another holds it, this writes nothing.
    pub async fn claim(&self, holder: i64) -> Result<Lease, Error> {
        let (namespace, runs) = (&self.namespace, runs());
        let taken = format!("r.namespace = {namespace} AND r.holder <> {holder} AND {runs}");
        let sql = format!(
            "INSERT INTO cache_aside.relays AS r SELECT {namespace}, {holder}, clock_timestamp()
             WHERE NOT EXISTS (SELECT FROM cache_aside.relays r WHERE {taken})
             ON CONFLICT (namespace) DO UPDATE SET holder = {holder}, renewed_at = clock_timestamp()
             WHERE NOT ({taken});
             SELECT holder, extract(epoch FROM clock_timestamp() - renewed_at)::float8
             FROM cache_aside.relays WHERE namespace = {namespace}"
        );
        let (winner, age): (i64, f64) = self.one(&sql).await?;
        let age = Duration::try_from_secs_f64(age).unwrap_or_default();
        Ok(if winner == holder {
            Lease::Ours
        } else {
            Lease::Taken(LEASE.saturating_sub(age))
        })
    }

    /// Whether any relay holds the lease.
    pub async fn has_relay(&self) -> Result<bool, Error> {
        let sql = format!(
            "SELECT EXISTS (SELECT FROM cache_aside.relays r WHERE namespace = {} AND {})",
            self.namespace,
            runs()
        );
        self.one(&sql).await.map(|(exists,)| exists)
    }
}
