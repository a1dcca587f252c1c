//! Takes a call to its server, through redirects, and gives its reply.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::TryFutureExt;
use redis::{FromRedisValue, Value};
use tokio::time::sleep;

use super::{
    RedisStore,
    call::Call,
    codec::{parse, refusal},
    fault::{Cause, Fault},
    net::Lane,
    node::Node,
};
use crate::store::Reply;

const MAX_REDIRECTS: usize = 4;
/// The pauses of a call whose keys are partly moved start at 2 ms and double: 254 ms in all.
const MAX_MIGRATION_PAUSES: usize = 7;

impl RedisStore {
    pub(super) fn reply<'a, T: FromRedisValue + 'a>(&'a self, call: Call) -> Reply<'a, T> {
        Box::pin(self.send(call).err_into())
    }

    pub(super) async fn send<T: FromRedisValue>(&self, call: Call) -> Result<T, Fault> {
        let mut call = Arc::new(call);
        let (node, result) = self.route(&mut call).await?;
        match &result {
            Ok(_) => node.breaker.succeeded(call.lane),
            Err(fault) if call.is_divisible() && fault.cause == Cause::Migrating => {}
            Err(fault) => node.failed(&call, fault),
        }
        let reply = result?;
        match reply.as_sequence() {
            Some([Value::SimpleString(status), ..]) if status == "UNRUNG" => {
                let ((), reply, messages): (_, _, Vec<_>) = parse(reply)?;
                for message in messages {
                    Box::pin(self.publish(message)).await;
                }
                parse(reply)
            }
            _ => parse(reply),
        }
    }

    /// Gives the last server asked, with its reply or its refusal. The outer error means that none
    /// answered, and has been counted if the call was sent.
    async fn route(
        &self,
        call: &mut Arc<Call>,
    ) -> Result<(Arc<Node>, Result<Value, Fault>), Fault> {
        let mut node = self.topology.locate(call.first_key()).await?;
        let (mut asking, mut is_apart, mut redirects, mut pauses) = (false, false, 0, 0);
        loop {
            if !call.is_insistent() {
                node.breaker.admit(&node.address)?;
            }
            // A proxy that sends each script to the shard of its first key would not refuse the
            // other keys, but look for them in the wrong place. Such proxies have no pub/sub.
            let merges = !self.is_sharded.load(Relaxed) && self.hears_rings.load(Relaxed);
            // Waiting for company wakes a second thread, which takes as long as a near Redis does.
            let waits = call.lane == Lane::Entries && !asking && self.forecast.expects_company();
            let result = refusal(match waits {
                true => node.batched(call.clone(), merges).await?,
                false => Box::pin(node.alone(call.clone(), asking)).await?,
            });
            match result.as_ref().map_err(|fault| &fault.cause) {
                Err(Cause::NoScript) if !call.by_text => Arc::make_mut(call).by_text = true,
                Err(Cause::CrossSlot) if !is_apart => {
                    self.is_sharded.store(true, Relaxed);
                    is_apart = true;
                }
                Err(Cause::Moved(..)) if !self.topology.is_cluster() => {
                    return Ok((node, Err(Cause::NotStandalone.into())));
                }
                Err(Cause::Moved(to, ask)) if redirects < MAX_REDIRECTS => {
                    (node, asking) = (self.topology.node(to.clone(), &node), *ask);
                    self.topology.doubt();
                    redirects += 1;
                }
                Err(Cause::Migrating) if !call.is_divisible() && pauses < MAX_MIGRATION_PAUSES => {
                    sleep(Duration::from_millis(2 << pauses)).await;
                    pauses += 1;
                }
                _ => return Ok((node, result)),
            }
        }
    }

    /// Publishes a message that a script was not allowed to publish itself.
    async fn publish(&self, message: Vec<u8>) {
        let call = Call::plain(&["PUBLISH", &self.keys.channel]).arg(message);
        if let Ok((node, Err(fault))) = self.route(&mut Arc::new(call)).await
            && !fault.cause.trips_breaker()
        {
            node.report(&Fault::new(Cause::NoPubSub, fault));
            self.publish_refused.notify_waiters();
        }
    }

    /// Tidies up after a failure, in a task and whatever the breaker says. The call carries its
    /// script's text, as `NOSCRIPT` would go unseen.
    pub(super) fn send_blind(&self, mut call: Call) {
        call.by_text = true;
        if let Ok(node) = self.topology.owner(call.first_key()) {
            tokio::spawn(async move { node.run::<()>(call).await });
        }
    }
}
