//! What a watch costs, and how soon a commit is final. `docs/postgres.md` has the figures.
//!
//! ```sh
//! cargo bench --manifest-path postgres/Cargo.toml
//! ```
//!
//! PostgreSQL (with `fsync`), Redis, pgbench, a relay and a reading cache share the machine.

#[path = "../examples/price/servers.rs"]
mod servers;

use std::{
    convert::Infallible,
    io::Write,
    process::Stdio,
    time::{Duration, Instant},
};

use sqlx::{AssertSqlSafe, PgPool};
use tempfile::NamedTempFile;
use tokio::{process::Command, task::JoinHandle, time::sleep};
use tower_cache_aside::{Cache, Policy};
use tower_cache_aside_postgres::Outbox;

use self::servers::{Server, free_port, postgres_program};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WATCH: &str = "SELECT cache_aside.watch('pgbench_accounts', keys => ARRAY['account:{aid}'])";
const UNWATCH: &str = "SELECT cache_aside.unwatch('pgbench_accounts')";
const ONE_UPDATE: &str = "\\set aid random(1, 100000)
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;";

struct Rig {
    url: String,
    pool: PgPool,
    cache: Cache,
    outbox: Outbox,
    one_update: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let postgres = Server::postgres(free_port()?, &[])?;
    let redis = Server::redis(free_port()?)?;
    let (url, redis_url) = (
        postgres.postgres_url("postgres"),
        format!("redis://127.0.0.1:{}", redis.port),
    );
    let (pool, cache) = (PgPool::connect(&url).await?, Cache::redis(&redis_url)?);
    let mut script = NamedTempFile::new()?;
    script.write_all(ONE_UPDATE.as_bytes())?;
    let rig = Rig {
        outbox: Outbox::new(pool.clone(), &cache),
        one_update: script.path().display().to_string(),
        url,
        pool,
        cache,
    };
    rig.outbox.install().await?;
    rig.pgbench(&["-i"]).await?;

    // One read puts it in the fleet, so that every invalidation waits for it.
    let (reader, policy) = (Cache::redis(&redis_url)?, Policy::mutex(Duration::MAX));
    let load = async || Ok::<_, Infallible>(0);
    reader.get_or_load("any", policy, load).await?;
    rig.cache.clear().await?;

    let relay = tokio::spawn(rig.outbox.clone().run());
    rig.writes("simple-update", &["-N"]).await?;
    rig.writes("one UPDATE", &["-f", &rig.one_update]).await?;
    rig.commit_to_final().await?;
    for rows in [50_000, 190_000, 1_000_000] {
        rig.import(rows).await?;
    }
    rig.takeover(relay).await
}

impl Rig {
    async fn run(&self, sql: &str) -> Result<Duration> {
        let began = Instant::now();
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        sql.execute(&self.pool).await?;
        Ok(began.elapsed())
    }

    async fn catch_up(&self) -> Result<Duration> {
        let began = Instant::now();
        self.outbox.catch_up().await?;
        Ok(began.elapsed())
    }

    async fn pgbench(&self, args: &[&str]) -> Result<String> {
        let mut pgbench = Command::new(postgres_program("pgbench")?);
        pgbench.args(args).arg(&self.url).stdin(Stdio::null());
        let output = pgbench.output().await?;
        if !output.status.success() {
            return Err(String::from_utf8(output.stderr)?.into());
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn tps(&self, seconds: &str, args: &[&str]) -> Result<f64> {
        let common = ["-n", "-M", "prepared", "-c", "8", "-T", seconds];
        let report = self.pgbench(&[&common, args].concat()).await?;
        let (_, rest) = report.split_once("tps = ").ok_or("no tps")?;
        Ok(rest.split(' ').next().unwrap_or_default().parse()?)
    }

    async fn writes(&self, name: &str, script: &[&str]) -> Result<()> {
        let mut rounds = Vec::new();
        for _ in 0..5 {
            self.run(UNWATCH).await?;
            let bare = self.tps("2", script).await?;
            self.run(WATCH).await?;
            let watched = self.tps("2", script).await?;
            self.catch_up().await?;
            rounds.push((watched / bare, watched, bare));
        }
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ((ratio, watched, bare), least, most) = (rounds[2], rounds[0].0, rounds[4].0);
        println!(
            "pgbench, {name}: {watched:.0} a second with a watch, {bare:.0} without: \
             {ratio:.2} ({least:.2} to {most:.2})"
        );
        Ok(())
    }

    async fn commit_to_final(&self) -> Result<()> {
        let (mut relayed, mut direct) = (Vec::new(), Vec::new());
        let sample = async {
            let end = Instant::now() + Duration::from_secs(19);
            while Instant::now() < end {
                // Out of step with the relay's polls.
                sleep(Duration::from_micros(fastrand::u64(..20_000))).await;
                self.run("UPDATE pgbench_accounts SET abalance = 0 WHERE aid = 1")
                    .await?;
                relayed.push(self.catch_up().await?);
                let began = Instant::now();
                self.cache.invalidate_key("account:1").await?;
                direct.push(began.elapsed());
            }
            Result::Ok(())
        };
        let load = ["-R", "1000", "-f", &self.one_update];
        let (tps, ()) = tokio::try_join!(self.tps("20", &load), sample)?;
        for (name, mut times) in [("commit to final", relayed), ("direct invalidate", direct)] {
            times.sort();
            let (count, at) = (times.len(), |percent| times[times.len() * percent / 100]);
            let (p50, p99) = (at(50), at(99));
            println!(
                "{name}, at {tps:.0} commits a second: p50 {p50:.1?}, p99 {p99:.1?} of {count}"
            );
        }
        Ok(())
    }

    async fn import(&self, rows: u32) -> Result<()> {
        let import = |table| {
            format!(
                "INSERT INTO {table} SELECT n, 'product ' || n FROM generate_series(1, {rows}) n"
            )
        };
        self.run(
            "DROP TABLE IF EXISTS bare, watched;
             CREATE TABLE bare (id bigint PRIMARY KEY, name text);
             CREATE TABLE watched (LIKE bare INCLUDING ALL);
             SELECT cache_aside.watch('watched', keys => ARRAY['product:{id}'])",
        )
        .await?;
        let bare = self.run(&import("bare")).await?;
        let watched = self.run(&import("watched")).await?;
        let after = self.catch_up().await?;
        println!(
            "import of {rows}: {watched:.0?} with a watch, {bare:.0?} without; final {after:.0?} \
             later: {:.2}",
            after.div_duration_f64(watched)
        );
        Ok(())
    }

    async fn takeover(&self, relay: JoinHandle<()>) -> Result<()> {
        tokio::spawn(self.outbox.clone().run());
        sleep(Duration::from_secs(1)).await;
        relay.abort();
        let began = Instant::now();
        self.run("SELECT cache_aside.invalidate(ARRAY['any'])")
            .await?;
        while self.outbox.status().await?.backlog > 0 {
            sleep(Duration::from_millis(5)).await;
        }
        println!("final after the relay's end: {:.0?}", began.elapsed());
        Ok(())
    }
}
