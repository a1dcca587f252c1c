//! Reads of entries.
//!
//! Those that arrive together share one call of the script, whose fixed cost in Redis and in the client
//! is several times that of one more key. Where keys may lie on different shards, each read is a call
//! of its own, and they go side by side, which pipelines them on each shard's connection.
//!
//! The script gives only the length of a value that would hold up the other replies. That value is then
//! fetched on another connection.

mod query;

use std::{
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) use self::query::Wanted;
use self::query::{Found, Outcome, Step};
use super::{
    client::Client,
    fault::{Cause, Fault},
    net::Lane,
    script::Call,
    writes::release_call,
};
use crate::{
    error::StoreError,
    store::{KeyHash, Name, Read},
};

/// The most reads in one call, which keeps it short for Redis's other clients.
const BATCH: usize = 64;
/// The reads under way share this many bytes for values that are not small, so that a few of them
/// need no second round trip, and a herd of them holds up nobody.
const ROOM: usize = 128 << 10;
/// The bytes of one value, and of all values in a call, from which it pays to take them past Lua.
const WORTH_A_COMMAND: usize = 256;
const WORTH_A_PIPELINE: usize = 4 << 10;
/// A read is repeated if its value was cut, or was replaced before its download.
const MAX_ATTEMPTS: usize = 4;

struct Queued {
    wanted: Wanted,
    is_repeated: bool,
    reply: oneshot::Sender<Outcome>,
}

type Batch = Vec<Queued>;

