//! The store on Redis: standalone, Sentinel or Cluster. Most methods run one script of `scripts/`.

mod batch;
mod breaker;
mod call;
#[cfg(feature = "cli")]
pub(crate) mod check;
mod client;
mod codec;
mod doorbell;
mod fault;
mod health;
mod net;
mod node;
mod polling;
mod reads;
mod script;
#[cfg(feature = "cli")]
pub(crate) mod status;
mod topology;
mod url;
mod writes;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use redis::FromRedisValue;

pub(crate) use self::net::{Credentials, DialOptions};
use self::{
    call::Call,
    client::{Client, Urgency},
    codec::{HEADER_LEN, Keys, hex, millis},
    fault::{Cause, Fault},
    net::{Dialer, Lane},
    reads::{Query, Reads},
    script::Script,
    topology::Topology,
    url::Url,
    writes::{Write, release_call, renew_call},
};
use super::{
    ANNOUNCED, Appended, BitmapStore, Claim, Doorbell, EntryStore, Epoch, Follow, KeyHash, Lease,
    LogStore, Name, PAGE, Page, Patch, Position, Read, Record, Reply, Stamp, Store, Tag, Token,
    View,
    bitmap::{ADDITIONS_KEPT, Fingerprint, GuardId, Header, Swap},
};
use crate::{
    error::{ConfigError, StoreError},
    observe::{Level, Meter},
    settings::Settings,
};

/// A member of a sorted set. Positions are small enough for its score to be exact.
type Scored = (Vec<u8>, f64);

pub(crate) struct RedisStore {
    client: Arc<Client>,
    reads: Reads,
    lease: Duration,
    window: Duration,
    log_capacity: usize,
    /// Whether this process has ever synced. If not, its calls use the window and log capacity that
    /// syncing processes have recorded in Redis, rather than its own settings.
    follows: AtomicBool,
}

impl RedisStore {
    /// Only parses: connections are made on first use.
    pub fn new(
        url: &str,
        options: DialOptions,
        settings: &Settings,
        meter: Arc<Meter>,
    ) -> Result<Self, ConfigError> {
        let url = Url::parse(url)?;
        let dialer = Dialer::new(&url, options, settings.redis_timeout)?;
        let keys = Keys::new(&settings.namespace);
        let client = Arc::new(Client::new(Topology::new(url, dialer), keys, meter));
        Ok(Self {
            reads: Reads::new(client.clone()),
            client,
            lease: settings.lease,
            window: settings.window,
            log_capacity: settings.log_capacity,
            follows: AtomicBool::new(false),
        })
    }

    fn send<T: FromRedisValue>(&self, call: Call, lane: Lane) -> Reply<'_, T> {
        Box::pin(async move { Ok(self.client.send(call, lane).await?) })
    }

    /// A call of a script that starts with `log.lua`.
    fn on_log(&self, script: &'static Script, view: View, more_keys: &[String]) -> Call {
        let keys: Vec<_> = self.client.keys.log.iter().chain(more_keys).collect();
        let mark = if self.follows.load(Relaxed) { "" } else { "?" };
        script
            .call(&keys)
            .arg(hex(view.seen.epoch.0))
            .arg(view.seen.position)
            .args([hex(view.retired.0), hex(view.next.0)])
            .arg(millis(self.window))
            .arg(format!("{}{mark}", self.log_capacity))
            .arg(&self.client.keys.channel)
    }
}

fn process(token: Token) -> String {
    format!("process:{}", hex(token.0))
}

fn epoch(text: &str) -> Result<Epoch, StoreError> {
    Ok(Epoch(
        codec::from_hex(text.as_bytes()).ok_or(Fault::from(Cause::Unexpected))?,
    ))
}

impl EntryStore for RedisStore {
    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read> {
        let query = Query {
            key,
            rejected,
            lease,
        };
        Box::pin(async move { Ok(self.reads.read(query).await?) })
    }

    fn peek<'a>(&'a self, keys: &'a [KeyHash]) -> BoxFuture<'a, Vec<Result<Read, StoreError>>> {
        Box::pin(self.reads.peek(keys))
    }

    fn seize(&self, key: KeyHash, lease: Lease) -> Reply<'_, ()> {
        let [_, key] = self.client.keys.entry(key);
        let call = script::SEIZE.call(&[key]).arg(hex(lease.token.0));
        self.send(call.arg(millis(lease.ttl)), Lane::Entries)
    }

    fn renew(&self, key: KeyHash, lease: Lease) -> Reply<'_, bool> {
        self.send(renew_call(&self.client.keys, key, lease), Lane::Entries)
    }

    fn write(&self, key: KeyHash, claim: Claim, entry: Bytes, life: Duration) -> Reply<'_, bool> {
        Box::pin(async move {
            let write = Write {
                client: &self.client,
                key,
                claim,
                entry: &entry,
                life,
                lease_ttl: self.lease,
            };
            Ok(write.run().await?)
        })
    }

    fn patch(&self, key: KeyHash, patch: Patch) -> Reply<'_, bool> {
        let entry = self.client.keys.value(key);
        let parts = [&patch.expected[..], &patch.start, &patch.end];
        self.send(script::PATCH.call(&[entry]).args(parts), Lane::Entries)
    }

    fn release(&self, key: KeyHash, token: Token, failed: bool) -> Reply<'_, ()> {
        self.send(
            release_call(&self.client.keys, key, token, failed),
            Lane::Entries,
        )
    }
}

