//! One compressed page in three languages, for clients whose headers all differ.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE};
use tower::Layer;
use tower_cache_aside::CacheLayer;
use tower_http::compression::Compression;

use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::page::{CLIENTS, LANGUAGES, PAGE_LEN, Page, Site};
use crate::subjects::{TTL, ours, peers};
use crate::system::cpu;
use crate::system::redis::Redis;
use crate::table::{Table, whole};

const ROUNDS: usize = 15;
const TURN: Duration = Duration::from_millis(20);

struct Row {
    name: &'static str,
    page: Page,
    site: Site,
    redis: Redis,
}

pub async fn run() -> Result<()> {
    let mut rows = rows().await?;
    let mut calls = Vec::new();
    for row in &mut rows {
        row.site.visit().await?;
        calls.push(row.page.calls());
    }
    let turn = async |row: &mut Row, _| {
        let (before, mut hits) = (cpu::used(), 0);
        while cpu::used() - before < TURN {
            row.site.visit().await?;
            hits += CLIENTS.len();
        }
        Ok((cpu::used() - before).as_secs_f64() * 1e6 / hits as f64)
    };
    let samples = interleave(ROUNDS, &mut rows, turn).await?;

    let mut table = Table::new(
        "One page for many browsers",
        format!(
            "{} clients ask for a page of {} bytes in {} languages, which tower-http compresses \
             with gzip, inside the cache unless the row says otherwise. The peers do not follow \
             `Vary`, so their keys hold both headers. Each contender has a Redis of its own, whose \
             CPU is left out. Medians of {ROUNDS} interleaved rounds.",
            CLIENTS.len(),
            whole(PAGE_LEN as f64),
            LANGUAGES.len()
        ),
        "Contender | Origin calls | KiB in Redis | CPU a hit, µs | × tower-cache-aside",
    );
    for ((row, calls), own) in rows.iter().zip(calls).zip(&samples) {
        ensure!(row.page.calls() == calls, "{} missed again", row.name);
        table.row([
            row.name.into(),
            calls.to_string(),
            whole(stored_bytes(&row.redis).await? / 1024.0),
            format!("{:.1}", median(own)),
            ratio_cell(own, &samples[0]),
        ]);
    }
    table.print();
    Ok(())
}

async fn rows() -> Result<Vec<Row>> {
    let release = |url: &str| -> Result<_> {
        let cache = v0_1_1::Cache::redis(url)?;
        Ok(v0_1_1::CacheLayer::new(&cache, v0_1_1::Policy::mutex(TTL)))
    };
    Ok(vec![
        row(
            "tower-cache-aside, with `negotiate`",
            true,
            async |redis, page| {
                let layer = CacheLayer::new(&ours::on_redis(redis, "site")?, ours::policy())
                    .negotiate(ACCEPT_LANGUAGE, LANGUAGES)
                    .negotiate(ACCEPT_ENCODING, ["gzip"]);
                Ok(Site::new(layer.layer(page)))
            },
        )
        .await?,
        row("0.1.1", true, async |redis, page| {
            Ok(Site::new(release(&redis.url)?.layer(page)))
        })
        .await?,
        row("0.1.1, compression outside", false, async |redis, page| {
            Ok(Site::new(Compression::new(
                release(&redis.url)?.layer(page),
            )))
        })
        .await?,
        row(peers::TOWER_HTTP_CACHE, true, async |redis, page| {
            peers::tower_http_cache_site(&redis.url, page).await
        })
        .await?,
        row("hitbox with moka in front", true, async |redis, page| {
            peers::hitbox_site(&redis.url, page).await
        })
        .await?,
    ])
}

async fn row(
    name: &'static str,
    compresses: bool,
    site: impl AsyncFnOnce(&Redis, Page) -> Result<Site>,
) -> Result<Row> {
    let (redis, page) = (Redis::start().await?, Page::new(compresses));
    let site = site(&redis, page).await?;
    Ok(Row {
        name,
        page,
        site,
        redis,
    })
}

async fn stored_bytes(redis: &Redis) -> Result<f64> {
    let script = "local sum = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do
            sum = sum + redis.call('MEMORY', 'USAGE', key)
        end
        return sum";
    redis.query(&["EVAL", script, "0"]).await
}
