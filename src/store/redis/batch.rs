//! Lets the calls that are made together share a round trip, which costs Redis and the client
//! several times what one more key does.
//!
//! A call joins its server's batch, and lets the tasks that are ready run and add theirs. Whoever
//! is back first sends the batch. So no call waits for a timer or for another's reply.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;
use redis::Value;
use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
    task::yield_now,
};

use super::{
    call::Call,
    client::Client,
    fault::{Cause, Fault},
    net::Lane,
    node::Node,
};

type Batch = Vec<(Arc<Call>, oneshot::Sender<Result<Value, Fault>>)>;

/// The calls to one server that are not sent yet. Each runtime has its own, so that none waits for
/// another.
#[derive(Default)]
pub(super) struct Batches(Mutex<HashMap<runtime::Id, Batch>>);

impl Client {
    pub async fn batched(
        self: &Arc<Self>,
        node: &Arc<Node>,
        call: Arc<Call>,
    ) -> Result<Value, Fault> {
        let (batches, runtime) = (&node.batches.0, Handle::current().id());
        let (caller, reply) = oneshot::channel();
        batches
            .lock()
            .entry(runtime)
            .or_default()
            .push((call, caller));
        yield_now().await;
        let batch = batches.lock().remove(&runtime);
        if let Some(batch) = batch {
            // In a task, since this caller may leave before the others.
            tokio::spawn(self.clone().send_batch(node.clone(), batch));
        }
        let stopped = |_| Fault::new(Cause::Unreachable, "the runtime is shutting down");
        reply.await.map_err(stopped)?
    }

    async fn send_batch(self: Arc<Self>, node: Arc<Node>, mut batch: Batch) {
        batch.retain(|(_, caller)| !caller.is_closed());
        if batch.is_empty() {
            return;
        }
        batch.sort_by_key(|(call, _)| call.shape());
        // A proxy that sends each script to the shard of its first key would not refuse the other
        // keys, but look for them in the wrong place. Such proxies have no pub/sub.
        let merges = !self.is_sharded.load(Relaxed) && self.polling.hears_rings();
        let (calls, callers): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let callers = callers.into_iter();
        match self.round_trip(&node, &calls, Lane::Entries, merges).await {
            Ok(replies) => callers
                .zip(replies)
                .for_each(|(to, it)| _ = to.send(Ok(it))),
            Err(fault) => callers.for_each(|to| _ = to.send(Err(fault.clone()))),
        }
    }
}
