//! `cache-aside inspect`.

use serde_json::json;

use super::{
    Namespace,
    args::{Target, Targets},
    output::{Failure, Output, seconds, spoken, table},
};
use crate::{
    engine::{
        Kind,
        inspect::{Description, Inspected, Validity, inspect},
    },
    error::StoreError,
    invalidation::Invalidation,
    store::KeyHash,
    tenant::{Tenant, WHOLE_TENANT},
};

pub(super) async fn run(
    namespace: &Namespace,
    key: KeyHash,
    targets: &Targets,
    output: Output,
) -> Result<(), Failure> {
    match inspect(&*namespace.store, key).await? {
        Inspected::Missing => {
            let text = format!("the namespace {:?} has no such entry", namespace.name());
            output.print(&json!({ "kind": "missing" }), text);
        }
        Inspected::Unreadable { bytes } => {
            let text = format!("{bytes} bytes that are no entry; the next request replaces them");
            output.print(&json!({ "kind": "unreadable", "bytes": bytes }), text);
        }
        Inspected::Entry(entry) => {
            let invalid = why_invalid(namespace, &entry).await?;
            describe(
                &entry,
                invalid,
                namespace.cache.tenant.as_ref(),
                &targets.list(),
                output,
            );
        }
    }
    Ok(())
}

/// The cause as a word, and as a sentence.
async fn why_invalid(
    namespace: &Namespace,
    entry: &Description,
) -> Result<Option<(&'static str, String)>, StoreError> {
    let lost = (
        "log_lost",
        "the log that it was filled under is gone".to_owned(),
    );
    let Some(log) = namespace.store.status().await? else {
        return Ok(Some(lost));
    };
    Ok(
        match entry
            .validity(&*namespace.store, log.head, log.horizon)
            .await?
        {
            Validity::Valid => None,
            Validity::Invalidated(at) => Some((
                "invalidated",
                format!("it was invalidated {} ago", spoken(log.since(at))),
            )),
            Validity::BeforeHorizon => Some((
                "horizon",
                "the namespace was cleared since, or the log no longer reaches back to it"
                    .to_owned(),
            )),
            Validity::LogLost => Some(lost),
        },
    )
}

fn describe(
    entry: &Description,
    invalid: Option<(&str, String)>,
    tenant: Option<&Tenant>,
    targets: &[Target],
    output: Output,
) {
    let (kind, reason) = match entry.kind {
        Kind::Value => ("value", None),
        Kind::Absent => ("absence", None),
        Kind::Error => ("error", None),
        Kind::Pass(reason) => ("pass_marker", Some(reason.name())),
    };
    let reaches = |what: Invalidation| {
        what.records(tenant)
            .iter()
            .any(|it| entry.tags.contains(it))
    };
    let whole = Invalidation::new().with([WHOLE_TENANT]);
    let mut asked = Vec::from_iter(tenant.map(|tenant| ("tenant", &*tenant.0, reaches(whole))));
    asked.extend(targets.iter().map(|it| {
        let is_carried = reaches(it.add_to(Invalidation::new()));
        (it.kind.name(), &*it.text, is_carried)
    }));
    let carried =
        (asked.iter()).map(|&(kind, text, carried)| json!({ kind: text, "carried": carried }));
    let object = json!({
        "kind": kind,
        "reason": reason,
        "bytes": entry.bytes,
        "age": seconds(entry.age),
        "fresh_for": seconds(entry.fresh_for),
        "kept_for": seconds(entry.kept_for),
        "fill_time": seconds(entry.cost),
        "valid": invalid.is_none(),
        "invalid_because": invalid.as_ref().map(|(word, _)| word),
        "vary": entry.vary,
        "tags": entry.tags.len(),
        "asked": Vec::from_iter(carried),
    });
    let mut rows = vec![
        (
            "kind",
            reason.map_or(kind.to_owned(), |reason| {
                format!("pass marker, for {reason}")
            }),
        ),
        ("size", format!("{} bytes", entry.bytes)),
        ("age", spoken(entry.age).to_string()),
        ("fresh for", spoken(entry.fresh_for).to_string()),
        ("kept for", spoken(entry.kept_for).to_string()),
        ("fill took", spoken(entry.cost).to_string()),
        (
            "valid",
            invalid.map_or("yes".to_owned(), |(_, why)| format!("no: {why}")),
        ),
        (
            "tags",
            format!("{}, with those of its path and key", entry.tags.len()),
        ),
    ];
    rows.extend(
        entry
            .vary
            .iter()
            .map(|names| ("varies by", names.to_string())),
    );
    rows.extend(asked.iter().map(|&(kind, text, is_carried)| {
        let label = if is_carried { "carries" } else { "lacks" };
        (label, format!("{kind} {text}"))
    }));
    output.print(&object, table(&rows));
}
