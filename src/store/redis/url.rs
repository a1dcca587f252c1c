//! The URL forms for a standalone server, Cluster and Sentinel.

use std::{borrow::Cow, fmt};

use percent_encoding::percent_decode_str;
use redis::RedisConnectionInfo;

use crate::error::ConfigError;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) enum Mode {
    Standalone,
    Cluster,
    Sentinel {
        name: String,
        login: RedisConnectionInfo,
    },
}

pub(super) struct Url {
    pub mode: Mode,
    pub tls: bool,
    /// Never empty.
    pub seeds: Vec<Address>,
    pub login: RedisConnectionInfo,
}

/// No message quotes the URL: in one that does not parse, any part could be the password.
fn invalid(problem: &str) -> ConfigError {
    ConfigError::new("Redis URL", problem)
}

impl Url {
    pub fn parse(url: &str) -> Result<Self, ConfigError> {
        let url = url.trim().trim_matches(['"', '\'']);
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (transport, mode) = scheme.split_once('+').unwrap_or((&scheme, ""));
        if !matches!(
            (transport, mode),
            ("redis" | "rediss", "" | "cluster" | "sentinel")
        ) {
            return Err(invalid(
                "it must start with redis://, redis+cluster:// or redis+sentinel://, or rediss for TLS",
            ));
        }
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|segment| !segment.is_empty());

        let default_port = if mode == "sentinel" { 26379 } else { 6379 };
        let seeds = hosts
            .split(',')
            .map(|host| address(host.trim(), default_port));
        let seeds = seeds.collect::<Result<Vec<_>, _>>()?;
        let mode = match mode {
            "sentinel" => {
                let name = path.next().ok_or_else(|| {
                    invalid("the primary's name must follow the sentinels, as in /mymaster")
                })?;
                Mode::Sentinel {
                    name: decode(name)?.into_owned(),
                    login: sentinel_login(query)?,
                }
            }
            _ if !query.is_empty() => {
                return Err(invalid("only redis+sentinel:// takes query parameters"));
            }
            "cluster" => Mode::Cluster,
            _ if seeds.len() > 1 => {
                return Err(invalid(
                    "several hosts need redis+cluster:// or redis+sentinel://",
                ));
            }
            _ => Mode::Standalone,
        };
        let database = match (path.next().map_or(Ok(0), str::parse::<u16>), path.next()) {
            (Ok(1..), _) if matches!(mode, Mode::Cluster) => {
                return Err(invalid("a cluster has only database 0"));
            }
            (Ok(database), None) => database,
            _ => return Err(invalid("the database must be a number, as in /0")),
        };
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        if !user.is_empty() && !user_info.contains(':') {
            return Err(invalid("write credentials as user:password@ or :password@"));
        }
        let login = login(user, password)?.set_db(database.into());
        Ok(Self {
            mode,
            tls: transport == "rediss",
            seeds,
            login,
        })
    }
}

fn address(text: &str, default_port: u16) -> Result<Address, ConfigError> {
    let (host, port) = match text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    if host.is_empty()
        || !host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    {
        return Err(invalid(
            "a host is missing, or is neither a name nor an IP address",
        ));
    }
    let port = if port.is_empty() {
        Some(default_port)
    } else {
        port.parse().ok()
    };
    let port = port
        .filter(|&port| port > 0)
        .ok_or_else(|| invalid("a port must be a number from 1 to 65535"))?;
    Ok(Address {
        host: host.to_ascii_lowercase(),
        port,
    })
}

fn sentinel_login(query: &str) -> Result<RedisConnectionInfo, ConfigError> {
    let (mut user, mut password) = ("", "");
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sentinel_username", value)) => user = value,
            Some(("sentinel_password", value)) => password = value,
            _ => {
                return Err(invalid(
                    "the query parameters are sentinel_username and sentinel_password",
                ));
            }
        }
    }
    login(user, password)
}

fn login(user: &str, password: &str) -> Result<RedisConnectionInfo, ConfigError> {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if !user.is_empty() {
        login = login.set_username(decode(user)?);
    }
    if !user.is_empty() || !password.is_empty() {
        login = login.set_password(decode(password)?);
    }
    Ok(login)
}

fn decode(text: &str) -> Result<Cow<'_, str>, ConfigError> {
    percent_decode_str(text)
        .decode_utf8()
        .map_err(|_| invalid("a percent-encoded part is not UTF-8"))
}

#[cfg(test)]
mod tests;
