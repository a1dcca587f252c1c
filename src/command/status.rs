//! `cache-aside status`.

use serde_json::{Value, json};

use super::{
    Namespace,
    output::{Failure, Output, seconds, spoken, table},
};
use crate::store::redis::status::{LogStatus, ProcessStatus};

pub(super) async fn run(namespace: &Namespace, output: Output) -> Result<(), Failure> {
    let log = namespace.store.status().await?;
    let processes = log.as_ref().map_or(&[][..], |log| &log.processes);
    if processes.is_empty() {
        namespace.warn_of_disuse();
    }
    let object = json!({
        "namespace": namespace.name(),
        "processes": Vec::from_iter(processes.iter().map(process_object)),
        "log": log.as_ref().map(log_object),
    });
    let mut rows = vec![("namespace", namespace.name().to_owned())];
    rows.extend(
        log.as_ref()
            .map_or_else(|| vec![("log", "none".to_owned())], log_rows),
    );
    rows.push(("processes", processes.len().to_string()));
    rows.extend(processes.iter().map(|process| ("", process_text(process))));
    output.print(&object, table(&rows));
    Ok(())
}

fn log_object(log: &LogStatus) -> Value {
    let ago = |position| seconds(log.since(position));
    json!({
        "records": log.records,
        "capacity": log.capacity,
        "window": log.window.map(seconds),
        "age": seconds(log.age),
        "oldest_record_age": log.oldest.map(ago),
        "horizon_age": (log.horizon > 0).then(|| ago(log.horizon)),
    })
}

fn log_rows(log: &LogStatus) -> Vec<(&'static str, String)> {
    let (records, ago) = (log.records, |position| spoken(log.since(position)));
    let fullness = match log.capacity {
        Some(capacity) => format!(
            "{records} of {capacity} ({}%)",
            100 * records / capacity.max(1)
        ),
        None => format!("{records}; no process has recorded its capacity"),
    };
    let horizon = |at| format!("entries last checked over {} ago are invalid", ago(at));
    let rows = [
        (
            "window",
            log.window.map(|window| spoken(window).to_string()),
        ),
        ("log began", Some(format!("{} ago", spoken(log.age)))),
        ("records", Some(fullness)),
        (
            "oldest record",
            log.oldest.map(|at| format!("{} ago", ago(at))),
        ),
        ("horizon", (log.horizon > 0).then(|| horizon(log.horizon))),
    ];
    rows.into_iter()
        .filter_map(|(label, text)| Some((label, text?)))
        .collect()
}

fn process_object(process: &ProcessStatus) -> Value {
    json!({ "id": process.id, "lag": seconds(process.lag), "trusted_for": seconds(process.trusted_for) })
}

fn process_text(
    ProcessStatus {
        id,
        lag,
        trusted_for,
    }: &ProcessStatus,
) -> String {
    format!(
        "{id}  lags {}, must sync within {}",
        spoken(*lag),
        spoken(*trusted_for)
    )
}
