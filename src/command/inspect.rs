//! `cache-aside inspect`.

use std::time::Duration;

use serde_json::json;

use super::{
    Namespace,
    args::Targets,
    output::{Failure, Output, seconds, spoken, table},
};
use crate::{
    engine::{
        Kind,
        inspect::{Inspected, Validity, inspect},
    },
    invalidation::Invalidation,
    store::KeyHash,
};

pub(super) async fn run(
    namespace: &Namespace,
    key: KeyHash,
    tenant: Option<String>,
    targets: &Targets,
    output: Output,
) -> Result<(), Failure> {
    let store = &*namespace.store;
    let mut entry = match inspect(store, key).await? {
        Inspected::Entry(entry) => entry,
        Inspected::Missing => {
            let name = namespace.cache.namespace();
            let text = format!("the namespace {name:?} has no such entry");
            output.print(&json!({ "kind": "missing" }), text);
            return Ok(());
        }
        Inspected::Unreadable { bytes } => {
            let text = format!("{bytes} bytes that are no entry; the next request replaces them");
            output.print(&json!({ "kind": "unreadable", "bytes": bytes }), text);
            return Ok(());
        }
    };
    let (kind, reason) = match entry.kind {
        Kind::Value => ("value", None),
        Kind::Absent => ("absence", None),
        Kind::Error => ("error", None),
        Kind::Pass(reason) => ("pass_marker", Some(reason.name())),
    };

    let log = store.status().await?;
    let validity = match &log {
        Some(log) => entry.validity(store, log.head, log.horizon).await?,
        None => Validity::LogLost,
    };
    let ago = |at| spoken(log.as_ref().map(|log| log.since(at)).unwrap_or_default());
    let (invalid_because, verdict) = match validity {
        Validity::Valid => (None, "yes".into()),
        Validity::Expired(at) => {
            entry.fresh_for = Duration::ZERO;
            let verdict = format!(
                "yes, but a soft invalidation made it expire {} ago",
                ago(at)
            );
            (None, verdict)
        }
        Validity::Invalidated(at) => (
            Some("invalidated"),
            format!("no: it was invalidated {} ago", ago(at)),
        ),
        Validity::BeforeHorizon => (
            Some("horizon"),
            "no: the namespace was cleared since, or the log no longer reaches back to it".into(),
        ),
        Validity::LogLost => (
            Some("log_lost"),
            "no: the log that it was filled under is gone".into(),
        ),
    };

    let carries = |what: Invalidation| entry.is_reached_by(&what.records(namespace.cache.tenant));
    let mut asked =
        Vec::from_iter(tenant.map(|it| ("tenant".into(), it, carries(Invalidation::new().all()))));
    for target in targets.list() {
        let is_carried = carries((target.add)(Invalidation::new(), &target.text));
        asked.push((target.flag, target.text, is_carried));
    }

    let answers = (asked.iter()).map(|(flag, text, it)| json!({ flag: text, "carried": it }));
    let object = json!({
        "kind": kind,
        "reason": reason,
        "bytes": entry.bytes,
        "age": seconds(entry.age),
        "fresh_for": seconds(entry.fresh_for),
        "kept_for": seconds(entry.kept_for),
        "fill_time": seconds(entry.cost),
        "valid": invalid_because.is_none(),
        "invalid_because": invalid_because,
        "soft_invalidated": matches!(validity, Validity::Expired(_)),
        "vary": entry.vary,
        "tags": entry.tags.len(),
        "asked": Vec::from_iter(answers),
    });
    let kind = reason.map_or(kind.into(), |it| format!("pass marker, for {it}"));
    let tags = format!("{}, with those of its path and key", entry.tags.len());
    let mut rows = vec![
        ("kind", kind),
        ("size", format!("{} bytes", entry.bytes)),
        ("age", spoken(entry.age)),
        ("fresh for", spoken(entry.fresh_for)),
        ("kept for", spoken(entry.kept_for)),
        ("fill took", spoken(entry.cost)),
        ("valid", verdict),
        ("tags", tags),
    ];
    rows.extend(entry.vary.map(|names| ("varies by", names.into())));
    for (flag, text, is_carried) in asked {
        let label = if is_carried { "carries" } else { "lacks" };
        rows.push((label, format!("{flag} {text}")));
    }
    output.print(&object, table(&rows));
    Ok(())
}