impl LogStore for RedisStore {
    fn sync(&self, view: View, follow: Follow) -> Reply<'_, Page> {
        self.follows.store(true, Relaxed);
        let after = follow.after.map_or(-1, i128::from);
        let call = self
            .on_log(&script::SYNC, view, &[])
            .arg(process(follow.process))
            .arg(after)
            .arg(PAGE)
            // One more command, and some hosts bill each.
            .arg(cfg!(feature = "metrics"));
        Box::pin(async move {
            // A failed sync lets the process serve without hearing of invalidations, so it is tried
            // even past an open breaker: the server may be back, or have failed only other calls.
            let (name, position, horizon, midpoint, age, page, used): (
                String,
                _,
                _,
                _,
                _,
                Option<Vec<Scored>>,
                f64,
            ) = self.client.run(call, Lane::Log, Urgency::Insist).await?;
            let (meter, age) = (&self.client.meter, Duration::from_millis(age));
            let reach = age.saturating_sub(Duration::from_micros(horizon));
            meter.level(Level::LogUsed, || used / self.log_capacity as f64);
            meter.level(Level::LogReach, || reach.as_secs_f64());
            let more = page
                .as_ref()
                .and_then(|page| page.get(PAGE - 1))
                .map(|(_, at)| *at as Position);
            let known =
                |(record, at): &Scored| Some((codec::parse_record(record)?, *at as Position));
            let records = page.map(|page| page.iter().filter_map(known).collect());
            Ok(Page {
                head: Stamp {
                    epoch: epoch(&name)?,
                    position,
                },
                horizon,
                midpoint,
                age,
                records,
                more,
            })
        })
    }

    fn acknowledge(&self, view: View, token: Token) -> Reply<'_, ()> {
        let call = self.on_log(&script::ACKNOWLEDGE, view, &[]);
        self.send(call.arg(process(token)), Lane::Log)
    }

    fn leave(&self, view: View, token: Token) -> Reply<'_, ()> {
        self.send(
            self.on_log(&script::LEAVE, view, &[]).arg(process(token)),
            Lane::Log,
        )
    }

    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended> {
        let is_announced = !clear && records.len() <= ANNOUNCED;
        let announced = codec::announced(if is_announced { records } else { &[] });
        let records = records.iter().copied().map(codec::record);
        let call = self
            .on_log(&script::APPEND, view, &[])
            .arg(clear)
            .arg(announced)
            .args(records);
        Box::pin(async move {
            let (name, position, reached, moves_in, final_in): (String, _, i64, _, _) =
                self.send(call, Lane::Log).await?;
            Ok(Appended {
                head: Stamp {
                    epoch: epoch(&name)?,
                    position,
                },
                reached: reached.try_into().ok(),
                moves_in: (self.client.polling).pause(position, Duration::from_millis(moves_in)),
                final_in: Duration::from_millis(final_in),
            })
        })
    }

    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)> {
        let records = tags
            .iter()
            .map(|&tag| codec::record(Record::Invalidated(tag)));
        let call = self.on_log(&script::ASK, view, &[]).args(records);
        Box::pin(async move {
            let (name, positions): (String, _) = self.send(call, Lane::Entries).await?;
            Ok((epoch(&name)?, positions))
        })
    }

    fn hears_rings(&self) -> bool {
        self.client.polling.hears_rings()
    }
}

impl BitmapStore for RedisStore {
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()> {
        let records = ids
            .iter()
            .map(|&id| codec::record(Record::Added(guard, id)));
        self.send(
            self.on_log(&script::ADD_IDS, view, &[self.client.keys.bitmap(guard)])
                .arg(ADDITIONS_KEPT)
                .args(records),
            Lane::Entries,
        )
    }

    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>> {
        let first = HEADER_LEN + offset;
        let call = script::READ_BITMAP
            .call(&[self.client.keys.bitmap(guard)])
            .arg(first)
            .arg(first + len - 1);
        Box::pin(async move {
            let (header, bits): (Vec<u8>, Vec<u8>) = self.send(call, Lane::to_fetch(len)).await?;
            Ok(codec::parse_header(&header).map(|header| (header, bits.into())))
        })
    }

    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool> {
        let call =
            script::WRITE_DRAFT.call(&[self.client.keys.draft(guard, header.began.position)]);
        self.send(
            call.arg(codec::header(header)).arg(offset).arg(bits),
            Lane::to_send(bits.len()),
        )
    }

    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap> {
        let began = header.began;
        let call = self
            .on_log(
                &script::SWAP_DRAFT,
                view,
                &[
                    self.client.keys.bitmap(guard),
                    self.client.keys.draft(guard, began.position),
                ],
            )
            .arg(hex(began.epoch.0))
            .args([began.position, cursor])
            .args([
                codec::additions(guard),
                codec::record(Record::Rebuilt(guard)),
            ]);
        Box::pin(async move {
            Ok(match self.send::<i64>(call, Lane::Entries).await? {
                -1 => Swap::Done,
                cursor => cursor.try_into().map_or(Swap::Lost, Swap::More),
            })
        })
    }
}

impl Store for RedisStore {
    fn run(&self, doorbell: Doorbell) -> BoxFuture<'_, Infallible> {
        Box::pin(async move {
            tokio::select! {
                never = self.client.topology.watch() => never,
                never = self.client.topology.dialer.renew_credentials() => never,
                never = self.client.probe(&doorbell) => never,
                never = doorbell::listen(&self.client, &doorbell) => never,
            }
        })
    }

    fn health(&self) -> Reply<'_, ()> {
        Box::pin(async move { Ok(self.client.health().await?) })
    }

    fn open_breakers(&self) -> u64 {
        self.client.open_breakers().len() as u64
    }
}
