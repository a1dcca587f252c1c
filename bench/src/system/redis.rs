//! A private Redis server, and what it reports about itself.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{FromRedisValue, InfoDict, IntoConnectionInfo, Value};

use super::process::{REDIS, Server};

pub struct Redis {
    pub url: String,
    pub addr: SocketAddr,
    admin: ConnectionManager,
    _server: Server,
}

impl Redis {
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    pub async fn start_with(args: &[&str]) -> Result<Self> {
        let server = Server::start(&REDIS, None, |command, addr, _| {
            command.args([
                "--bind",
                &addr.ip().to_string(),
                "--port",
                &addr.port().to_string(),
            ]);
            command
                .args(["--save", "", "--slowlog-max-len", "100000"])
                .args(args);
            Ok(())
        })
        .await?;
        let url = format!("redis://{}", server.addr);
        Ok(Self {
            admin: connect(&url).await?,
            url,
            addr: server.addr,
            _server: server,
        })
    }

    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let mut command = redis::cmd(words[0]);
        Ok(command
            .arg(&words[1..])
            .query_async(&mut self.admin.clone())
            .await?)
    }

    pub async fn set_config(&self, name: &str, value: &str) -> Result<()> {
        self.query(&["CONFIG", "SET", name, value]).await
    }

    /// A numeric field of `INFO`.
    pub async fn info(&self, field: &str) -> Result<f64> {
        let info: InfoDict = self.query(&["INFO"]).await?;
        info.get(field)
            .with_context(|| format!("INFO has no `{field}`"))
    }

    pub async fn cpu_seconds(&self) -> Result<f64> {
        Ok(self.info("used_cpu_user").await? + self.info("used_cpu_sys").await?)
    }

    /// How often Redis has read from a client: round trips, counted alike for every contender.
    pub async fn reads(&self) -> Result<f64> {
        self.info("total_reads_processed").await
    }

    /// The longest command in the slow log, which is then emptied.
    pub async fn take_longest_command(&self) -> Result<Duration> {
        let log: Vec<Vec<Value>> = self.query(&["SLOWLOG", "GET", "-1"]).await?;
        self.query::<()>(&["SLOWLOG", "RESET"]).await?;
        let micros = log.iter().filter_map(|entry| match entry.as_slice() {
            // The benchmark's own commands say nothing about the cache.
            [_, _, _, Value::Array(words), ..] if is_admin(words) => None,
            [_, _, Value::Int(micros), ..] => Some(micros.unsigned_abs()),
            _ => None,
        });
        Ok(Duration::from_micros(micros.max().unwrap_or(0)))
    }
}

fn is_admin(words: &[Value]) -> bool {
    matches!(words, [Value::BulkString(name), ..] if matches!(&name[..], b"SLOWLOG" | b"INFO" | b"CONFIG"))
}

pub async fn connect_to_cluster(nodes: &[Redis]) -> Result<ClusterConnection> {
    let client = ClusterClient::builder(nodes.iter().map(|node| node.url.as_str()))
        .tcp_settings(TcpSettings::default().set_nodelay(true));
    Ok(client.build()?.get_async_connection().await?)
}

/// One multiplexed connection, tuned as a careful user would: without Nagle's delay.
pub async fn connect(url: &str) -> Result<ConnectionManager> {
    let info = url
        .into_connection_info()?
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = ConnectionManagerConfig::new().set_response_timeout(None);
    Ok(ConnectionManager::new_with_config(redis::Client::open(info)?, config).await?)
}
