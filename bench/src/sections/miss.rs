//! A miss: what the cache adds to an origin that answers at once.

use anyhow::Result;

use crate::rounds::{column, interleave, median, ratio_cell};
use crate::subjects::builds::BUILDS;
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::request::{HOT, PLAIN};
use crate::subjects::{peers, plain_redis};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 31;
const KEYS: u64 = 250;

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let origin = || Reply::PLAIN.origin();
    let plain = plain_redis::contender("plain redis-rs GET and SET", &redis.url, origin());
    let mut contenders = vec![plain.await?];
    for build in BUILDS {
        contenders.push(
            build
                .on_redis(&redis.url, "miss")?
                .contender(origin(), &PLAIN),
        );
    }
    contenders.extend(peers::on_redis(&redis.url, [origin(), origin()]).await?);
    for build in BUILDS {
        let cache = build.in_memory(None)?;
        let contender = cache.contender(origin(), &PLAIN);
        contenders.push(contender.named(cache.name_in_memory()));
    }
    for contender in &mut contenders {
        contender.check(HOT).await?;
    }

    let turn = async |contender: &mut Contender, round| {
        let first = round as u64 * KEYS;
        let reads_before = redis.reads().await?;
        let seconds = contender.time((first..first + KEYS).collect()).await?;
        // Asking for the count is itself one read.
        let reads = redis.reads().await? - reads_before - 1.0;
        Ok((seconds * 1e6 / KEYS as f64, reads / KEYS as f64))
    };
    let samples = interleave(ROUNDS, &mut contenders, turn).await?;
    let misses = ROUNDS as u64 * KEYS;

    let mut table = Table::new(
        "Miss",
        format!(
            "One task asks for new keys, one after another. Round trips are Redis's count of \
             reads from its clients. Medians of {ROUNDS} interleaved rounds of {} keys.",
            whole(KEYS as f64)
        ),
        "Contender | µs | × plain GET and SET | Round trips",
    );
    let baseline = column(&samples[0], |s| s.0);
    for (contender, own) in contenders.iter().zip(&samples) {
        // Asking again shows that every miss was stored.
        contender.check_all(0..misses).await?;
        contender.expect_calls(misses + 1)?;
        let micros = column(own, |s| s.0);
        table.row([
            contender.name.into(),
            format!("{:.1}", median(&micros)),
            ratio_cell(&micros, &baseline),
            format!("{:.1}", median(&column(own, |s| s.1))),
        ]);
    }
    table.print();
    Ok(())
}
