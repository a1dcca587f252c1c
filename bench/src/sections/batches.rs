//! `get_many` beside plain Redis commands, for rows that are stored and rows that are not.

use anyhow::Result;

use crate::rounds::{column, interleave, median, ratio_cell};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::rows;
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 41;

struct Work {
    name: &'static str,
    rows: u64,
    len: usize,
    batches_a_round: u64,
    is_cold: bool,
}

const WARM: Work = Work {
    name: "warm",
    rows: 50,
    len: 128,
    batches_a_round: 40,
    is_cold: false,
};

const COLD: Work = Work {
    name: "cold",
    rows: 200,
    len: 128,
    batches_a_round: 3,
    is_cold: true,
};

pub async fn run() -> Result<()> {
    let mut table = Table::new(
        "Batches",
        format!(
            "A row is an id and a text. A warm batch is in Redis, and there is no local tier. A \
             cold one is nowhere, and its query takes no time. The baseline is one MGET and \
             decoding, and one pipeline of SETs for what is missing. Commands include those that \
             scripts run. Medians of {ROUNDS} interleaved rounds."
        ),
        "Batch | Text, bytes | Contender | µs | × the baseline | Commands",
    );
    for work in [WARM, Work { len: 1024, ..WARM }, COLD] {
        let redis = Redis::start().await?;
        let (url, size, len) = (&redis.url, work.rows, work.len);
        let reply = Reply {
            len,
            ..Reply::PLAIN
        };
        let mut contenders = [
            rows::plain(url, size, reply.origin()).await?,
            rows::current::get_many(url, size, work.is_cold, reply.origin())?,
            rows::release::get_many(url, size, work.is_cold, reply.origin())?,
        ];
        for contender in &mut contenders {
            contender.check(0).await?;
        }
        let turn = async |contender: &mut Contender, round: usize| {
            let (count, commands) = (work.batches_a_round, "total_commands_processed");
            let number = |nth| u64::from(work.is_cold) * (round as u64 * count + nth);
            let before = redis.info(commands).await?;
            let seconds = contender.time((1..=count).map(number).collect()).await?;
            // Asking for the count is itself a command.
            let commands = redis.info(commands).await? - before - 1.0;
            Ok((seconds * 1e6 / count as f64, commands / count as f64))
        };
        let samples = interleave(ROUNDS, &mut contenders, turn).await?;
        let loaded = 1 + u64::from(work.is_cold) * ROUNDS as u64 * work.batches_a_round;
        for (contender, own) in contenders.iter().zip(&samples) {
            // Asking again shows that every batch was stored.
            contender.time((0..loaded).collect()).await?;
            contender.expect_calls(loaded * size)?;
            let micros = column(own, |s| s.0);
            table.row([
                format!("{size} rows, {}", work.name),
                whole(len as f64),
                contender.name.into(),
                whole(median(&micros)),
                ratio_cell(&micros, &column(&samples[0], |s| s.0)),
                whole(median(&column(own, |s| s.1))),
            ]);
        }
    }
    table.print();
    Ok(())
}
