//! Lets the calls that are made together share a round trip, which costs Redis and the client
//! several times what one more key does.
//!
//! A call joins its server's batch, and lets the tasks that are ready run and add theirs. Whoever
//! is back first sends the batch. So no call waits for a timer, or for another caller's task.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use redis::Value;
use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
    task::yield_now,
};

use super::{call::Call, fault::Fault, node::Node};

/// The calls that are not sent yet. Each runtime has its own, so that none depends on another's
/// timers.
#[derive(Default)]
pub(super) struct Batches(Mutex<HashMap<runtime::Id, Batch>>);

struct Batch {
    calls: Vec<(Arc<Call>, oneshot::Sender<Value>)>,
    sent: Shared<BoxFuture<'static, Result<(), Fault>>>,
}

impl Node {
    /// Gives the call's reply or refusal. If the server `merges`, calls may share a command too.
    pub async fn batched(self: &Arc<Self>, call: Arc<Call>, merges: bool) -> Result<Value, Fault> {
        let (runtime, (caller, mut reply)) = (Handle::current().id(), oneshot::channel());
        let new = || Batch {
            calls: Vec::new(),
            sent: send(Arc::downgrade(self), runtime, merges).boxed().shared(),
        };
        let sent = {
            let mut batches = self.batches.0.lock();
            let batch = batches.entry(runtime).or_insert_with(new);
            batch.calls.push((call, caller));
            batch.sent.clone()
        };
        yield_now().await;
        sent.await?;
        Ok(reply.try_recv().unwrap_or(Value::Nil))
    }
}

async fn send(node: Weak<Node>, runtime: runtime::Id, merges: bool) -> Result<(), Fault> {
    let Some(node) = node.upgrade() else {
        return Ok(());
    };
    let batch = node.batches.0.lock().remove(&runtime);
    let mut calls = batch.map(|it| it.calls).unwrap_or_default();
    calls.retain(|(_, caller)| !caller.is_closed());
    calls.sort_by_key(|(call, _)| call.shape());
    let (calls, callers): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let replies = node.round_trip(&calls, merges).await?;
    for (caller, reply) in callers.into_iter().zip(replies) {
        let _ = caller.send(reply);
    }
    Ok(())
}
