//! Tries what the cache needs of a server, and says what to change.

use std::{sync::Arc, time::Duration};

use futures_util::{TryFutureExt, future::try_join_all};
use tokio::{sync::Notify, time::Instant};

use super::{
    RedisStore,
    fault::{Cause, Fault},
    net::within,
    node::Node,
    script,
};
use crate::store::Doorbell;

/// With a round trip this long or longer, a miss spends noticeably long on Redis.
const FAR: Duration = Duration::from_millis(20);
const PINGS: usize = 5;
const SPREAD: u32 = 32;

pub(crate) struct Finding {
    pub subject: &'static str,
    /// `None` for what concerns the whole set-up.
    pub server: Option<String>,
    pub detail: String,
    pub grade: Grade,
}

/// A problem comes with advice.
pub(crate) enum Grade {
    Good,
    /// The cache works, but worse than it could.
    Warning(String),
    Failed(String),
}

/// A finding's detail and grade.
type Verdict = (String, Grade);

fn good(detail: impl ToString) -> Verdict {
    (detail.to_string(), Grade::Good)
}

fn warning(detail: impl ToString, advice: impl Into<String>) -> Verdict {
    (detail.to_string(), Grade::Warning(advice.into()))
}

fn failed(detail: impl ToString, advice: impl Into<String>) -> Verdict {
    (detail.to_string(), Grade::Failed(advice.into()))
}

/// `otherwise` is the advice if the server is up and the fault says no more than "refused".
fn of_fault(fault: &Fault, otherwise: &str) -> Verdict {
    let advice = match fault.cause {
        Cause::Unreachable | Cause::TimedOut | Cause::Slow(_) => {
            "check the URL's host, port and TLS, and that the server is up"
        }
        Cause::Login => "correct the user name and password in the URL",
        Cause::ReadOnly | Cause::NamesReplica => "point the URL at the primary",
        Cause::NotStandalone | Cause::Moved(..) => "start the URL with redis+cluster://",
        Cause::Crowded => "raise maxclients",
        Cause::Loading | Cause::Down => "wait until the server is serving, or repair it",
        _ => otherwise,
    };
    failed(format_args!("Redis {fault}"), advice)
}

impl RedisStore {
    /// Checks each primary, then slots and pub/sub. Skips what an earlier failure makes impossible.
    pub async fn check(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut add = |node: Option<&Node>, subject, (detail, grade)| {
            findings.push(Finding {
                subject,
                server: node.map(|node| node.address.to_string()),
                detail,
                grade,
            });
        };
        let primaries = self.topology.primaries(&self.keys).await.unwrap_or_else(|fault| {
            let advice = "a cluster's user needs +cluster|slots and a sentinel's +sentinel|get-master-addr-by-name; any other server takes a redis:// URL";
            add(None, "connection", of_fault(&fault, advice));
            Vec::new()
        });
        let mut run_scripts = true;
        for (node, key) in &primaries {
            let add = |subject, verdict| add(Some(node), subject, verdict);
            run_scripts &= self.check_server(node, key, add).await;
        }
        if let (true, Some((node, _))) = (run_scripts, primaries.first()) {
            let slots = self.slots().await;
            let has_slots = matches!(slots.1, Grade::Good);
            add(None, "slots", slots);
            if has_slots {
                add(None, "pub/sub", self.pub_sub(node).await);
            }
        }
        findings
    }

