//! The invalidation log, by the scripts that start with `log.lua`.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::TryFutureExt;

use super::{
    RedisStore,
    call::Call,
    codec::{self, hex, millis},
    net::Lane,
    script::{self, Script},
};
use crate::observe::Level;
use crate::store::{
    ANNOUNCED, Appended, Epoch, LogStore, PAGE, Page, Position, Record, Reply, Stamp, Tag, Token,
    View,
};

/// Members of a sorted set. Positions are small enough for their scores to be exact.
type Scored = Vec<(Vec<u8>, f64)>;
type Synced = (Epoch, u64, u64, u64, u64, Option<Scored>, f64);

impl RedisStore {
    /// A call with the keys and arguments of `log.lua`.
    pub(super) fn on_log(&self, script: &'static Script, view: View, more: &[String]) -> Call {
        let mark = if self.follows.load(Relaxed) { "" } else { "?" };
        script
            .call(&Vec::from_iter(self.keys.log.iter().chain(more)))
            .arg((hex(view.seen.epoch.0), view.seen.position))
            .arg((hex(view.retired.0), hex(view.next.0)))
            .arg((millis(self.window), format!("{}{mark}", self.log_capacity)))
            .arg(&self.keys.channel)
    }

    fn as_process(&self, script: &'static Script, view: View, process: Token) -> Call {
        let name = format!("process:{}", hex(process.0));
        self.on_log(script, view, &[]).arg(name).on(Lane::Log)
    }
}

impl LogStore for RedisStore {
    fn sync(&self, view: View, process: Token, after: Option<Position>) -> Reply<'_, Page> {
        self.follows.store(true, Relaxed);
        let call = self.as_process(&script::SYNC, view, process);
        let after = after.map_or(-1, i128::from);
        // Counting the records is one more command, and some hosts bill each.
        let call = call.arg((after, PAGE, cfg!(feature = "metrics")));
        Box::pin(async move {
            let (epoch, position, horizon, midpoint, age, page, used): Synced =
                self.send(call).await?;
            let (meter, age) = (&self.topology.monitor.meter, Duration::from_millis(age));
            let reach = age.saturating_sub(Duration::from_micros(horizon));
            meter.level(Level::LogUsed, || used / self.log_capacity as f64);
            meter.level(Level::LogReach, || reach.as_secs_f64());
            let more = page.iter().flatten().nth(PAGE - 1);
            let known = |(record, at): (Vec<_>, _)| Some((codec::parse_record(&record)?, at as _));
            Ok(Page {
                head: Stamp { epoch, position },
                horizon,
                midpoint,
                age,
                more: more.map(|&(_, at)| at as Position),
                records: page.map(|page| page.into_iter().filter_map(known).collect()),
            })
        })
    }

    fn acknowledge(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.reply(self.as_process(&script::ACKNOWLEDGE, view, process))
    }

    fn leave(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.reply(self.as_process(&script::LEAVE, view, process))
    }

    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended> {
        let is_announced = !clear && records.len() <= ANNOUNCED;
        let announced = codec::announced(if is_announced { records } else { &[] });
        let call = self.on_log(&script::APPEND, view, &[]).on(Lane::Log);
        let records = records.iter().copied().map(codec::record);
        let appended = |(epoch, position, reached, moves_in, final_in)| Appended {
            head: Stamp { epoch, position },
            reached,
            moves_in: Duration::from_millis(moves_in),
            final_in: Duration::from_millis(final_in),
        };
        let reply = self.reply(call.arg((clear, announced)).args(records));
        Box::pin(reply.map_ok(appended))
    }

    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)> {
        let records = tags.iter().copied().map(Record::Invalidated);
        let call = self.on_log(&script::ASK, view, &[]);
        self.reply(call.args(records.map(codec::record)))
    }

    fn hears_rings(&self) -> bool {
        self.hears_rings.load(Relaxed)
    }
}
