//! Local hits that are spread over many entries, of which only some keep a ready header map.

use anyhow::Result;
use tower_http_cache::prelude::InMemoryBackend;

use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::builds::BUILDS;
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::peers;
use crate::subjects::request::PLAIN;
use crate::table::{Table, whole};

const ROUNDS: usize = 31;
const REQUESTS: usize = 5000;
const CAPACITY: usize = 256 << 20;

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "Hits on many entries",
        format!(
            "One task asks for stored keys at random, all in memory, after ten requests a key to \
             warm up. Medians of {ROUNDS} interleaved rounds of {} requests.",
            whole(REQUESTS as f64)
        ),
        "Entries | Contender | ns | × floor",
    );
    for keys in [1000, 20_000] {
        let reply = Reply {
            distinct: true,
            ..Reply::PLAIN
        };
        let mut contenders = vec![Contender::bare("floor", Reply::PLAIN.floor(), &PLAIN)];
        let mut caches = Vec::new();
        for build in BUILDS {
            let cache = build.in_memory(Some(CAPACITY))?;
            contenders.push(cache.contender(reply.origin(), &PLAIN));
            caches.push(cache);
        }
        contenders.extend([
            peers::axum_response_cache(reply.origin(), &PLAIN),
            peers::tower_http_cache(InMemoryBackend::new(2 * keys), reply.origin(), &PLAIN),
            peers::hitbox(peers::moka(2 * keys), reply.origin(), &PLAIN),
        ]);
        for contender in &contenders {
            (contender.time((0..10 * keys).map(|nth| nth % keys).collect())).await?;
        }
        // In an entry's first second a hit has no `Age` to write.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;

        let turn = async |contender: &mut Contender, _| {
            let ids = (0..REQUESTS).map(|_| fastrand::u64(..keys)).collect();
            Ok(contender.time(ids).await? * 1e9 / REQUESTS as f64)
        };
        let samples = interleave(ROUNDS, &mut contenders, turn).await?;
        for (contender, own) in contenders.iter().zip(&samples) {
            contender.expect_calls(keys)?;
            table.row([
                whole(keys as f64),
                contender.name.into(),
                whole(median(own)),
                ratio_cell(own, &samples[0]),
            ]);
        }
        for cache in caches {
            cache.shutdown().await;
        }
    }
    table.print();
    Ok(())
}
