//! Tries what the cache needs of a server, and says what to change.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;

use super::{
    RedisStore,
    client::Client,
    codec::parse,
    doorbell,
    fault::{Cause, Fault},
    net::Lane,
    node::Node,
    script,
};

/// With a round trip this long or longer, a miss spends noticeably long on Redis.
const FAR: Duration = Duration::from_millis(20);
const PINGS: usize = 5;
const SPREAD: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grade {
    Good,
    /// The cache works, but worse than it could.
    Warning,
    Failed,
}

pub(crate) struct Finding {
    pub subject: &'static str,
    /// `None` for what concerns the whole set-up.
    pub server: Option<String>,
    pub grade: Grade,
    pub detail: String,
    pub advice: Option<String>,
}

impl Finding {
    fn good(subject: &'static str, detail: impl ToString) -> Self {
        Self {
            subject,
            server: None,
            grade: Grade::Good,
            detail: detail.to_string(),
            advice: None,
        }
    }

    fn warning(subject: &'static str, detail: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            grade: Grade::Warning,
            advice: Some(advice.into()),
            ..Self::good(subject, detail)
        }
    }

    fn failed(subject: &'static str, detail: impl ToString, advice: impl Into<String>) -> Self {
        Self {
            grade: Grade::Failed,
            ..Self::warning(subject, detail, advice)
        }
    }

    /// `otherwise` is the advice if the server is up and the fault says no more than "refused".
    fn of_fault(subject: &'static str, fault: &Fault, otherwise: &str) -> Self {
        let advice = match fault.cause {
            Cause::Unreachable | Cause::TimedOut | Cause::Slow(_) => {
                "check the URL's host, port and TLS, and that the server is up"
            }
            Cause::Login => "correct the user name and password in the URL",
            Cause::ReadOnly | Cause::NamesReplica => "point the URL at the primary",
            Cause::NotStandalone | Cause::Moved { .. } => "start the URL with redis+cluster://",
            Cause::Crowded => "raise maxclients",
            Cause::Loading | Cause::Down => "wait until the server is serving, or repair it",
            _ => otherwise,
        };
        Self::failed(subject, format_args!("Redis {fault}"), advice)
    }
}

impl RedisStore {
    /// Checks each primary, then slots and pub/sub. Skips what an earlier failure makes impossible.
    pub async fn check(&self) -> Vec<Finding> {
        let client = &self.client;
        let primaries = match client.primaries().await {
            Ok(primaries) => primaries,
            Err(fault) => {
                let advice = "a cluster's user needs +cluster|slots and a sentinel's +sentinel|get-master-addr-by-name; any other server takes a redis:// URL";
                return vec![Finding::of_fault("connection", &fault, advice)];
            }
        };
        let (mut findings, mut runs_scripts) = (Vec::new(), true);
        for (node, key) in &primaries {
            let first = findings.len();
            runs_scripts &= check_server(client, node, key, &mut findings).await;
            for finding in &mut findings[first..] {
                finding.server = Some(node.address.to_string());
            }
        }
        if runs_scripts {
            findings.extend([slots(client).await, pub_sub(client).await]);
        }
        findings
    }
}

/// Adds the findings for one server, and says whether it runs scripts.
async fn check_server(
    client: &Arc<Client>,
    node: &Node,
    key: &str,
    findings: &mut Vec<Finding>,
) -> bool {
    findings.push(match round_trip(node).await {
        Ok(finding) => finding,
        Err(fault) if fault.cause.trips_breaker() => {
            findings.push(Finding::of_fault("connection", &fault, "try again"));
            return false;
        }
        Err(fault) => Finding::of_fault("round trip", &fault, "allow the user +ping"),
    });
    let tried = try_scripts(client, node, key).await;
    match &tried {
        Ok(refused) => findings.extend([Finding::good("scripts", "they run"), commands(refused)]),
        Err(fault) => {
            let keys = client.keys.channel.replace(":doorbell", ":*");
            let advice = format!(
                "the server must run Lua scripts, and the user needs +eval +evalsha ~{keys}"
            );
            findings.push(Finding::of_fault("scripts", fault, &advice));
        }
    }
    findings.push(eviction(node).await);
    if client.topology.is_cluster() {
        findings.push(coverage(node).await);
    }
    tried.is_ok()
}

async fn round_trip(node: &Node) -> Result<Finding, Fault> {
    let mut times = [Duration::ZERO; PINGS];
    for time in &mut times {
        let began = Instant::now();
        node.ask(&["PING"]).await?;
        *time = began.elapsed();
    }
    times.sort_unstable();
    let median = times[PINGS / 2];
    let detail = format!("{median:.1?}, the median of {PINGS}");
    Ok(if median < FAR {
        Finding::good("round trip", detail)
    } else {
        let advice = "if the application is as far from Redis, move it closer, or keep redis_timeout and heartbeat at ten times this";
        Finding::warning("round trip", detail, advice)
    })
}

