//! The handle that an application holds.

use std::{fmt, sync::Arc};

use sqlx::PgPool;
use tower_cache_aside::Cache;

use crate::{Error, Status, catch_up::Rounds, database::Database, observe::Observer, relay::Relay};

/// Takes the invalidations that PostgreSQL has recorded for one namespace to the cache. Clones are
/// cheap, and share their work.
///
/// The [front page](crate) has an example.
#[derive(Clone)]
pub struct Outbox {
    shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub database: Database,
    pub cache: Cache,
    pub observer: Observer,
    pub rounds: Rounds,
}

impl Outbox {
    /// The outbox of the cache's namespace, in the pool's database. This does no I/O. Give it the
    /// whole cache, since through a tenant's view it would reach only that tenant.
    ///
    /// The pool must lead to the primary. It lends a connection for one statement at a time, so if
    /// the application can exhaust it, make another with two connections for the outbox.
    pub fn new(pool: PgPool, cache: &Cache) -> Self {
        let shared = Shared {
            database: Database::new(pool, cache.namespace()),
            cache: cache.clone(),
            observer: Observer::new(cache.namespace()),
            rounds: Rounds::default(),
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    /// Creates the schema `cache_aside`, unless this version or a later one is there. It is safe to
    /// repeat, and from several processes at once.
    ///
    /// A migration tool can run the crate's `sql/v1.sql` instead.
    ///
    /// # Errors
    ///
    /// PostgreSQL failed, or the role may not create a schema. Nothing is left half made.
    pub async fn install(&self) -> Result<(), Error> {
        const INSTALL: &str = concat!(
            "SET LOCAL synchronous_commit TO DEFAULT;
             DO $install$ BEGIN
                 PERFORM pg_advisory_xact_lock(hashtext('cache_aside'));
                 IF NOT EXISTS (
                     SELECT FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
                     WHERE nspname = 'cache_aside' AND proname = 'version'
                 ) THEN
                     EXECUTE $file$",
            include_str!("../sql/v1.sql"),
            "$file$; END IF; END $install$"
        );
        self.shared.database.execute(INSTALL).await
    }

    /// Runs a relay, until the future is dropped or the pool is closed. Both are safe at any moment.
    ///
    /// Every process may run one. One of them works and polls every 20 ms; the others ask about once
    /// a second whether it still does, and take over if not. A failure is logged and tried again.
    pub async fn run(self) {
        let shared = &*self.shared;
        tokio::select! {
            () = shared.database.pool.close_event() => {}
            never = Relay::new(shared).run() => match never {},
            never = shared.observer.report(&shared.database) => match never {},
        }
    }

    /// Returns once all that was committed before the call is final: no process serves what it
    /// invalidated, and every guard admits its ids.
    ///
    /// It waits for the relay that is at work, and does the work itself if there is none, or after
    /// five seconds. Calls that overlap share their statements.
    ///
    /// # Errors
    ///
    /// PostgreSQL or the cache failed.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.shared.catch_up().await
    }

    /// Counts what waits for this namespace. In SQL, that is the view `cache_aside.backlog`.
    ///
    /// # Errors
    ///
    /// PostgreSQL failed.
    pub async fn status(&self) -> Result<Status, Error> {
        self.shared.database.status().await
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox")
            .field("cache", &self.shared.cache)
            .finish_non_exhaustive()
    }
}
