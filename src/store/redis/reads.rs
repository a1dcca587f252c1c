//! Reads of entries. Those that arrive together share one call of the script, whose fixed cost in
//! Redis and in the client is several times that of one more key.
//!
//! Lua copies and hashes every value that it handles, which can more than double Redis's time for a
//! read. So where it pays, the values come from an `MGET` in one transaction with the script.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use redis::Value;
use tokio::{sync::oneshot, time::Instant};

use super::{
    client::{Client, Urgency},
    codec::{self, Keys},
    fault::{Cause, Fault},
    node::Lane,
    script::{self, Call},
};
use crate::store::{KeyHash, Lease, Name, Read, Token};

/// The most reads in one call, which keeps it short for Redis's other clients.
const BATCH: usize = 32;
/// The bytes of values from which a transaction pays.
const WORTH_A_TRANSACTION: usize = 4 << 10;
/// The bytes at which the script ends a reply early, which `MGET` cannot do.
const FULL_REPLY: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub key: KeyHash,
    pub rejected: Option<Name>,
    pub lease: Option<Lease>,
}

type Outcome = Result<Read, Fault>;
type Batch = Vec<(Wanted, oneshot::Sender<Outcome>)>;

pub(super) struct Reads {
    client: Arc<Client>,
    keys: Arc<Keys>,
    /// The batch that is still taking reads.
    open: Mutex<std::sync::Weak<Mutex<Option<Batch>>>>,
    /// The largest value of the last reply, as a guess at the next ones.
    value_len: AtomicUsize,
}

impl Reads {
    pub fn new(client: Arc<Client>, keys: Arc<Keys>) -> Arc<Self> {
        Arc::new(Self {
            client,
            keys,
            open: Mutex::default(),
            value_len: AtomicUsize::new(0),
        })
    }

    pub async fn read(self: &Arc<Self>, wanted: Wanted) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        self.enqueue(wanted, reply);
        outcome
            .await
            .unwrap_or_else(|_| Err(Cause::Unexpected.into()))
    }

    fn enqueue(self: &Arc<Self>, wanted: Wanted, reply: oneshot::Sender<Outcome>) {
        // One call's keys must share a slot, which in a cluster two entries hardly ever do.
        let limit = if self.client.topology.is_cluster() {
            1
        } else {
            BATCH
        };
        let mut open = self.open.lock();
        if let Some(shared) = open.upgrade()
            && let Some(batch) = shared.lock().as_mut().filter(|batch| batch.len() < limit)
        {
            return batch.push((wanted, reply));
        }
        let shared = Arc::new(Mutex::new(Some(vec![(wanted, reply)])));
        *open = Arc::downgrade(&shared);
        drop(open);
        let (this, deadline) = (self.clone(), self.client.deadline());
        tokio::spawn(async move {
            // Tasks that are ready to run get to add their reads. No read waits for a timer or a reply.
            tokio::task::yield_now().await;
            let batch = mem::take(&mut *shared.lock());
            Box::pin(this.send(batch.unwrap_or_default(), deadline)).await;
        });
    }

    async fn send(&self, mut batch: Batch, mut deadline: Instant) {
        // The script answers fewer reads than it was given when their values are large.
        while !batch.is_empty() {
            let outcomes = match self.ask(&batch, deadline).await {
                Ok(outcomes) => outcomes,
                Err(fault) => return self.fail(batch, fault).await,
            };
            for ((wanted, reply), outcome) in batch.drain(..outcomes.len()).zip(outcomes) {
                if let Err(fault) = &outcome {
                    let [key, _] = self.keys.entry(wanted.key);
                    self.client.refused(key.as_bytes(), fault).await;
                }
                let _ = reply.send(outcome);
            }
            deadline = self.client.deadline();
        }
    }

    /// The outcomes of the first reads, and of at least one.
    async fn ask(&self, batch: &Batch, deadline: Instant) -> Result<Vec<Outcome>, Fault> {
        let expected = self.value_len.load(Relaxed).saturating_mul(batch.len());
        let mut with_mget =
            expected >= WORTH_A_TRANSACTION && (expected <= FULL_REPLY || batch.len() == 1);
        let outcomes = loop {
            let call = self.call(batch, with_mget);
            let reply = self
                .client
                .run_until(&call, Lane::Entries, Urgency::FailFast, deadline)
                .await;
            match reply.map(|reply| {
                if with_mget {
                    parse_transaction(reply)
                } else {
                    parse(reply)
                }
            }) {
                Ok(Some(outcomes)) if (1..=batch.len()).contains(&outcomes.len()) => {
                    break Ok(outcomes);
                }
                // A full Redis refuses any transaction. The script alone works, or names the fault.
                Ok(_) if with_mget => with_mget = false,
                Ok(_) => break Err(Cause::Unexpected.into()),
                Err(fault) => break Err(fault),
            }
        };
        let lens = outcomes.iter().flatten().map(|outcome| match outcome {
            Ok(Read::Entry { bytes, .. }) => bytes.len(),
            _ => 0,
        });
        self.value_len.store(lens.max().unwrap_or(0), Relaxed);
        outcomes
    }

    fn call(&self, batch: &Batch, with_mget: bool) -> Call {
        let keys: Vec<_> = batch
            .iter()
            .map(|(wanted, _)| self.keys.entry(wanted.key))
            .collect();
        let mut call = script::READ.call(keys.as_flattened());
        for (wanted, _) in batch {
            call = call.arg(wanted.rejected.as_ref().map_or(&[][..], Name::as_bytes));
            call = match wanted.lease {
                Some(lease) => call
                    .arg(codec::hex(lease.token.0))
                    .arg(codec::millis(lease.ttl)),
                None => call.arg("").arg(""),
            };
        }
        if !with_mget {
            return call.arg(false);
        }
        let mut mget = redis::cmd("MGET");
        keys.iter().for_each(|[entry, _]| _ = mget.arg(entry));
        call.arg(true).then(mget)
    }

    async fn fail(&self, batch: Batch, fault: Fault) {
        let mut unsure = Vec::new();
        for (wanted, reply) in batch {
            let _ = reply.send(Err(fault.clone()));
            unsure.extend(
                wanted
                    .lease
                    .filter(|_| fault.cause == Cause::TimedOut)
                    .map(|lease| (wanted.key, lease.token)),
            );
        }
        // Redis may yet run the call, and grant leases that nobody will use. These follow it on the
        // same connection.
        let releases = unsure.into_iter().map(|(key, token)| async move {
            self.client
                .send_blind(&super::release_call(&self.keys, key, token, false))
                .await;
        });
        futures_util::future::join_all(releases).await;
    }
}

