//! Reads of entries.
//!
//! Those that arrive together share one call of the script, whose fixed cost in Redis and in the client
//! is several times that of one more key. Where keys may lie on different shards, each read is a call
//! of its own, and they go side by side, which pipelines them on each shard's connection.
//!
//! The script gives only the length of a value that would hold up the other replies. That value is then
//! fetched on another connection.

use std::{
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::Value;
use tokio::sync::oneshot;

use super::{
    client::Client,
    codec,
    fault::{Cause, Fault},
    net::Lane,
    script::{self, Call},
    writes::release_call,
};
use crate::store::{KeyHash, Lease, Name, Read, Token};

/// The most reads in one call, which keeps it short for Redis's other clients.
const BATCH: usize = 64;
/// The reads under way share this many bytes for values that are not small, so that a few of them
/// need no second round trip, and a herd of them holds up nobody.
const ROOM: usize = 128 << 10;
/// How often a large value may be replaced between the reply that names it and its download.
const MAX_DOWNLOADS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub key: KeyHash,
    pub rejected: Option<Name>,
    pub lease: Option<Lease>,
}

enum Found {
    Whole(Read),
    Large {
        name: Name,
        len: usize,
        left: Option<Duration>,
    },
}

type Outcome = Result<Found, Fault>;
type Batch = Vec<(Wanted, oneshot::Sender<Outcome>)>;

pub(super) struct Reads {
    client: Arc<Client>,
    /// The batch that is still taking reads.
    open: Mutex<Weak<Mutex<Option<Batch>>>>,
    under_way: AtomicUsize,
    /// Whether the server has refused keys of different slots in one call.
    sharded: AtomicBool,
}

impl Reads {
    pub fn new(client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self {
            sharded: AtomicBool::new(client.topology.is_cluster()),
            client,
            open: Mutex::default(),
            under_way: AtomicUsize::new(0),
        })
    }

    pub async fn read(self: &Arc<Self>, wanted: Wanted) -> Result<Read, Fault> {
        let mut downloaded: Option<Bytes> = None;
        for _ in 0..MAX_DOWNLOADS {
            let found = self.enqueue(wanted).await;
            let (name, len, left) = match found.map_err(|_| Cause::Unexpected)?? {
                Found::Whole(Read::Held { holder, left }) => {
                    let left = self.client.polling.pause(holder.0, left);
                    return Ok(Read::Held { holder, left });
                }
                Found::Whole(read) => return Ok(read),
                Found::Large { name, len, left } => (name, len, left),
            };
            // The TTL is a value's age, so it must be that of the very value.
            let is_named = |bytes: &mut Bytes| Name::of(bytes) == name;
            if !downloaded.as_mut().is_some_and(is_named) {
                downloaded = Box::pin(self.download(wanted.key, len)).await?;
            }
            if let Some(bytes) = downloaded.take_if(is_named) {
                return Ok(Read::Entry { bytes, left });
            }
        }
        let detail = "a large value was replaced each time that it was fetched";
        Err(Fault::new(Cause::Unexpected, detail))
    }

    async fn download(&self, key: KeyHash, len: usize) -> Result<Option<Bytes>, Fault> {
        let [entry, _] = self.client.keys.entry(key);
        let call = Call::plain("GET", &entry);
        let value: Option<Vec<u8>> = self.client.send(call, Lane::to_fetch(len)).await?;
        Ok(value.map(Bytes::from))
    }

    fn enqueue(self: &Arc<Self>, wanted: Wanted) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let mut open = self.open.lock();
        if let Some(shared) = open.upgrade()
            && let Some(batch) = shared.lock().as_mut().filter(|batch| batch.len() < BATCH)
        {
            batch.push((wanted, reply));
            return outcome;
        }
        let shared = Arc::new(Mutex::new(Some(vec![(wanted, reply)])));
        *open = Arc::downgrade(&shared);
        drop(open);
        let this = self.clone();
        tokio::spawn(async move {
            // Tasks that are ready to run get to add their reads. No read waits for a timer or a reply.
            tokio::task::yield_now().await;
            let batch = mem::take(&mut *shared.lock()).unwrap_or_default();
            let _counted = UnderWay::count(&this.under_way, batch.len());
            Box::pin(this.send(batch)).await;
        });
        outcome
    }

    async fn send(&self, batch: Batch) {
        // A proxy that sends each script to the shard of its first key would not refuse the other keys,
        // but look for them in the wrong place. Such proxies have no pub/sub.
        if batch.len() > 1 && !self.sharded.load(Relaxed) && self.client.polling.hears_rings() {
            let reads = batch
                .iter()
                .map(|(wanted, _)| self.step(*wanted, Part::Both));
            match self.ask(&reads.collect::<Vec<_>>()).await {
                Err(fault) if fault.cause.wants_fewer_keys() => self.sharded.store(true, Relaxed),
                outcomes => return self.answer(batch, outcomes).await,
            }
        }
        join_all(batch.into_iter().map(async |read| {
            let outcome = match self.ask(&[self.step(read.0, Part::Both)]).await {
                Err(fault) if fault.cause == Cause::Migrating => self.ask_in_steps(read.0).await,
                outcome => outcome,
            };
            self.answer(vec![read], outcome).await;
        }))
        .await;
    }

    /// While a slot migrates, Redis refuses a call with two keys unless one server has both, and a lease
    /// is usually missing. A call with one key always finds its server.
    async fn ask_in_steps(&self, wanted: Wanted) -> Result<Vec<Outcome>, Fault> {
        let ask = async |part| self.ask(&[self.step(wanted, part)]).await;
        let entry = ask(Part::Entry).await?;
        let (Some(lease), [Ok(Found::Whole(Read::Missing))]) = (wanted.lease, &entry[..]) else {
            return Ok(entry);
        };
        let leased = ask(Part::Lease).await?;
        if let [Ok(Found::Whole(Read::Granted))] = leased[..] {
            // The holder before may have stored its entry between the two steps.
            let entry = ask(Part::Entry).await?;
            if !matches!(entry[..], [Ok(Found::Whole(Read::Missing))]) {
                let release = release_call(&self.client.keys, wanted.key, lease.token, false);
                self.client.send::<()>(release, Lane::Entries).await?;
                return Ok(entry);
            }
        }
        Ok(leased)
    }

    fn step(&self, wanted: Wanted, part: Part) -> Step {
        let [entry, lease] = self.client.keys.entry(wanted.key);
        let keys = match part {
            Part::Both => [entry, lease],
            Part::Entry => [entry.clone(), entry],
            Part::Lease => [lease.clone(), lease],
        };
        Step { wanted, part, keys }
    }

    /// One outcome for each step.
    async fn ask(&self, steps: &[Step]) -> Result<Vec<Outcome>, Fault> {
        let keys: Vec<_> = steps.iter().flat_map(|step| &step.keys).collect();
        let mut call = script::READ.call(&keys).divisible();
        for Step { wanted, part, .. } in steps {
            call = call.arg(match (part, &wanted.rejected) {
                (Part::Lease, _) => b"*",
                (_, rejected) => rejected.as_ref().map_or(&[][..], Name::as_bytes),
            });
            call = match wanted.lease.filter(|_| *part != Part::Entry) {
                Some(lease) => call
                    .arg(codec::hex(lease.token.0))
                    .arg(codec::millis(lease.ttl)),
                None => call.arg("").arg(""),
            };
        }
        let longest = (ROOM / self.under_way.load(Relaxed).max(1)).max(Lane::SMALL);
        let reply: Value = self.client.send(call.arg(longest), Lane::Entries).await?;
        let mut items = reply.into_sequence().unwrap_or_default().into_iter();
        let outcomes = steps.iter().map(|_| parse(items.next(), items.next()));
        Ok(outcomes.collect())
    }

    async fn answer(&self, batch: Batch, outcomes: Result<Vec<Outcome>, Fault>) {
        let keys = &self.client.keys;
        let fault = match outcomes {
            Err(fault) => fault,
            Ok(outcomes) => {
                for ((wanted, reply), outcome) in batch.into_iter().zip(outcomes) {
                    if let Err(fault) = &outcome {
                        let [key, _] = keys.entry(wanted.key);
                        self.client.refused(key.as_bytes(), fault).await;
                    }
                    let _ = reply.send(outcome);
                }
                return;
            }
        };
        // After a timeout Redis may yet run the call, and grant leases that nobody will use. Their
        // releases follow it on the same connection.
        let mut releases = Vec::new();
        for (wanted, reply) in batch {
            let _ = reply.send(Err(fault.clone()));
            if let Some(lease) = wanted.lease.filter(|_| fault.cause == Cause::TimedOut) {
                let release = release_call(keys, wanted.key, lease.token, false);
                releases.push(self.client.send_blind(release));
            }
        }
        join_all(releases).await;
    }
}

