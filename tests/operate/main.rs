//! What an operator works with: the admin service, the command, audits and explanations.

#![cfg(all(feature = "admin", feature = "cli", feature = "serde"))]

#[allow(dead_code, unused_imports)]
#[path = "../fleet/harness/mod.rs"]
mod fleet;
#[path = "../support/mod.rs"]
mod support;

mod admin;
mod audit;
mod check;
mod dry_run;
mod explain;
mod health;
mod inspect;
mod purge;
mod shell;
mod site;
mod status;