fn parse_transaction(reply: Value) -> Option<Vec<Outcome>> {
    let [script, values] = reply.into_sequence().ok()?.try_into().ok()?;
    let mut outcomes = parse(script)?;
    for (outcome, value) in outcomes.iter_mut().zip(values.into_sequence().ok()?) {
        if let (Ok(Read::Entry { bytes, .. }), Value::BulkString(value)) = (outcome, value) {
            *bytes = value.into();
        }
    }
    Some(outcomes)
}

fn parse(reply: Value) -> Option<Vec<Outcome>> {
    let mut items = reply.into_sequence().ok()?.into_iter();
    let outcomes = (0..items.len() / 2).map(|_| parse_one(items.next(), items.next()));
    Some(outcomes.collect())
}

fn parse_one(what: Option<Value>, left: Option<Value>) -> Outcome {
    let Some(Value::Int(left)) = left else {
        return Err(Cause::Unexpected.into());
    };
    let left = u64::try_from(left).ok().map(Duration::from_millis);
    match what {
        Some(Value::BulkString(bytes)) => Ok(Read::Entry {
            bytes: bytes.into(),
            left,
        }),
        Some(Value::Int(0)) => Ok(Read::Missing),
        Some(Value::Int(1)) => Ok(Read::Granted),
        Some(Value::Array(holder)) => {
            let holder = match holder.first() {
                Some(Value::BulkString(token)) => codec::from_hex(token),
                _ => None,
            };
            // Redis rounds down, and a waiter that comes back early would have to ask again.
            let left = left.unwrap_or_default() + Duration::from_millis(1);
            Ok(Read::Held {
                holder: Token(holder.unwrap_or(0)),
                left,
            })
        }
        Some(Value::ServerError(error)) => Err(redis::RedisError::from(error).into()),
        _ => Err(Cause::Unexpected.into()),
    }
}
