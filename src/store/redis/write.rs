//! Writes of entries.
//!
//! Redis says nothing while a command arrives, so a large value on a slow link would look like a
//! frozen server. It is therefore sent in parts, each of which is answered, to a draft that the
//! write renames.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    RedisStore,
    call::Call,
    codec::{self, hex},
    fault::{Cause, Fault},
    net::Lane,
    script,
};
use crate::store::{Claim, KeyHash, Name};

const PART: usize = 32 << 10;
/// Up to this length, a value is not worth the two more round trips that parts take.
const WHOLE: usize = 2 * PART;
/// The parts of one value that are unanswered at once. More would only queue on a slow link.
const PARTS_AT_ONCE: usize = 8;

pub(super) struct Write<'a> {
    pub store: &'a RedisStore,
    pub key: KeyHash,
    pub entry: Bytes,
    pub life_ms: u64,
}

impl Write<'_> {
    /// Says whether the entry is stored.
    pub async fn run(self, claim: Claim) -> Result<bool, Fault> {
        let stored = match self.entry.len() {
            ..=WHOLE => self.send(Some(claim), None).await,
            _ => Box::pin(self.in_parts(claim)).await,
        };
        match stored {
            Err(fault) if fault.cause == Cause::Migrating => Box::pin(self.in_steps(claim)).await,
            stored => stored,
        }
    }

    /// Checks the lease, writes and releases in separate calls: while a slot migrates, only a call
    /// with one key is sure to find its server. A holder that stalls for a whole lease between the
    /// steps may replace a newer entry, but its own entry is still checked against the log.
    async fn in_steps(&self, claim: Claim) -> Result<bool, Fault> {
        let (store, Claim::Lease(token)) = (self.store, claim) else {
            return self.send(Some(claim), None).await;
        };
        let holder = Call::plain(&["GET", &store.keys.lease(self.key)]);
        let holder: Option<Bytes> = store.send(holder).await?;
        let is_held = holder.is_some_and(|it| it.starts_with(hex(token.0).as_bytes()));
        let stored = is_held && self.send(None, None).await?;
        let () = (store.send(store.release_call(self.key, token, false))).await?;
        Ok(stored)
    }

    async fn in_parts(&self, claim: Claim) -> Result<bool, Fault> {
        let (store, entry) = (self.store, self.store.keys.entry(self.key));
        let draft = format!("{entry}:draft:{}", hex(fastrand::u64(..)));
        let stored = async {
            // The first part makes the draft, and the others may land in any order.
            self.send_part(&draft, 0).await?;
            stream::iter((PART..self.entry.len()).step_by(PART))
                .map(|offset| self.send_part(&draft, offset))
                .buffer_unordered(PARTS_AT_ONCE)
                .try_collect::<()>()
                .await?;
            self.send(Some(claim), Some(&draft)).await
        };
        stored.await.inspect_err(|fault| {
            // Both would expire anyway, but the draft is large and others wait for the lease.
            store.send_blind(Call::plain(&["UNLINK", &draft]));
            if let (Claim::Lease(token), false) = (claim, fault.cause == Cause::Migrating) {
                store.send_blind(store.release_call(self.key, token, false));
            }
        })
    }

    async fn send_part(&self, draft: &str, offset: usize) -> Result<(), Fault> {
        let len = self.entry.len();
        let part = &self.entry[offset..len.min(offset + PART)];
        let call = script::WRITE_PART.call(&[draft]).arg((len, offset, part));
        let is_there: bool = self.store.send(call.on(Lane::Uploads)).await?;
        let evicted = || Fault::new(Cause::Full, "it evicted a value during its upload");
        is_there.then_some(()).ok_or_else(evicted)
    }

    /// Runs `write.lua`. Without a claim, it replaces whatever is stored.
    async fn send(&self, claim: Option<Claim>, draft: Option<&str>) -> Result<bool, Fault> {
        let keys = &self.store.keys;
        let (entry, lease) = (keys.entry(self.key), keys.lease(self.key));
        let (second, token, replaces) = match &claim {
            Some(Claim::Lease(token)) => (&lease, hex(token.0), &b""[..]),
            Some(Claim::Replaces(name)) => (&entry, String::new(), &name.0[..]),
            None => (&entry, String::new(), &b"*"[..]),
        };
        let value = draft.map_or(&self.entry[..], |_| &self.entry[..Name::LEN]);
        let call = script::WRITE
            .call(&Vec::from_iter([&*entry, second].into_iter().chain(draft)))
            .arg((&keys.channel, codec::released(self.key, false)))
            .arg((token, replaces, value, self.life_ms))
            .on(Lane::to_send(value.len()));
        self.store.send(call).await
    }
}
