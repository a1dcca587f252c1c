//! The URL forms for a standalone server, Cluster and Sentinel.
//!
//! redis-rs parses the URL of a unix socket. It has no form for several hosts, and refuses a
//! password that is not percent-encoded and the host `0.0.0.0`, so the others are parsed here.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
pub(super) use redis::ConnectionAddr as Address;
use redis::{IntoConnectionInfo, RedisConnectionInfo};

use crate::error::ConfigError;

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
    /// Whether any certificate is accepted.
    #[cfg_attr(not(feature = "tls-no-provider"), allow(dead_code))]
    pub insecure: bool,
    /// Never empty.
    pub seeds: Vec<Address>,
    pub login: RedisConnectionInfo,
}

const SCHEMES: &str = "it must start with redis://, redis+cluster://, redis+sentinel:// or unix://, \
    or rediss for TLS";
const NO_NAME: &str = "the primary's name must follow the sentinels, as in /mymaster";
const SEVERAL_HOSTS: &str = "several hosts need redis+cluster:// or redis+sentinel://";
const PARAMETERS: &str =
    "the query parameters are protocol, and for sentinels sentinel_username and sentinel_password";

/// No message quotes the URL: in one that does not parse, any part could be the password.
fn invalid(problem: &str) -> ConfigError {
    ConfigError::new("Redis URL", problem)
}

impl Url {
    pub fn parse(url: &str) -> Result<Self, ConfigError> {
        let url = url.trim().trim_matches(['"', '\'']);
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (transport, mode) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let rest = match (transport, mode, rest.strip_prefix("//")) {
            ("unix", "", _) | ("redis", "unix", _) => return Self::unix(url),
            ("redis" | "rediss", "" | "cluster" | "sentinel", Some(rest)) => rest,
            _ => return Err(invalid(SCHEMES)),
        };
        let tls = transport == "rediss";
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Any other `#` may be part of a sentinel's password.
        let (rest, insecure) = match rest.rsplit_once('#') {
            Some((rest, flag)) if flag.eq_ignore_ascii_case("insecure") => (rest, true),
            _ => (rest, false),
        };
        if insecure && !tls {
            return Err(invalid("#insecure is for rediss://"));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|segment| !segment.is_empty());

        let default_port = if mode == "sentinel" { 26379 } else { 6379 };
        let seeds = hosts.split(',').map(|it| address(it.trim(), default_port));
        let seeds = seeds.collect::<Result<Vec<_>, _>>()?;
        let sentinel_login = parse_query(query, mode == "sentinel")?;
        let mode = match mode {
            "sentinel" => Mode::Sentinel {
                name: decode(path.next().ok_or(invalid(NO_NAME))?)?.into_owned(),
                login: sentinel_login,
            },
            "cluster" => Mode::Cluster,
            _ if seeds.len() > 1 => return Err(invalid(SEVERAL_HOSTS)),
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
        let login = login(&decode(user)?, &decode(password)?).set_db(database.into());
        Ok(Self {
            mode,
            tls,
            insecure,
            seeds,
            login,
        })
    }

    fn unix(url: &str) -> Result<Self, ConfigError> {
        let form = |_| invalid("a socket is written unix:///path?db=0&user=name&pass=secret");
        let info = url.into_connection_info().map_err(form)?;
        let given = info.redis_settings();
        let (user, password) = (given.username(), given.password());
        Ok(Self {
            mode: Mode::Standalone,
            tls: false,
            insecure: false,
            seeds: vec![info.addr().clone()],
            login: login(user.unwrap_or(""), password.unwrap_or("")).set_db(given.db()),
        })
    }
}

fn address(text: &str, default_port: u16) -> Result<Address, ConfigError> {
    let (host, port) = match text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if host.is_empty() || !host.chars().all(is_allowed) {
        return Err(invalid("a host is missing, or is no name or IP address"));
    }
    let port = match (port, port.parse()) {
        ("", _) => default_port,
        (_, Ok(port @ 1..)) => port,
        _ => return Err(invalid("a port must be a number from 1 to 65535")),
    };
    Ok(Address::Tcp(host.to_ascii_lowercase(), port))
}

/// Gives the sentinels' login.
fn parse_query(query: &str, has_sentinels: bool) -> Result<RedisConnectionInfo, ConfigError> {
    let (mut user, mut password) = ("", "");
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        match &*name.to_ascii_lowercase() {
            "sentinel_username" if has_sentinels => user = value,
            "sentinel_password" if has_sentinels => password = value,
            // The URL may be shared with a client that cares. Every server speaks RESP2.
            "protocol" => {}
            _ => return Err(invalid(PARAMETERS)),
        }
    }
    Ok(login(&decode(user)?, &decode(password)?))
}

/// An empty `user` is the default one.
pub(super) fn login(user: &str, password: &str) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if !user.is_empty() {
        login = login.set_username(user);
    }
    if !user.is_empty() || !password.is_empty() {
        login = login.set_password(password);
    }
    login
}

fn decode(text: &str) -> Result<Cow<'_, str>, ConfigError> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map_err(|_| invalid("a percent-encoded part is not UTF-8"))
}

#[cfg(test)]
mod tests;