/// Gives the commands that a script may not run, each with its error.
async fn try_scripts(
    client: &Arc<Client>,
    node: &Node,
    key: &str,
) -> Result<Vec<(String, String)>, Fault> {
    let call = script::RIGHTS.call(&[key]);
    // Sent as text first, to test `EVAL` even on a server that has the script already.
    node.run(call.clone().by_text(), Lane::Entries).await?;
    client.send(call, Lane::Entries).await
}

fn commands(refused: &[(String, String)]) -> Finding {
    let (full, denied): (Vec<_>, Vec<_>) =
        refused.iter().partition(|(_, error)| error.contains("OOM"));
    match (&denied[..], &full[..]) {
        ([], []) => Finding::good("commands", "all are allowed"),
        ([], [(_, error), ..]) => Finding::warning(
            "commands",
            error,
            "the server is full: raise maxmemory, or let it evict",
        ),
        ([(_, error), ..], _) if error.contains("READONLY") => {
            Finding::failed("commands", error, "point the URL at the primary")
        }
        ([(_, error), ..], _) => {
            let rights = denied
                .iter()
                .map(|(command, _)| format!("+{}", command.to_lowercase()));
            let rights = rights.collect::<Vec<_>>().join(" ");
            let advice = format!("allow the user {rights}, on Redis 6.2 or later");
            Finding::failed("commands", error, advice)
        }
    }
}

async fn eviction(node: &Node) -> Finding {
    const BETTER: &str = "set maxmemory, and maxmemory-policy to allkeys-lru, allkeys-lfu, volatile-lru or volatile-lfu";
    // `CONFIG` would say the same, but most hosts refuse it.
    let info = node
        .ask(&["INFO", "memory"])
        .await
        .and_then(parse::<String>)
        .unwrap_or_default();
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
    let Some(policy) = field("maxmemory_policy:") else {
        return Finding::warning(
            "eviction",
            "INFO does not tell this user the policy",
            BETTER,
        );
    };
    let harm = match policy {
        "volatile-ttl" => "a full server evicts leases first, and then stops no stampede",
        "allkeys-random" | "volatile-random" | "allkeys-lrm" | "volatile-lrm" => {
            "a full server may evict the log, which invalidates every entry"
        }
        _ if field("maxmemory:") == Some("0") => {
            "without maxmemory, only their TTLs limit the entries"
        }
        "noeviction" => "a full server stores nothing new",
        "allkeys-lru" | "allkeys-lfu" | "volatile-lru" | "volatile-lfu" => {
            return Finding::good("eviction", policy);
        }
        _ => "this policy is not known to keep the log and the leases",
    };
    Finding::warning("eviction", format_args!("{policy}: {harm}"), BETTER)
}

async fn coverage(node: &Node) -> Finding {
    const SETTING: &str = "cluster-require-full-coverage";
    let reply = node.ask(&["CONFIG", "GET", SETTING]).await;
    match reply.and_then(parse::<(String, String)>) {
        Ok((_, value)) if value == "yes" => Finding::warning(
            "coverage",
            "when one shard is lost, the others stop serving too",
            format!("set {SETTING} to no"),
        ),
        Ok(_) => Finding::good("coverage", "a lost shard leaves the others serving"),
        // Most hosts refuse `CONFIG`, and a warning that nothing can end helps nobody.
        Err(_) => Finding::good("coverage", format!("not known: see that {SETTING} is no")),
    }
}

/// The log's scripts take four keys, which have to be on one server.
async fn slots(client: &Arc<Client>) -> Finding {
    let missing = client.topology.missing_slots();
    if missing > 0 {
        let detail = format!("no server holds {missing} of them");
        return Finding::failed(
            "slots",
            detail,
            "assign them, as with redis-cli --cluster fix",
        );
    }
    // `HEALTH` writes only to its first key.
    let [state, others @ ..] = &client.keys.log;
    let scratch = format!("{state}:scratch");
    let keys: Vec<_> = [&scratch].into_iter().chain(others).collect();
    // Keys of many slots reveal a cluster node behind a plain URL, since it redirects some of them.
    let spread = (0..SPREAD).map(|number| script::HEALTH.call(&[client.keys.scratch(number)]));
    let calls = spread.chain([script::HEALTH.call(&keys)]);
    match try_join_all(calls.map(|call| client.send::<()>(call, Lane::Entries))).await {
        // A missing right has been reported with the commands.
        Err(fault) if fault.cause != Cause::Forbidden => Finding::of_fault(
            "slots",
            &fault,
            "have the server shard keys by the part in braces",
        ),
        _ => Finding::good("slots", "every key has a server"),
    }
}

async fn pub_sub(client: &Arc<Client>) -> Finding {
    match doorbell::try_out(client).await {
        Ok(()) => Finding::good("pub/sub", "a message came back"),
        Err(fault) => {
            let channel = &client.keys.channel;
            let advice = format!("allow the user +publish +subscribe &{channel}");
            Finding::warning("pub/sub", format_args!("Redis {fault}"), advice)
        }
    }
}
