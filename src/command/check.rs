//! `cache-aside check`.

use serde_json::json;

use super::{
    Namespace,
    output::{Failure, Output, table},
};
use crate::store::redis::check::Grade;

pub(super) async fn run(namespace: &Namespace, output: Output) -> Result<(), Failure> {
    let (mut checks, mut rows, mut failure) = (Vec::new(), Vec::new(), None);
    for finding in namespace.store.check().await {
        let (subject, detail) = (&finding.subject, &finding.detail);
        let (result, advice) = match finding.grade {
            Grade::Good => ("ok", None),
            Grade::Warning(advice) => ("warning", Some(advice)),
            Grade::Failed(advice) => {
                failure.get_or_insert(Failure::Other(format!("{subject}: {detail}")));
                ("failed", Some(advice))
            }
        };
        checks.push(json!({
            "check": subject,
            "server": finding.server,
            "result": result,
            "detail": detail,
            "advice": advice,
        }));
        let place = (finding.server).map_or(String::new(), |it| format!(" on {it}"));
        rows.push((result, format!("{subject}{place}: {detail}")));
        rows.extend(advice.map(|it| ("", format!("  to mend it, {it}"))));
    }
    let object = json!({ "usable": failure.is_none(), "checks": checks });
    output.print(&object, table(&rows));
    failure.map_or(Ok(()), Err)
}
