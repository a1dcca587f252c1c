//! Lets the calls that are made together share a round trip, which costs Redis and the client
//! several times what one more key does.
//!
//! A call joins its server's batch, and lets the tasks that are ready run and add theirs. Whoever
//! is back first sends the batch. So no call waits for a timer, or for another caller's task.
//!
//! Letting others run wakes a second thread, which takes as long as a near Redis does to answer. So
//! calls leave at once while they keep coming one at a time.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::HashMap;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use redis::Value;
use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
    task::yield_now,
};

use super::{call::Call, fault::Fault, net::Lane, node::Node};

/// After this many calls that each had the server to itself, the next is expected to as well.
const LONE_CALLS: u64 = 16;

#[derive(Default)]
pub(super) struct Batches {
    /// The calls that are not sent yet. Each runtime has its own, so that none depends on another's
    /// timers.
    open: Mutex<HashMap<runtime::Id, Batch>>,
    /// Each call under way holds a clone.
    under_way: Arc<()>,
    lone_calls: AtomicU64,
}

struct Batch {
    calls: Vec<(Arc<Call>, oneshot::Sender<Value>)>,
    sent: Shared<BoxFuture<'static, Result<(), Fault>>>,
}

impl Batches {
    pub fn expect_company(&self) {
        self.lone_calls.store(0, Relaxed);
    }
}

impl Node {
    /// Gives the call's reply or refusal. `asking` is for a key whose slot is still on its way to
    /// this server. If the server `merges`, calls may share a command too.
    pub async fn call(
        self: &Arc<Self>,
        call: Arc<Call>,
        asking: bool,
        merges: bool,
    ) -> Result<Value, Fault> {
        let batches = &self.batches;
        let under_way = (call.lane == Lane::Entries && !asking).then(|| batches.under_way.clone());
        if under_way
            .as_ref()
            .is_some_and(|it| Arc::strong_count(it) > 2)
        {
            batches.expect_company();
        }
        if under_way.is_some() && batches.lone_calls.fetch_add(1, Relaxed) < LONE_CALLS {
            return self.batched(call, merges).await;
        }
        let preface = asking.then(|| Arc::new(Call::plain(&["ASKING"])));
        let calls = Vec::from_iter(preface.into_iter().chain([call]));
        let mut replies = Box::pin(self.round_trip(&calls, false)).await?;
        Ok(replies.pop().unwrap_or(Value::Nil))
    }

    async fn batched(self: &Arc<Self>, call: Arc<Call>, merges: bool) -> Result<Value, Fault> {
        let (runtime, (caller, mut reply)) = (Handle::current().id(), oneshot::channel());
        let new = || Batch {
            calls: Vec::new(),
            sent: send(Arc::downgrade(self), runtime, merges).boxed().shared(),
        };
        let sent = {
            let mut batches = self.batches.open.lock();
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
    let batch = node.batches.open.lock().remove(&runtime);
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
