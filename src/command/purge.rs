//! `cache-aside purge`.

use std::io::{self, IsTerminal};

use serde_json::json;

use super::{
    Namespace,
    args::{Target, Targets},
    lines::{self, Line},
    output::{self, Failure, Output},
};
use crate::{error::StoreError, invalidation::Invalidation};

/// The most lines that share one wait for the fleet.
const BATCH: usize = 1000;

pub(super) async fn run(
    namespace: &Namespace,
    targets: &Targets,
    all: bool,
    soft: bool,
    output: Output,
) -> Result<(), Failure> {
    let targets = targets.list();
    let from_lines = targets.is_empty() && !all;
    if from_lines && io::stdin().is_terminal() {
        let usage = "name what to purge, as with --path or --all, or pipe lines to standard input";
        return Err(Failure::Usage(usage.into()));
    }
    if all && soft && namespace.cache.tenant.is_none() {
        let usage = "--all with --soft needs --tenant; --prefix / names every page";
        return Err(Failure::Usage(usage.into()));
    }
    let start = match soft {
        true => Invalidation::new().soft(),
        false => Invalidation::new(),
    };
    namespace.log().await?;
    if all {
        namespace.cache.invalidate(start.all()).await?;
        output.print(&json!({ "purged": "all" }), "purged all");
    } else if from_lines {
        purge_lines(namespace, &start, output).await?;
    } else {
        purge(namespace, &start, &targets, output).await?;
    }
    Ok(())
}

/// Adds `targets` to the empty invalidation `start`, which is soft or not, and makes it.
async fn purge(
    namespace: &Namespace,
    start: &Invalidation,
    targets: &[Target],
    output: Output,
) -> Result<(), StoreError> {
    let what = (targets.iter()).fold(start.clone(), |what, it| (it.add)(what, &it.text));
    namespace.cache.invalidate(what).await?;
    let count = targets.len();
    output.print(&json!({ "purged": count }), format_args!("purged {count}"));
    Ok(())
}

/// Purges what has arrived without waiting for more, since the input may never end. A bad line does
/// not hold up the good ones.
async fn purge_lines(
    namespace: &Namespace,
    start: &Invalidation,
    output: Output,
) -> Result<(), Failure> {
    let (mut input, mut arrived) = (lines::read(BATCH), Vec::new());
    let (mut purged, mut refused) = (0, 0);
    while input.recv_many(&mut arrived, BATCH).await > 0 {
        let (first, mut targets) = (arrived[0].number, Vec::new());
        for Line { number, target } in arrived.drain(..) {
            match target {
                Ok(target) => targets.push(target),
                Err(problem) => {
                    output::warn(format_args!("line {number} {problem}"));
                    refused += 1;
                }
            }
        }
        if !targets.is_empty() {
            let unconfirmed = |error: StoreError| {
                let message = format!("{error}; nothing from line {first} on is confirmed");
                StoreError::of_kind(error.kind(), message)
            };
            purge(namespace, start, &targets, output)
                .await
                .map_err(unconfirmed)?;
            purged += targets.len();
        }
    }
    if refused > 0 {
        let message = format!("{refused} of the lines could not be purged");
        return Err(Failure::Other(message));
    }
    if purged == 0 {
        output::warn("standard input named nothing to purge");
        output.print(&json!({ "purged": 0 }), "purged 0");
    }
    Ok(())
}
