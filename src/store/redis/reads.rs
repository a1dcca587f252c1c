//! Reads of entries. Those that arrive together share one call of the script, whose fixed cost in
//! Redis and in the client is several times that of one more key.

use std::{mem, sync::Arc, time::Duration};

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
}

impl Reads {
    pub fn new(client: Arc<Client>, keys: Arc<Keys>) -> Arc<Self> {
        Arc::new(Self {
            client,
            keys,
            open: Mutex::default(),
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
            this.send(batch.unwrap_or_default(), deadline).await;
        });
    }

    async fn send(&self, mut batch: Batch, mut deadline: Instant) {
        // The script answers fewer reads than it was given when their values are large.
        while !batch.is_empty() {
            let call = self.call(&batch);
            let mut items = match self
                .client
                .run_until(&call, Lane::Entries, Urgency::FailFast, deadline)
                .await
            {
                Ok(Value::Array(items)) if (1..=batch.len()).contains(&(items.len() / 2)) => {
                    items.into_iter()
                }
                Ok(_) => return self.fail(batch, Cause::Unexpected.into()).await,
                Err(fault) => return self.fail(batch, fault).await,
            };
            for (_, reply) in batch.drain(..items.len() / 2) {
                let outcome = parse(items.next(), items.next());
                if let Err(fault) = &outcome {
                    self.client.refused(call.first_key(), fault).await;
                }
                let _ = reply.send(outcome);
            }
            deadline = self.client.deadline();
        }
    }

    fn call(&self, batch: &Batch) -> Call {
        let keys: Vec<_> = batch
            .iter()
            .flat_map(|(wanted, _)| self.keys.entry(wanted.key))
            .collect();
        batch
            .iter()
            .fold(script::READ.call(&keys), |call, (wanted, _)| {
                let call = call.arg(wanted.rejected.as_ref().map_or(&[][..], Name::as_bytes));
                match wanted.lease {
                    Some(lease) => call
                        .arg(codec::hex(lease.token.0))
                        .arg(codec::millis(lease.ttl)),
                    None => call.arg("").arg(""),
                }
            })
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

fn parse(what: Option<Value>, left: Option<Value>) -> Outcome {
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