pub(super) struct Reads {
    client: Arc<Client>,
    /// The batch that is still taking reads.
    open: Mutex<Weak<Mutex<Option<Batch>>>>,
    under_way: AtomicUsize,
    /// The longest value in the last reply, as a guess at the next ones.
    value_len: AtomicUsize,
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
            value_len: AtomicUsize::new(0),
        })
    }

    pub async fn read(self: &Arc<Self>, wanted: Wanted) -> Result<Read, Fault> {
        self.finish(wanted, self.enqueue(wanted, false)).await
    }

    /// Reads that are known together need not wait for each other to make up a call.
    pub async fn peek(self: &Arc<Self>, keys: &[KeyHash]) -> Vec<Result<Read, StoreError>> {
        let (mut calls, mut reads) = (Vec::new(), Vec::new());
        for keys in keys.chunks(BATCH) {
            let batch = keys.iter().map(|&key| {
                let wanted = Wanted {
                    key,
                    rejected: None,
                    lease: None,
                };
                let (reply, found) = oneshot::channel();
                reads.push(async move { Ok(self.finish(wanted, found).await?) });
                Queued {
                    wanted,
                    is_repeated: false,
                    reply,
                }
            });
            calls.push(self.send(batch.collect()));
        }
        let _counted = UnderWay::count(&self.under_way, keys.len());
        join(join_all(calls), join_all(reads)).await.1
    }

    async fn finish(
        self: &Arc<Self>,
        wanted: Wanted,
        first: oneshot::Receiver<Outcome>,
    ) -> Result<Read, Fault> {
        let mut first = Some(first);
        let mut downloaded: Option<Bytes> = None;
        for _ in 0..MAX_ATTEMPTS {
            let found = first
                .take()
                .unwrap_or_else(|| self.enqueue(wanted, true))
                .await;
            let (name, len, left) = match found.map_err(|_| Cause::Unexpected)?? {
                Found::Read(Read::Held { holder, left }) => {
                    let left = self.client.polling.pause(holder.0, left);
                    return Ok(Read::Held { holder, left });
                }
                Found::Read(read) => return Ok(read),
                Found::Large { name, len, left } => (name, len, left),
                Found::Cut => continue,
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

    fn enqueue(self: &Arc<Self>, wanted: Wanted, is_repeated: bool) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let read = Queued {
            wanted,
            is_repeated,
            reply,
        };
        let mut open = self.open.lock();
        if let Some(shared) = open.upgrade()
            && let Some(batch) = shared.lock().as_mut().filter(|batch| batch.len() < BATCH)
        {
            batch.push(read);
            return outcome;
        }
        let shared = Arc::new(Mutex::new(Some(vec![read])));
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
            let reads = batch.iter().map(|read| self.plan(read, batch.len()));
            match self.ask(&reads.collect::<Vec<_>>()).await {
                Err(fault) if fault.cause.wants_fewer_keys() => self.sharded.store(true, Relaxed),
                outcomes => return self.answer(batch, outcomes).await,
            }
        }
        join_all(batch.into_iter().map(async |read| {
            let outcome = match self.ask(&[self.plan(&read, 1)]).await {
                Err(fault) if fault.cause == Cause::Migrating => {
                    self.ask_in_steps(read.wanted).await
                }
                outcome => outcome,
            };
            self.answer(vec![read], outcome).await;
        }))
        .await;
    }

    /// While a slot migrates, Redis refuses a call with two keys unless one server has both, and a lease
    /// is usually missing. A call with one key always finds its server.
    async fn ask_in_steps(&self, wanted: Wanted) -> Result<Vec<Outcome>, Fault> {
        let ask = async |step| self.ask(&[(wanted, step)]).await;
        let entry = ask(Step::EntryOnly).await?;
        let (Some(lease), [Ok(Found::Read(Read::Missing))]) = (wanted.lease, &entry[..]) else {
            return Ok(entry);
        };
        let leased = ask(Step::LeaseOnly).await?;
        if let [Ok(Found::Read(Read::Granted))] = leased[..] {
            // The holder before may have stored its entry between the two steps.
            let entry = ask(Step::EntryOnly).await?;
            if !matches!(entry[..], [Ok(Found::Read(Read::Missing))]) {
                let release = release_call(&self.client.keys, wanted.key, lease.token, false);
                self.client.send::<()>(release, Lane::Entries).await?;
                return Ok(entry);
            }
        }
        Ok(leased)
    }

    /// Chooses how to get the value of a read that is one of `together` in its call.
    fn plan(&self, read: &Queued, together: usize) -> (Wanted, Step) {
        let guess = self.value_len.load(Relaxed);
        let pays = guess >= WORTH_A_COMMAND && guess * together >= WORTH_A_PIPELINE;
        // Only the script can leave out a rejected value, or name a large one.
        if !pays || read.wanted.rejected.is_some() || read.is_repeated {
            return (read.wanted, Step::Whole);
        }
        // Of a longer value these bytes come in vain, so they are not many more than expected.
        let most = self.share_of_room().max((2 * guess).min(Lane::SMALL));
        (read.wanted, Step::PastLua(most))
    }

    fn share_of_room(&self) -> usize {
        ROOM / self.under_way.load(Relaxed).max(1)
    }

    async fn ask(&self, reads: &[(Wanted, Step)]) -> Result<Vec<Outcome>, Fault> {
        let longest = self.share_of_room().max(Lane::SMALL);
        let call = query::call(&self.client.keys, reads, longest);
        let outcomes = query::parse(reads, self.client.send(call, Lane::Entries).await?);
        let lens = outcomes.iter().map(|outcome| match outcome {
            Ok(Found::Read(Read::Entry { bytes, .. })) => bytes.len(),
            _ => 0,
        });
        self.value_len.store(lens.max().unwrap_or(0), Relaxed);
        Ok(outcomes)
    }

    async fn answer(&self, batch: Batch, outcomes: Result<Vec<Outcome>, Fault>) {
        let keys = &self.client.keys;
        let fault = match outcomes {
            Err(fault) => fault,
            Ok(outcomes) => {
                for (Queued { wanted, reply, .. }, outcome) in batch.into_iter().zip(outcomes) {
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
        for Queued { wanted, reply, .. } in batch {
            let _ = reply.send(Err(fault.clone()));
            if let Some(lease) = wanted.lease.filter(|_| fault.cause == Cause::TimedOut) {
                let release = release_call(keys, wanted.key, lease.token, false);
                releases.push(self.client.send_blind(release));
            }
        }
        join_all(releases).await;
    }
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
