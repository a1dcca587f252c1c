//! Writes of entries, and the renewal and release of their leases.
//!
//! Redis says nothing while a command arrives, so a large value on a slow link would look like a
//! frozen server. It is therefore sent in parts, each of which is answered, to a draft that the
//! write renames.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::{
    call::Call,
    client::Client,
    codec::{self, Keys, hex, millis},
    fault::{Cause, Fault},
    net::Lane,
    script,
};
use crate::store::{Claim, KeyHash, Lease, Name, Token};

const PART: usize = 32 << 10;
/// Up to this length, a value is not worth the two more round trips that parts take.
const WHOLE: usize = 2 * PART;
/// The parts of one value that are unanswered at once. More would only queue on a slow link.
const PARTS_AT_ONCE: usize = 8;

pub(super) fn release_call(keys: &Keys, key: KeyHash, token: Token, failed: bool) -> Call {
    let [_, lease] = keys.entry(key);
    script::RELEASE
        .call(&[lease])
        .arg(&keys.channel)
        .arg(codec::released(key, failed))
        .arg(hex(token.0))
}

pub(super) fn renew_call(keys: &Keys, key: KeyHash, lease: Lease) -> Call {
    let [_, key] = keys.entry(key);
    script::RENEW
        .call(&[key])
        .arg(hex(lease.token.0))
        .arg(millis(lease.ttl))
}

pub(super) struct Write<'a> {
    pub client: &'a Arc<Client>,
    pub key: KeyHash,
    pub claim: Claim,
    pub entry: &'a [u8],
    pub life: Duration,
    pub lease_ttl: Duration,
}

impl Write<'_> {
    /// Says whether the entry is stored.
    pub async fn run(&self) -> Result<bool, Fault> {
        match self.claim {
            Claim::Lease(token) if self.entry.len() > Lane::SMALL => tokio::select! {
                stored = self.store() => stored,
                never = self.keep(token) => match never {},
            },
            _ => self.store().await,
        }
    }

    /// Renews the lease during an upload, which may outlast it.
    async fn keep(&self, token: Token) -> Infallible {
        loop {
            sleep(self.lease_ttl / 3).await;
            let _ = self.renew(token).await;
        }
    }

    async fn renew(&self, token: Token) -> Result<bool, Fault> {
        let ttl = self.lease_ttl;
        let call = renew_call(&self.client.keys, self.key, Lease { token, ttl });
        self.client.send(call, Lane::Entries).await
    }

    async fn store(&self) -> Result<bool, Fault> {
        let stored = if self.entry.len() <= WHOLE {
            self.send_whole(Some(self.claim)).await
        } else {
            Box::pin(self.send_in_parts()).await
        };
        match stored {
            Err(fault) if fault.cause == Cause::Migrating => Box::pin(self.store_in_steps()).await,
            stored => stored,
        }
    }

    /// Checks the lease, writes and releases in separate calls: while a slot migrates, only a call
    /// with one key is sure to find its server. A holder that stalls for a whole lease between the
    /// steps may replace a newer entry, but its own entry is still checked against the log.
    async fn store_in_steps(&self) -> Result<bool, Fault> {
        let Claim::Lease(token) = self.claim else {
            return self.send_whole(Some(self.claim)).await;
        };
        let stored = self.renew(token).await? && self.send_whole(None).await?;
        let release = release_call(&self.client.keys, self.key, token, false);
        self.client.send::<()>(release, Lane::Entries).await?;
        Ok(stored)
    }

    async fn send_whole(&self, claim: Option<Claim>) -> Result<bool, Fault> {
        let call = self.call(claim, None, self.entry);
        let lane = Lane::to_send(self.entry.len());
        self.client.send(call, lane).await
    }

    async fn send_in_parts(&self) -> Result<bool, Fault> {
        let draft = self.client.keys.entry_draft(self.key, fastrand::u64(..));
        let stored = async {
            // The first part makes the draft, and the others may land in any order.
            self.send_part(&draft, 0).await?;
            stream::iter((PART..self.entry.len()).step_by(PART))
                .map(|offset| self.send_part(&draft, offset))
                .buffer_unordered(PARTS_AT_ONCE)
                .try_collect::<()>()
                .await?;
            let name = Name::of(self.entry);
            let call = self.call(Some(self.claim), Some(&draft), name.as_bytes());
            self.client.send(call, Lane::Entries).await
        };
        let stored = stored.await;
        if let Err(fault) = &stored {
            // Draft and lease would expire anyway, but the draft is large and others wait for the
            // lease.
            self.client.send_blind(Call::plain(&["UNLINK", &draft]));
            if let (Claim::Lease(token), false) = (self.claim, fault.cause == Cause::Migrating) {
                let release = release_call(&self.client.keys, self.key, token, false);
                self.client.send_blind(release);
            }
        }
        stored
    }

    async fn send_part(&self, draft: &str, offset: usize) -> Result<(), Fault> {
        let len = self.entry.len();
        let call = script::WRITE_PART.call(&[draft]).args([len, offset]);
        let call = call.arg(&self.entry[offset..len.min(offset + PART)]);
        match self.client.send(call, Lane::Uploads).await? {
            true => Ok(()),
            false => Err(Fault::new(
                Cause::Full,
                "it evicted a value during its upload",
            )),
        }
    }

    /// Without a claim, the write replaces whatever is stored.
    fn call(&self, claim: Option<Claim>, draft: Option<&str>, value: &[u8]) -> Call {
        let [entry, lease] = self.client.keys.entry(self.key);
        let (second, token, replaces) = match &claim {
            Some(Claim::Lease(token)) => (&lease, hex(token.0), &b""[..]),
            Some(Claim::Replaces(name)) => (&entry, String::new(), name.as_bytes()),
            None => (&entry, String::new(), &b"*"[..]),
        };
        let keys: Vec<_> = [entry.as_str(), second].into_iter().chain(draft).collect();
        script::WRITE
            .call(&keys)
            .divisible()
            .arg(&self.client.keys.channel)
            .arg(codec::released(self.key, false))
            .args([token.as_bytes(), replaces, value])
            .arg(millis(self.life))
    }
}
