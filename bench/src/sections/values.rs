//! Rows by id: a local hit beside moka, and a batch beside a plain MGET.

use anyhow::Result;
use tower_cache_aside::Cache;

use crate::hot_loop::{self, TURN};
use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::request::HOT;
use crate::subjects::rows::{self, BATCH};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 75;
const BATCHES: usize = 40;

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let mut table = Table::new(
        "Rows by id",
        format!(
            "A row is an id and a text. A local hit clones it, in rounds of {TURN:?}. A batch is \
             {BATCH} rows from Redis with no local tier, {BATCHES} times a round. Medians of \
             {ROUNDS} interleaved rounds."
        ),
        "Work | Text, bytes | Contender | ns | × the first",
    );
    for len in [128, 1024] {
        let origin = || {
            Reply {
                len,
                ..Reply::PLAIN
            }
            .origin()
        };
        let settings = || {
            Cache::builder()
                .redis(&redis.url)
                .namespace(format!("rows{len}"))
        };
        let mut add = |work: &str, contenders: &[Contender], samples: Vec<Vec<f64>>| {
            for (contender, own) in contenders.iter().zip(&samples) {
                table.row([
                    work.into(),
                    whole(len as f64),
                    contender.name.into(),
                    whole(median(own)),
                    ratio_cell(own, &samples[0]),
                ]);
            }
        };

        let cache = settings().build()?;
        let mut contenders = [rows::moka(origin()), rows::get(&cache, origin())];
        for (threads, work) in [(1, "local hit, 1 thread"), (2, "local hit, 2 threads")] {
            let samples = hot_loop::compare(&mut contenders, threads, ROUNDS).await?;
            add(work, &contenders, samples);
        }
        contenders.iter().try_for_each(|it| it.expect_calls(1))?;
        cache.shutdown().await;

        let cache = settings().version("batch").local_capacity(0).build()?;
        let mut contenders = [
            rows::mget(&redis.url, origin()).await?,
            rows::get_many(&cache, origin()),
        ];
        for contender in &mut contenders {
            contender.check(HOT).await?;
        }
        let turn = async |contender: &mut Contender, _| {
            Ok(contender.time(vec![HOT; BATCHES]).await? * 1e9 / BATCHES as f64)
        };
        let samples = interleave(ROUNDS, &mut contenders, turn).await?;
        add("batch from Redis", &contenders, samples);
        contenders
            .iter()
            .try_for_each(|it| it.expect_calls(BATCH))?;
        cache.shutdown().await;
    }
    table.print();
    Ok(())
}