/// Which of a read's two keys a call names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Both,
    Entry,
    Lease,
}

struct Step {
    wanted: Wanted,
    part: Part,
    keys: [String; 2],
}

/// Keeps reads counted until it is dropped.
struct UnderWay<'a>(&'a AtomicUsize, usize);

impl<'a> UnderWay<'a> {
    fn count(total: &'a AtomicUsize, reads: usize) -> Self {
        total.fetch_add(reads, Relaxed);
        Self(total, reads)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

fn parse(what: Option<Value>, left: Option<Value>) -> Outcome {
    let Some(Value::Int(left)) = left else {
        return Err(Cause::Unexpected.into());
    };
    let left = u64::try_from(left).ok().map(Duration::from_millis);
    Ok(Found::Whole(match what {
        Some(Value::BulkString(bytes)) => Read::Entry {
            bytes: bytes.into(),
            left,
        },
        Some(Value::Int(0)) => Read::Missing,
        Some(Value::Int(1)) => Read::Granted,
        Some(Value::Array(items)) => match &items[..] {
            [Value::BulkString(name), Value::Int(len)] => {
                let (name, len) = (Name::of(name), usize::try_from(*len).unwrap_or(0));
                return Ok(Found::Large { name, len, left });
            }
            [Value::BulkString(holder)] => Read::Held {
                holder: Token(codec::from_hex(holder).unwrap_or(0)),
                // Redis rounds down, and a waiter that comes back early would have to ask again.
                left: left.unwrap_or_default() + Duration::from_millis(1),
            },
            _ => return Err(Cause::Unexpected.into()),
        },
        Some(Value::ServerError(error)) => return Err(redis::RedisError::from(error).into()),
        _ => return Err(Cause::Unexpected.into()),
    }))
}
