//! A skewed mix of keys that does not fit: hit ratio, time and memory.

use anyhow::Result;
use tower_http_cache::prelude::InMemoryBackend;

use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::builds::Build;
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::peers;
use crate::subjects::request::PLAIN;
use crate::system::memory;
use crate::table::{Table, mib, whole};
use crate::trace;

const EXPONENT: f64 = 0.99;
const WARM_UP: usize = 400_000;
const ROUNDS: usize = 15;
const REQUESTS: usize = 10_000;
const CAPACITY: usize = 64 << 20;

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "Zipf mix",
        format!(
            "One task, keys by Zipf's law with exponent {EXPONENT}, 1 KiB bodies, all in memory. \
             Both builds have {} MiB, and each peer as many entries as the first row. Bytes are \
             the heap's growth over {} warm-up requests. Then {ROUNDS} interleaved rounds of {} \
             requests, the same for all; the origin answers at once, so a miss costs only the \
             cache's own work.",
            CAPACITY >> 20,
            whole(WARM_UP as f64),
            whole(REQUESTS as f64)
        ),
        "Keys | Contender | Hit ratio | ns a request | × tower-cache-aside | Entries | Heap, MiB | Bytes an entry",
    );
    for keys in [100_000, 1_000_000] {
        let trace = trace::zipf(keys, EXPONENT, WARM_UP + ROUNDS * REQUESTS);
        let (warm_up, trace) = trace.split_at(WARM_UP);
        let origin = || {
            Reply {
                distinct: true,
                ..Reply::PLAIN
            }
            .origin()
        };

        let cache = Build::Current.in_memory(Some(CAPACITY))?;
        let first = warm(warm_up, || cache.contender(origin(), &PLAIN)).await?;
        let release = Build::V0_1_1.in_memory(Some(CAPACITY))?;
        let second = warm(warm_up, || release.contender(origin(), &PLAIN)).await?;
        let entries = cache.local_entries();
        let held = [entries, release.local_entries(), entries, entries, entries];
        let (mut contenders, heaps): (Vec<_>, Vec<_>) = [
            first,
            second,
            warm(warm_up, || {
                peers::bounded_axum_response_cache(entries, origin())
            })
            .await?,
            warm(warm_up, || {
                peers::tower_http_cache(InMemoryBackend::new(entries), origin(), &PLAIN)
            })
            .await?,
            warm(warm_up, || {
                peers::hitbox(peers::moka(entries), origin(), &PLAIN)
            })
            .await?,
        ]
        .into_iter()
        .unzip();

        let calls_before: Vec<_> = contenders.iter().map(Contender::calls).collect();
        let turn = async |contender: &mut Contender, round: usize| {
            let ids = trace[round * REQUESTS..][..REQUESTS].to_vec();
            Ok(contender.time(ids).await? * 1e9 / REQUESTS as f64)
        };
        let samples = interleave(ROUNDS, &mut contenders, turn).await?;
        for (i, contender) in contenders.iter_mut().enumerate() {
            let misses = (contender.calls() - calls_before[i]) as f64;
            contender.check(0).await?;
            table.row([
                whole(keys as f64),
                contender.name.into(),
                format!("{:.1}%", 100.0 * (1.0 - misses / trace.len() as f64)),
                whole(median(&samples[i])),
                ratio_cell(&samples[i], &samples[0]),
                whole(held[i] as f64),
                mib(heaps[i]),
                whole(heaps[i] / held[i] as f64),
            ]);
        }
        cache.shutdown().await;
        release.shutdown().await;
    }
    table.print();
    Ok(())
}

/// A warmed contender and the bytes of heap that it holds.
async fn warm(ids: &[u64], make: impl FnOnce() -> Contender) -> Result<(Contender, f64)> {
    let before = memory::heap();
    let contender = make();
    contender.time(ids.to_vec()).await?;
    Ok((contender, memory::heap() - before))
}
