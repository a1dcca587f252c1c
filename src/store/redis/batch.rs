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

use super::{
    call::Call,
    fault::{Cause, Fault},
    node::Node,
};

/// The calls not sent yet. Each runtime has its own, so that none depends on another's timers.
#[derive(Default)]
pub(super) struct Batches(Mutex<HashMap<runtime::Id, Batch>>);

struct Batch {
    calls: Vec<(Arc<Call>, oneshot::Sender<Value>)>,
    merges: bool,
    sent: Shared<BoxFuture<'static, Result<(), Fault>>>,
}

impl Node {
    /// Gives the call's reply or refusal. If the server `merges`, calls may share a command too.
    pub async fn batched(self: &Arc<Self>, call: Arc<Call>, merges: bool) -> Result<Value, Fault> {
        let (runtime, (caller, mut reply)) = (Handle::current().id(), oneshot::channel());
        let new = || Batch {
            calls: Vec::new(),
            merges,
            sent: send(Arc::downgrade(self), runtime).boxed().shared(),
        };
        let sent = {
            let mut batches = self.batches.0.lock();
            let batch = batches.entry(runtime).or_insert_with(new);
            batch.calls.push((call, caller));
            batch.merges &= merges;
            batch.sent.clone()
        };
        yield_now().await;
        sent.await?;
        Ok(reply.try_recv().unwrap_or(Value::Nil))
    }
}

async fn send(node: Weak<Node>, runtime: runtime::Id) -> Result<(), Fault> {
    let node = node.upgrade().ok_or(Cause::Down)?;
    let mut batch = node.batches.0.lock().remove(&runtime).ok_or(Cause::Down)?;
    batch.calls.retain(|(_, caller)| !caller.is_closed());
    batch.calls.sort_by_key(|(call, _)| call.shape());
    let (calls, callers): (Vec<_>, Vec<_>) = batch.calls.into_iter().unzip();
    let replies = node.round_trip(&calls, batch.merges).await?;
    for (caller, reply) in callers.into_iter().zip(replies) {
        let _ = caller.send(reply);
    }
    Ok(())
}
