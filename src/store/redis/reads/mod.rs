//! Reads of entries.
//!
//! Reads that arrive together make a batch, because a call costs Redis and the client several times
//! what one more key does. While most reads find an entry, a batch first goes as [`plain`]
//! commands, one pipeline to each server. The remaining reads go to the script, which can also take
//! leases: in one call, or in concurrent calls of one read each if keys may lie on different
//! shards.
//!
//! The script gives only the length of a value that would hold up the other replies. That value is
//! then fetched on another connection.

mod forecast;
mod plain;
mod query;

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) use self::query::Wanted;
use self::{
    forecast::Forecast,
    query::{Found, Outcome, Step},
};
use super::{
    client::Client,
    fault::{Cause, Fault},
    net::Lane,
    node::Node,
    script::Call,
    writes::release_call,
};
use crate::{
    error::StoreError,
    store::{KeyHash, Name, Read},
};

/// The most reads in one call, which keeps it short for Redis's other clients.
const BATCH: usize = 64;
/// A batch of single reads is sent at this size, so that Redis works on it while the next is
/// gathered.
const GATHERED: usize = 25;
/// The bytes that all reads under way may fetch in their first reply, split evenly. So a few larger
/// values need no second round trip, and many of them cannot clog the connection.
const ROOM: usize = 128 << 10;
/// From this many reads in a batch, or this many bytes, plain commands save enough to risk a second
/// round trip for a miss.
const MANY_READS: usize = 4;
const MANY_BYTES: usize = 4 << 10;
/// A read is repeated if its large value was replaced before the download.
const MAX_ATTEMPTS: usize = 4;

struct Queued {
    wanted: Wanted,
    reply: oneshot::Sender<Outcome>,
}

type Batch = Vec<Queued>;

