//! A steady load on a cold cache, which is five times what a small pool can answer.

use std::time::Duration;

use axum::BoxError;
use tokio::{
    task::JoinSet,
    time::{interval, timeout},
};

use crate::{
    fleet::Fleet,
    pool::{CONNECTIONS, QUERY},
};

pub const RATE: usize = 500;
const SHOPS: usize = 500;
const SECONDS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(1);

/// Plays the load with the cache and without, side by side, and prints how each fared.
pub async fn compare(fleet: &Fleet) -> Result<(), BoxError> {
    println!(
        "\n{RATE} requests a second for {SHOPS} shops, for {SECONDS} s. Clients leave after \
         {PATIENCE:?}.\nThe database has {CONNECTIONS} connections, and a query takes {QUERY:?}.\n"
    );
    println!(
        "{:28} {:>8} {:>9}  recovered",
        "cold start", "queries", "failed"
    );
    let (uncached, cached) = tokio::try_join!(
        play(fleet, "small pool, no cache", "pool"),
        play(fleet, "small pool, mutex", "pool-mutex")
    )?;
    println!("{uncached}\n{cached}");
    Ok(())
}

/// Gives a row of the table.
async fn play(fleet: &Fleet, title: &str, prefix: &str) -> Result<String, BoxError> {
    let mut ticks = interval(Duration::from_secs(1) / RATE as u32);
    let mut requests = JoinSet::new();
    for (number, client) in (0..RATE * SECONDS).zip(fleet.clients().iter().cloned().cycle()) {
        ticks.tick().await;
        let path = format!("/{prefix}/shops/{}", fastrand::usize(1..=SHOPS));
        requests.spawn(async move {
            let response = timeout(PATIENCE, client.get(&path)).await;
            let is_good = matches!(response, Ok(Ok((status, _))) if status.is_success());
            (number / RATE, is_good)
        });
    }

    let mut failures = [0; SECONDS];
    for (second, is_good) in requests.join_all().await {
        failures[second] += usize::from(!is_good);
    }
    let recovered = match failures.iter().rposition(|failed| failed * 100 >= RATE) {
        Some(second) if second + 1 == SECONDS => "no".to_owned(),
        last_bad => format!("after {} s", last_bad.map_or(0, |second| second + 1)),
    };
    let queries = fleet.count(&format!("/{prefix}/queries")).await?;
    let failed: usize = failures.iter().sum();
    Ok(format!("{title:28} {queries:>8} {failed:>9}  {recovered}"))
}
