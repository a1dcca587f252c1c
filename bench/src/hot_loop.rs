//! Times the hot key in a tight loop, and counts its allocations.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::runtime::Handle;

use crate::rounds::interleave;
use crate::subjects::contender::Contender;
use crate::subjects::request::HOT;
use crate::system::{cpu, memory};

pub const TURN: Duration = Duration::from_millis(3);
/// Requests between two readings of the clock.
const BATCH: [u64; 64] = [HOT; 64];

/// Each contender's nanoseconds per request and thread, round by round.
pub async fn compare(
    contenders: &mut [Contender],
    threads: usize,
    rounds: usize,
) -> Result<Vec<Vec<f64>>> {
    for contender in &mut *contenders {
        contender.check(HOT).await?;
    }
    // In an entry's first second a hit has no `Age` to write, which would flatter it.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let samples = interleave(rounds, contenders, async |c, _| Ok(turn(c, threads))).await?;
    for contender in contenders {
        contender.check(HOT).await?;
    }
    Ok(samples)
}

/// The loops get threads of their own: on the workers they would starve a cache's heartbeat.
fn turn(contender: &Contender, threads: usize) -> f64 {
    let (runtime, len) = (&Handle::current(), contender.origin.body().len());
    let warm = &AtomicUsize::new(0);
    thread::scope(|scope| {
        let spawn = |nth| {
            let mut client = contender.client.fork();
            scope.spawn(move || {
                if threads > 1 {
                    // On one CPU the threads would take turns and never contend.
                    cpu::pin(nth).expect("an allowed CPU");
                }
                runtime.block_on(async {
                    warm.fetch_add(1, SeqCst);
                    client.get_all(&BATCH, len).await;
                    while warm.load(SeqCst) < threads {
                        client.get_all(&BATCH, len).await;
                    }
                    let (start, mut requests) = (Instant::now(), 0);
                    while requests == 0 || start.elapsed() < TURN {
                        client.get_all(&BATCH, len).await;
                        requests += BATCH.len();
                    }
                    requests as f64 / start.elapsed().as_nanos() as f64
                })
            })
        };
        let loops: Vec<_> = (0..threads).map(spawn).collect();
        let rate: f64 = loops
            .into_iter()
            .map(|l| l.join().expect("a timed loop"))
            .sum();
        threads as f64 / rate
    })
}

pub async fn allocations_per_request(contender: &mut Contender) -> f64 {
    let ids = vec![HOT; 20_000];
    let work = contender
        .client
        .get_all(&ids, contender.origin.body().len());
    memory::allocations(work).await as f64 / ids.len() as f64
}

/// A difference of allocation counts, to one decimal and never as "-0.0".
pub fn beyond(allocations: f64, floor: f64) -> String {
    format!(
        "{:+.1}",
        ((allocations - floor) * 10.0).round() / 10.0 + 0.0
    )
}
