//! One module for each section of the report.

mod batches;
mod fleet;
mod guard;
mod herd;
mod hit;
mod link;
mod log;
mod loopback;
mod miss;
mod mixes;
mod recovery;
mod redis;
mod shapes;
mod site;
mod soak;
mod spread;
mod tag;
mod values;
mod zipf;

use std::path::PathBuf;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::system::process::{NGINX, Program, REDIS, VARNISH, WRK};

#[derive(Default)]
pub struct Options {
    /// The folder into which sections draw their charts.
    pub charts: Option<PathBuf>,
}

type Run = fn(&Options) -> LocalBoxFuture<'_, Result<()>>;

pub struct Section {
    pub name: &'static str,
    pub about: &'static str,
    pub needs: &'static [Program],
    pub by_default: bool,
    pub run: Run,
}

const fn section(name: &'static str, about: &'static str, run: Run) -> Section {
    Section {
        name,
        about,
        needs: &[REDIS],
        by_default: true,
        run,
    }
}

pub const SECTIONS: &[Section] = &[
    section("recovery", "a cold start at a small pool", |options| {
        Box::pin(recovery::run(options.charts.as_deref()))
    }),
    section("hit", "a local hit on 1 and 2 threads", |options| {
        Box::pin(hit::run(options.charts.as_deref()))
    }),
    section("shapes", "other kinds of hit, and a bypass", |_| {
        Box::pin(shapes::run())
    }),
    Section {
        needs: &[],
        ..section("spread", "local hits on few and many entries", |_| {
            Box::pin(spread::run())
        })
    },
    section("site", "one page for many browsers", |_| {
        Box::pin(site::run())
    }),
    section(
        "values",
        "a local hit on a row",
        |_| Box::pin(values::run()),
    ),
    section("batches", "many rows at once, warm and cold", |_| {
        Box::pin(batches::run())
    }),
    Section {
        needs: &[REDIS, NGINX, VARNISH, WRK],
        ..section("loopback", "axum, nginx and Varnish under wrk", |_| {
            Box::pin(loopback::run())
        })
    },
    section("redis", "hits with no local tier", |_| {
        Box::pin(redis::on_one_server())
    }),
    section("cluster", "the same on a cluster of three", |_| {
        Box::pin(redis::on_cluster())
    }),
    section("miss", "a miss and its round trips", |_| {
        Box::pin(miss::run())
    }),
    section("link", "hits, misses and writes across a network", |_| {
        Box::pin(link::run())
    }),
    section("mixes", "reads and writes shaped like production", |_| {
        Box::pin(mixes::run())
    }),
    section("herd", "herds on one cold key", |_| Box::pin(herd::run())),
    Section {
        needs: &[],
        ..section("zipf", "hit ratio and bytes per entry", |_| {
            Box::pin(zipf::run())
        })
    },
    section("tag", "invalidating few and many entries", |_| {
        Box::pin(tag::run())
    }),
    section(
        "log",
        "endless invalidations; a start on a full log",
        |_| Box::pin(log::run()),
    ),
    section("fleet", "invalidations with 1, 10 and 100 caches", |_| {
        Box::pin(fleet::small())
    }),
    section("crowd", "invalidations with 300 and 1,000 caches", |_| {
        Box::pin(fleet::large())
    }),
    section("guard", "a million absent ids", |_| Box::pin(guard::run())),
    Section {
        by_default: false,
        ..section("soak", "memory under 10 million keys", |_| {
            Box::pin(soak::run())
        })
    },
];
