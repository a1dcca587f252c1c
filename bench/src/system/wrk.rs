//! HTTP load from wrk.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::process::{WRK, signal};
use crate::subjects::request::{HOT_PATH, PLAIN};

pub const CONNECTIONS: usize = 64;

/// Requests per second for the hot key. Any failed request is an error.
pub async fn rate(addr: SocketAddr, cpu: usize, time: Duration) -> Result<f64> {
    let mut command = WRK.command(Some(cpu))?;
    command.args(["-t1", "-d2s", &format!("-c{CONNECTIONS}")]);
    for (name, value) in &PLAIN {
        // wrk adds a host header of its own unless it sees this spelling.
        let name = if name == "host" {
            "Host"
        } else {
            name.as_str()
        };
        command.args(["-H", &format!("{name}: {}", value.to_str()?)]);
    }
    let mut child = command
        .arg(format!("http://{addr}{HOT_PATH}"))
        .stdout(Stdio::piped())
        .spawn()?;
    // wrk takes whole seconds only, but reports on the time it really ran when interrupted.
    tokio::time::sleep(time).await;
    signal(&mut child, libc::SIGINT);

    let report = String::from_utf8(child.wait_with_output()?.stdout)?;
    let failed = report.contains("Non-2xx") || report.contains("Socket errors");
    ensure!(!failed, "requests failed:\n{report}");
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"));
    Ok(rate
        .with_context(|| format!("wrk gave no rate:\n{report}"))?
        .trim()
        .parse()?)
}
