//! `cache-aside status`.

use serde_json::{Value, json};

use super::{
    Namespace,
    output::{Failure, Output, seconds, spoken, table},
};
use crate::store::redis::status::LogStatus;

type Rows = Vec<(&'static str, String)>;

pub(super) async fn run(namespace: &Namespace, output: Output) -> Result<(), Failure> {
    let (name, log) = (namespace.cache.namespace(), namespace.log().await?);
    let processes = log.as_ref().map_or(&[][..], |log| &log.processes);
    let (mut rows, mut objects) = (vec![("namespace", name.to_owned())], Vec::new());
    let log = log.as_ref().map(|log| describe(log, &mut rows));
    rows.extend(log.is_none().then(|| ("log", "none".to_owned())));
    rows.push(("processes", processes.len().to_string()));
    for process in processes {
        let (id, lag, left) = (&process.id, process.lag, process.trusted_for);
        objects.push(json!({ "id": id, "lag": seconds(lag), "trusted_for": seconds(left) }));
        let (lag, left) = (spoken(lag), spoken(left));
        rows.push(("", format!("{id}  lags {lag}, must sync within {left}")));
    }
    let object = json!({ "namespace": name, "processes": objects, "log": log });
    output.print(&object, table(&rows));
    Ok(())
}

/// Adds the log's rows, and gives its object.
fn describe(log: &LogStatus, rows: &mut Rows) -> Value {
    let (records, oldest) = (log.records, log.oldest.map(|at| log.since(at)));
    let horizon = (log.horizon > 0).then(|| log.since(log.horizon));
    let fullness = match log.capacity {
        Some(most) => format!("{records} of {most} ({}%)", 100 * records / most.max(1)),
        None => format!("{records}; no process has recorded its capacity"),
    };
    let ago = |span| format!("{} ago", spoken(span));
    let invalid = |span| format!("entries last checked over {} are invalid", ago(span));
    rows.extend(log.window.map(|it| ("window", spoken(it))));
    rows.extend([("log began", ago(log.age)), ("records", fullness)]);
    rows.extend(oldest.map(|it| ("oldest record", ago(it))));
    rows.extend(horizon.map(|it| ("horizon", invalid(it))));
    json!({
        "records": records,
        "capacity": log.capacity,
        "window": log.window.map(seconds),
        "age": seconds(log.age),
        "oldest_record_age": oldest.map(seconds),
        "horizon_age": horizon.map(seconds),
    })
}
