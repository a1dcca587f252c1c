//! `cache-aside check`.

use serde_json::{Value, json};

use super::{
    Namespace,
    output::{Failure, Output, table},
};
use crate::store::redis::check::{Finding, Grade};

pub(super) async fn run(namespace: &Namespace, output: Output) -> Result<(), Failure> {
    let findings = namespace.store.check().await;
    let failure = findings
        .iter()
        .find(|it| matches!(it.grade, Grade::Failed(_)));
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

fn word_and_advice(grade: &Grade) -> (&'static str, Option<&str>) {
    match grade {
        Grade::Good => ("ok", None),
        Grade::Warning(advice) => ("warning", Some(advice)),
        Grade::Failed(advice) => ("failed", Some(advice)),
    }
}

fn object(finding: &Finding) -> Value {
    let (word, advice) = word_and_advice(&finding.grade);
    json!({
        "check": finding.subject,
        "server": finding.server,
        "result": word,
        "detail": finding.detail,
        "advice": advice,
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
    let (word, advice) = word_and_advice(&finding.grade);
    let advice = advice.map(|advice| ("", format!("  to mend it, {advice}")));
    [(word, text)].into_iter().chain(advice)
}