    /// Says whether the server runs the scripts.
    async fn check_server(
        &self,
        node: &Node,
        key: &str,
        mut add: impl FnMut(&'static str, Verdict),
    ) -> bool {
        match round_trip(node).await {
            Ok(verdict) => add("round trip", verdict),
            Err(fault) if fault.cause.trips_breaker() => {
                add("connection", of_fault(&fault, "try again"));
                return false;
            }
            Err(fault) => add("round trip", of_fault(&fault, "allow the user +ping")),
        }
        let mut by_text = script::RIGHTS.call(&[key]);
        let by_hash = self.send::<Vec<_>>(by_text.clone());
        // Sent as text first, to test `EVAL` even on a server that has the script already.
        by_text.by_text = true;
        let tried = node.run(by_text).and_then(|()| by_hash).await;
        match &tried {
            Ok(refused) => {
                add("scripts", good("they run"));
                add("commands", commands(refused));
            }
            Err(fault) => {
                let keys = self.keys.channel.replace(":doorbell", ":*");
                let advice = "the server must run Lua scripts, and the user needs +eval +evalsha";
                add("scripts", of_fault(fault, &format!("{advice} ~{keys}")));
            }
        }
        add("eviction", eviction(node).await);
        if self.topology.is_cluster() {
            add("coverage", coverage(node).await);
        }
        tried.is_ok_and(|refused| !matches!(commands(&refused).1, Grade::Failed(_)))
    }

    async fn slots(&self) -> Verdict {
        if let missing @ 1.. = self.topology.missing_slots() {
            let advice = "assign them, as with redis-cli --cluster fix";
            return failed(format_args!("no server holds {missing} of them"), advice);
        }
        // The log's keys have to be on one server. `HEALTH` writes only to its first key.
        let mut of_log = self.keys.log.clone();
        of_log[0].push_str(":scratch");
        // Keys of many slots reveal a cluster node behind a plain URL, since it redirects some.
        let spread = (0..SPREAD).map(|number| script::HEALTH.call(&[self.keys.scratch(number)]));
        let calls = spread.chain([script::HEALTH.call(&of_log)]);
        match try_join_all(calls.map(|call| self.send::<()>(call))).await {
            Err(fault) => of_fault(&fault, "have the server shard keys by the part in braces"),
            Ok(_) => good("every key has a server"),
        }
    }

    async fn pub_sub(&self, node: &Node) -> Verdict {
        let rang = Arc::new(Notify::new());
        let (bell, limit) = (rang.clone(), 3 * node.links.patience());
        let doorbell: Doorbell = Arc::new(move |_| bell.notify_one());
        let fault = tokio::select! {
            () = rang.notified() => return good("a message came back"),
            ended = within(limit, self.subscribe(node, &doorbell)) => ended.and_then(Result::err),
        };
        let (fault, channel) = (fault.unwrap_or(Cause::NoPubSub.into()), &self.keys.channel);
        let advice = format!("allow the user +publish +subscribe &{channel}");
        warning(format_args!("Redis {fault}"), advice)
    }
}

async fn round_trip(node: &Node) -> Result<Verdict, Fault> {
    let mut times = [Duration::ZERO; PINGS];
    for time in &mut times {
        let began = Instant::now();
        node.ask::<()>(&["PING"]).await?;
        *time = began.elapsed();
    }
    times.sort_unstable();
    let median = times[PINGS / 2];
    let detail = format!("{median:.1?}, the median of {PINGS}");
    let advice = "if the application is as far from Redis, move it closer, or keep redis_timeout and heartbeat at ten times this";
    Ok(match median < FAR {
        true => good(detail),
        false => warning(detail, advice),
    })
}

/// `refused` has the commands that a script may not run, each with its error.
fn commands(refused: &[(String, String)]) -> Verdict {
    let mut denied = refused.iter().filter(|it| !it.1.contains("OOM")).peekable();
    match (denied.peek().copied(), refused.first()) {
        (_, None) => good("all are allowed"),
        (None, Some((_, error))) => warning(error, "it is full: raise maxmemory, or let it evict"),
        (Some((_, error)), _) if error.contains("READONLY") => {
            failed(error, "point the URL at the primary")
        }
        (Some((_, error)), _) => {
            let rights = String::from_iter(denied.map(|it| format!(" +{}", it.0.to_lowercase())));
            let advice = format!("allow the user{rights}, on Redis 6.2 or later");
            failed(error, advice)
        }
    }
}

async fn eviction(node: &Node) -> Verdict {
    const BETTER: &str = "set maxmemory, and maxmemory-policy to allkeys-lru, allkeys-lfu, volatile-lru or volatile-lfu";
    // `CONFIG` would say the same, but most hosts refuse it.
    let info: String = node.ask(&["INFO", "memory"]).await.unwrap_or_default();
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
    let Some(policy) = field("maxmemory_policy:") else {
        return warning("INFO does not tell this user the policy", BETTER);
    };
    let harm = match policy {
        "volatile-ttl" => "a full server evicts leases first, and then stops no stampede",
        "allkeys-random" | "volatile-random" | "allkeys-lrm" | "volatile-lrm" => {
            "a full server may evict the log, which invalidates every entry"
        }
        _ if field("maxmemory:") == Some("0") => "without maxmemory, only TTLs limit the entries",
        "noeviction" => "a full server stores nothing new",
        "allkeys-lru" | "allkeys-lfu" | "volatile-lru" | "volatile-lfu" => return good(policy),
        _ => "this policy is not known to keep the log and the leases",
    };
    warning(format_args!("{policy}: {harm}"), BETTER)
}

async fn coverage(node: &Node) -> Verdict {
    const SETTING: &str = "cluster-require-full-coverage";
    match node.ask::<((), String)>(&["CONFIG", "GET", SETTING]).await {
        Ok((_, value)) if value == "yes" => warning(
            "when one shard is lost, the others stop serving too",
            format!("set {SETTING} to no"),
        ),
        Ok(_) => good("a lost shard leaves the others serving"),
        // Most hosts refuse `CONFIG`, and a warning that nothing can end helps nobody.
        Err(_) => good(format_args!("not known: see that {SETTING} is no")),
    }
}
