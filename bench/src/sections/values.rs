//! A local hit on a row, beside moka.

use anyhow::Result;

use crate::hot_loop::{self, TURN};
use crate::rounds::{median, ratio_cell};
use crate::subjects::origin::Reply;
use crate::subjects::rows;
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 75;

pub async fn run() -> Result<()> {
    let redis = Redis::start().await?;
    let mut table = Table::new(
        "Rows by id",
        format!(
            "A row is an id and a text, which a local hit clones. Medians of {ROUNDS} interleaved \
             rounds of {TURN:?}."
        ),
        "Threads | Text, bytes | Contender | ns | × moka",
    );
    for len in [128, 1024] {
        let reply = Reply {
            len,
            ..Reply::PLAIN
        };
        let namespace = format!("rows{len}");
        let mut contenders = [
            rows::moka(reply.origin()),
            rows::current::get(&redis.url, &namespace, reply.origin())?,
            rows::release::get(&redis.url, &namespace, reply.origin())?,
        ];
        for threads in [1, 2] {
            let samples = hot_loop::compare(&mut contenders, threads, ROUNDS).await?;
            for (contender, own) in contenders.iter().zip(&samples) {
                contender.expect_calls(1)?;
                table.row([
                    threads.to_string(),
                    whole(len as f64),
                    contender.name.into(),
                    whole(median(own)),
                    ratio_cell(own, &samples[0]),
                ]);
            }
        }
    }
    table.print();
    Ok(())
}
