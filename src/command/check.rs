//! `cache-aside check`.

use serde_json::{Value, json};

use super::{
    Namespace,
    output::{Failure, Output, table},
};
use crate::store::redis::check::{Finding, Grade};

pub(super) async fn run(namespace: &Namespace, output: Output) -> Result<(), Failure> {
    let findings = namespace.store.check().await;
    let failure = findings.iter().find(|it| it.grade == Grade::Failed);
    let checks = Vec::from_iter(findings.iter().map(object));
    let rows = Vec::from_iter(findings.iter().flat_map(rows));
    output.print(
        &json!({ "usable": failure.is_none(), "checks": checks }),
        table(&rows),
    );
    failure.map_or(Ok(()), |it| {
        Err(Failure::other(format_args!(
            "{}: {}",
            it.subject, it.detail
        )))
    })
}

fn word(grade: Grade) -> &'static str {
    match grade {
        Grade::Good => "ok",
        Grade::Warning => "warning",
        Grade::Failed => "failed",
    }
}

fn object(finding: &Finding) -> Value {
    json!({
        "check": finding.subject,
        "server": finding.server,
        "result": word(finding.grade),
        "detail": finding.detail,
        "advice": finding.advice,
    })
}

fn rows(finding: &Finding) -> impl Iterator<Item = (&'static str, String)> {
    let Finding {
        subject, detail, ..
    } = finding;
    let text = match &finding.server {
        Some(server) => format!("{subject} on {server}: {detail}"),
        None => format!("{subject}: {detail}"),
    };
    let advice = finding
        .advice
        .as_ref()
        .map(|advice| ("", format!("  to mend it, {advice}")));
    [(word(finding.grade), text)].into_iter().chain(advice)
}