pub(super) struct Reads {
    client: Arc<Client>,
    /// The batch that is still taking reads.
    open: Mutex<Weak<Mutex<Option<Batch>>>>,
    under_way: AtomicUsize,
    /// Whether the last batch had several reads.
    is_busy: AtomicBool,
    forecast: Forecast,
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
            is_busy: AtomicBool::new(true),
            forecast: Forecast::default(),
        })
    }

    pub fn expects_entries(&self) -> bool {
        self.is_busy.load(Relaxed) && self.forecast.expects_values()
    }

    pub async fn read(self: &Arc<Self>, wanted: Wanted) -> Result<Read, Fault> {
        self.finish(wanted, self.look_up(wanted).await).await
    }

    /// Reads `keys` without leases. They are sent at once, with no wait for other reads to join.
    pub async fn peek(self: &Arc<Self>, keys: &[KeyHash]) -> Vec<Result<Read, StoreError>> {
        let wanted = |key| Wanted {
            key,
            rejected: None,
            lease: None,
        };
        let mut outcomes = Vec::with_capacity(keys.len());
        let calls = keys.chunks(BATCH).map(|keys| {
            let (batch, more): (Batch, Vec<_>) = keys.iter().map(|&it| queued(wanted(it))).unzip();
            outcomes.extend(more);
            self.send(batch)
        });
        join_all(Vec::from_iter(calls)).await;

        let (mut reads, mut unfinished) = (Vec::with_capacity(keys.len()), Vec::new());
        for (at, (&key, mut outcome)) in keys.iter().zip(outcomes).enumerate() {
            match outcome.try_recv().unwrap_or(Err(Cause::Unexpected.into())) {
                Ok(Found::Read(read)) => reads.push(Ok(read)),
                other => {
                    reads.push(Ok(Read::Missing));
                    unfinished.push(async move { (at, self.finish(wanted(key), other).await) });
                }
            }
        }
        for (at, read) in join_all(unfinished).await {
            reads[at] = read.map_err(StoreError::from);
        }
        reads
    }

    /// Downloads the value, if the script gave only its length.
    async fn finish(self: &Arc<Self>, wanted: Wanted, first: Outcome) -> Result<Read, Fault> {
        let (mut first, mut downloaded) = (Some(first), None::<Bytes>);
        for _ in 0..MAX_ATTEMPTS {
            let found = match first.take() {
                Some(first) => first,
                None => self.look_up(wanted).await,
            };
            let (name, len, left) = match found? {
                Found::Read(Read::Held { holder, left }) => {
                    let left = self.client.polling.pause(holder.0, left);
                    return Ok(Read::Held { holder, left });
                }
                Found::Read(read) => return Ok(read),
                Found::Large { name, len, left } => (name, len, left),
            };
            // The TTL gives the entry's age, so the download must be the value that had that TTL.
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
        let entry = self.client.keys.value(key);
        let call = Call::plain("GET", &entry);
        let value: Option<Vec<u8>> = self.client.send(call, Lane::to_fetch(len)).await?;
        Ok(value.map(Bytes::from))
    }

    async fn look_up(self: &Arc<Self>, wanted: Wanted) -> Outcome {
        let (read, outcome) = queued(wanted);
        if self.is_busy.load(Relaxed) || self.under_way.load(Relaxed) > 0 {
            self.enqueue(read);
        } else {
            // Reads have been coming one by one, so no other is likely to join a batch.
            Box::pin(self.send(vec![read])).await;
        }
        outcome.await.map_err(|_| Cause::Unexpected)?
    }

    fn enqueue(self: &Arc<Self>, read: Queued) {
        let mut open = self.open.lock();
        if let Some(shared) = open.upgrade()
            && let mut shared = shared.lock()
            && let Some(batch) = shared.as_mut()
        {
            batch.push(read);
            if let Some(full) = shared.take_if(|batch| batch.len() >= GATHERED) {
                drop((shared, open));
                tokio::spawn(self.clone().send_gathered(full));
            }
            return;
        }
        let shared = Arc::new(Mutex::new(Some(vec![read])));
        *open = Arc::downgrade(&shared);
        drop(open);
        let this = self.clone();
        tokio::spawn(async move {
            // Tasks that are ready to run get to add their reads. No read waits for a timer or a
            // reply.
            tokio::task::yield_now().await;
            let batch = shared.lock().take();
            if let Some(batch) = batch {
                this.send_gathered(batch).await;
            }
        });
    }

    async fn send_gathered(self: Arc<Self>, batch: Batch) {
        let reads = batch.len() + self.under_way.load(Relaxed);
        self.is_busy.store(reads > 1, Relaxed);
        Box::pin(self.send(batch)).await;
    }

    async fn send(&self, batch: Batch) {
        let _counted = UnderWay::count(&self.under_way, batch.len());
        let is_worth_it =
            batch.len() >= MANY_READS || batch.len() * self.forecast.value_len() >= MANY_BYTES;
        let expects_values = self.forecast.expects_values();
        // Only the script can leave out a rejected value. A read that wants no lease needs no
        // second round trip for a miss.
        let goes_plain = |Wanted {
                              rejected, lease, ..
                          }: Wanted| {
            is_worth_it && rejected.is_none() && (expects_values || lease.is_none())
        };
        let (mut servers, mut rest) = (Vec::<(Arc<Node>, Vec<_>)>::new(), Vec::new());
        for read in batch {
            let key = goes_plain(read.wanted).then(|| self.client.keys.value(read.wanted.key));
            if let Some(key) = key
                && let Ok(node) = self.client.topology.locate(key.as_bytes()).await
            {
                match servers.iter_mut().find(|(it, _)| Arc::ptr_eq(it, &node)) {
                    Some((_, reads)) => reads.push((read, key)),
                    None => servers.push((node, vec![(read, key)])),
                }
            } else {
                rest.push(read);
            }
        }
        let plain = servers.into_iter().map(|(_, reads)| self.send_plain(reads));
        join(join_all(plain), self.send_to_script(rest)).await;
    }

    /// Sends one server's reads as plain commands, and passes to the script those left unanswered.
    async fn send_plain(&self, reads: Vec<(Queued, String)>) {
        // The bytes fetched of a value over the limit are wasted, so the limit stays near what is
        // expected.
        let expected = (2 * self.forecast.value_len()).min(Lane::SMALL);
        let most = self.share_of_room().max(expected);
        let Some(call) = plain::call(reads.iter().map(|(_, key)| key.as_str()), most) else {
            return;
        };
        let reads = reads.into_iter().map(|(read, _)| read);
        let reply = match self.client.send(call, Lane::Entries).await {
            Ok(reply) => reply,
            Err(fault) => return reads.for_each(|it| drop(it.reply.send(Err(fault.clone())))),
        };
        let (mut rest, mut values) = (Vec::new(), Vec::new());
        for (read, found) in reads.zip(plain::parse(reply, most)) {
            match found.filter(|it| *it != Read::Missing || read.wanted.lease.is_none()) {
                Some(found) => {
                    values.push(value_len(&found));
                    drop(read.reply.send(Ok(Found::Read(found))));
                }
                None => rest.push(read),
            }
        }
        self.forecast.learn(values.into_iter());
        Box::pin(self.send_to_script(rest)).await;
    }

    async fn send_to_script(&self, batch: Batch) {
        // A proxy that sends each script to the shard of its first key would not refuse the other
        // keys, but look for them in the wrong place. Such proxies have no pub/sub.
        if batch.len() > 1 && !self.sharded.load(Relaxed) && self.client.polling.hears_rings() {
            let reads = Vec::from_iter(batch.iter().map(|read| (read.wanted, Step::Whole)));
            match self.ask(&reads).await {
                Err(fault) if fault.cause.wants_fewer_keys() => self.sharded.store(true, Relaxed),
                outcomes => return self.answer(batch, outcomes).await,
            }
        }
        join_all(batch.into_iter().map(async |read| {
            let outcome = match self.ask(&[(read.wanted, Step::Whole)]).await {
                Err(fault) if fault.cause == Cause::Migrating => {
                    Box::pin(self.ask_in_steps(read.wanted)).await
                }
                outcome => outcome,
            };
            self.answer(vec![read], outcome).await;
        }))
        .await;
    }

    /// While a slot migrates, Redis refuses a call with two keys unless one server has both, and a
    /// lease is usually missing. A call with one key always finds its server.
    async fn ask_in_steps(&self, wanted: Wanted) -> Result<Vec<Outcome>, Fault> {
        let ask = async |step| self.ask(&[(wanted, step)]).await;
        let entry = ask(Step::EntryOnly).await?;
        let (Some(lease), [Ok(Found::Read(Read::Missing))]) = (wanted.lease, &entry[..]) else {
            return Ok(entry);
        };
        let leased = ask(Step::LeaseOnly).await?;
        if let [Ok(Found::Read(Read::Granted))] = leased[..] {
            // The lease's previous holder may have stored its entry between the two steps.
            let entry = ask(Step::EntryOnly).await?;
            if !matches!(entry[..], [Ok(Found::Read(Read::Missing))]) {
                let release = release_call(&self.client.keys, wanted.key, lease.token, false);
                self.client.send::<()>(release, Lane::Entries).await?;
                return Ok(entry);
            }
        }
        Ok(leased)
    }

    fn share_of_room(&self) -> usize {
        ROOM / self.under_way.load(Relaxed).max(1)
    }

    async fn ask(&self, reads: &[(Wanted, Step)]) -> Result<Vec<Outcome>, Fault> {
        let longest = self.share_of_room().max(Lane::SMALL);
        let call = query::call(&self.client.keys, reads, longest);
        let outcomes = query::parse(reads.len(), self.client.send(call, Lane::Entries).await?);
        self.forecast
            .learn(outcomes.iter().map(|outcome| match outcome {
                Ok(Found::Read(read)) => value_len(read),
                _ => None,
            }));
        Ok(outcomes)
    }

    async fn answer(&self, batch: Batch, outcomes: Result<Vec<Outcome>, Fault>) {
        let keys = &self.client.keys;
        let fault = match outcomes {
            Err(fault) => fault,
            Ok(outcomes) => {
                for (Queued { wanted, reply, .. }, outcome) in batch.into_iter().zip(outcomes) {
                    if let Err(fault) = &outcome {
                        let key = keys.value(wanted.key);
                        self.client.refused(key.as_bytes(), fault).await;
                    }
                    let _ = reply.send(outcome);
                }
                return;
            }
        };
        // After a timeout Redis may yet run the call, and grant leases that nobody will use. Their
        // releases follow it on the same connection.
        for Queued { wanted, reply, .. } in batch {
            let _ = reply.send(Err(fault.clone()));
            if let Some(lease) = wanted.lease.filter(|_| fault.cause == Cause::TimedOut) {
                let release = release_call(keys, wanted.key, lease.token, false);
                let client = self.client.clone();
                // In a task, or a lone reader would wait for a second timeout.
                tokio::spawn(async move { client.send_blind(release).await });
            }
        }
    }
}

fn queued(wanted: Wanted) -> (Queued, oneshot::Receiver<Outcome>) {
    let (reply, outcome) = oneshot::channel();
    (Queued { wanted, reply }, outcome)
}

fn value_len(read: &Read) -> Option<usize> {
    match read {
        Read::Entry { bytes, .. } => Some(bytes.len()),
        _ => None,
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
