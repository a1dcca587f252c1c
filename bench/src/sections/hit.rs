//! A local hit beside the floor and the peers.

use std::path::Path;

use anyhow::Result;

use crate::chart::{self, Bar, Group};
use crate::hot_loop::{self, TURN};
use crate::rounds::{median, ratio_cell, ratios};
use crate::subjects::builds::{BUILDS, Build};
use crate::subjects::contender::Contender;
use crate::subjects::origin::Reply;
use crate::subjects::request::PLAIN;
use crate::subjects::{ours, peers};
use crate::system::redis::Redis;
use crate::table::{Table, whole};

/// Which reference counts share a cache line is luck, so everything is built anew this often.
const SET_UPS: usize = 9;
const ROUNDS: usize = 15;

#[derive(Default)]
struct Row {
    name: &'static str,
    /// Nanoseconds on one thread and on two.
    samples: [Vec<f64>; 2],
    allocations: Vec<f64>,
}

pub async fn run(charts: Option<&Path>) -> Result<()> {
    let rows = measure().await?;
    let floor = &rows[0];
    let mut table = Table::new(
        "Local hit",
        format!(
            "The floor clones a ready header map and body (4 headers, 1 KiB). Building a GET with \
             3 headers and collecting the body are included. Two threads share one key. Medians \
             of {} interleaved rounds of {TURN:?}; ratios are taken within a round, with their \
             quartiles.",
            SET_UPS * ROUNDS
        ),
        "Contender | 1 thread, ns | × floor | 2 threads, ns | × floor | Allocations | Beyond floor",
    );
    for Row {
        name,
        samples: [one, two],
        allocations,
    } in &rows
    {
        table.row([
            name.to_string(),
            whole(median(one)),
            ratio_cell(one, &floor.samples[0]),
            whole(median(two)),
            ratio_cell(two, &floor.samples[1]),
            format!("{:.1}", median(allocations)),
            hot_loop::beyond(median(allocations), median(&floor.allocations)),
        ]);
    }
    table.print();

    let Some(folder) = charts else { return Ok(()) };
    let groups = [(0, "1 thread"), (1, "2 threads on one key")].map(|(i, title)| {
        let bars = rows.iter().map(|row| Bar {
            name: row.name,
            times_floor: median(&ratios(&row.samples[i], &floor.samples[i])),
            highlighted: row.name.starts_with(ours::NAME),
        });
        Group {
            title,
            bars: bars.collect(),
        }
    });
    chart::bars(&groups, &folder.join("hit.svg"))
}

async fn measure() -> Result<Vec<Row>> {
    let redis = Redis::start().await?;
    let reply = Reply::PLAIN;
    let mut rows = Vec::new();
    for set_up in 0..SET_UPS {
        let namespace = format!("hit{set_up}");
        let mut contenders = vec![Contender::bare("floor", reply.floor(), &PLAIN)];
        let mut caches = Vec::new();
        for build in BUILDS {
            let cache = build.on_redis(&redis.url, &namespace)?;
            contenders.push(cache.contender(reply.origin(), &PLAIN));
            caches.push(cache);
        }
        let cache = Build::Current.in_memory(None)?;
        let in_memory = cache.contender(reply.origin(), &PLAIN);
        contenders.push(in_memory.named(cache.name_in_memory()));
        caches.push(cache);
        contenders.extend(peers::in_memory(reply, &PLAIN));
        rows.resize_with(contenders.len(), Row::default);
        for threads in [1, 2] {
            let samples = hot_loop::compare(&mut contenders, threads, ROUNDS).await?;
            for (row, samples) in rows.iter_mut().zip(samples) {
                row.samples[threads - 1].extend(samples);
            }
        }
        for (row, contender) in rows.iter_mut().zip(&mut contenders) {
            row.name = contender.name;
            row.allocations
                .push(hot_loop::allocations_per_request(contender).await);
            contender.expect_calls(1)?;
        }
        for cache in caches {
            cache.shutdown().await;
        }
    }
    Ok(rows)
}
