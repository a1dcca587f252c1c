//! Reads of entries.
//!
//! `read.lua` gives an entry or tries for its lease. Plain commands cannot take a lease, but cost
//! Redis a fraction of that, because Lua copies and hashes every value that it handles. So a batch,
//! and a read that [expects](super::forecast) an entry, try those first.
//!
//! The script gives only the length of a value that would hold up the other replies. That value is
//! then fetched on another connection.

use std::{mem, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use redis::Value::{self, BulkString, Int};

use super::{
    RedisStore,
    call::{Call, Verb},
    codec::{self, from_hex},
    fault::{Cause, Fault},
    net::Lane,
    script,
};
use crate::store::{KeyHash, Lease, Name, Read, Token};

/// A read is repeated if its large value was replaced before the download.
const MAX_ATTEMPTS: usize = 4;

/// In place of a name: `read.lua` rejects any value, and so needs only the lease's key.
const ANY: &[u8] = b"*";

/// A value of which the script gave only the name, the length and the TTL.
struct Large(Name, usize, Option<Duration>);
type Answer = Result<Read, Large>;

impl RedisStore {
    pub(super) async fn read_one(
        &self,
        key: KeyHash,
        rejected: Option<Name>,
        lease: Option<Lease>,
    ) -> Result<Read, Fault> {
        let learn = self.forecast.begin(1);
        // Only the script can leave out a rejected value.
        let read = if rejected.is_none()
            && self.forecast.expects_values()
            && let Some(Some(read)) = self.plain(&[key]).await?.pop()
            && (read != Read::Missing || lease.is_none())
        {
            read
        } else {
            let rejected = rejected.as_ref().map_or(&[][..], |name| &name.0);
            self.by_script(key, rejected, lease).await?
        };
        learn(&read);
        Ok(read)
    }

    pub(super) async fn read_many(&self, keys: &[KeyHash]) -> Vec<Read> {
        let _under_way = self.forecast.begin(keys.len());
        // A call has one server. In a cluster each key has its own call, and those are batched.
        let together = self.topology.is_cluster().then_some(1);
        let calls = keys
            .chunks(together.unwrap_or(usize::MAX))
            .map(async |keys| {
                let failed = |_| keys.iter().map(|_| Some(Read::Missing)).collect();
                let mut reads = self.plain(keys).await.unwrap_or_else(failed);
                let open = reads.iter_mut().zip(keys).filter(|it| it.0.is_none());
                let ask = async |(read, &key): (&mut Option<Read>, _)| {
                    let _under_way = self.forecast.begin(1);
                    *read = self.by_script(key, b"", None).await.ok();
                };
                join_all(Vec::from_iter(open.map(ask))).await;
                reads
            });
        let reads = join_all(Vec::from_iter(calls)).await.into_iter().flatten();
        reads.map(|it| it.unwrap_or(Read::Missing)).collect()
    }

    /// What one server has under each key. `None` if only the script can tell: the value is too
    /// long or of another type, or its key has moved.
    ///
    /// An entry may be replaced between its two commands. The new entry then gets the old one's
    /// TTL, so it never seems fresher than it is.
    async fn plain(&self, keys: &[KeyHash]) -> Result<Vec<Option<Read>>, Fault> {
        // The range has one byte more than the limit, which reveals a longer value.
        let most = self.forecast.room(keys.len());
        let names = keys.iter().map(|&key| self.keys.entry(key));
        let reply: Value = (self.send(Call::new(Verb::Fetch).arg(most).args(names))).await?;
        let mut replies = reply.into_sequence().unwrap_or_default().into_iter();
        let read = |_| match (replies.next()?, replies.next()?) {
            (Int(-2), _) => Some(Read::Missing),
            (Int(left), BulkString(value)) if (1..=most).contains(&value.len()) => {
                Some(entry(value, left))
            }
            _ => None,
        };
        Ok(keys.iter().map(read).collect())
    }

    /// Runs the script, and downloads the value if it gave only its length.
    async fn by_script(
        &self,
        key: KeyHash,
        rejected: &[u8],
        lease: Option<Lease>,
    ) -> Result<Read, Fault> {
        let mut downloaded = None::<Bytes>;
        for _ in 0..MAX_ATTEMPTS {
            let answer = match (self.ask(key, rejected, lease).await, lease) {
                (Err(fault), Some(lease)) if fault.cause == Cause::Migrating => {
                    Box::pin(self.ask_in_steps(key, rejected, lease)).await?
                }
                (answer, _) => answer?,
            };
            let Large(name, len, left) = match answer {
                Ok(read) => return Ok(read),
                Err(large) => large,
            };
            // The TTL gives the entry's age, so the download must be the value that had that TTL.
            let is_named = |bytes: &mut Bytes| Name::of(bytes) == name;
            if !downloaded.as_mut().is_some_and(is_named) {
                let get = Call::plain(&["GET", &self.keys.entry(key)]);
                downloaded = self.send(get.on(Lane::to_fetch(len))).await?;
            }
            if let Some(bytes) = downloaded.take_if(is_named) {
                return Ok(Read::Entry { bytes, left });
            }
        }
        let detail = "a large value was replaced each time that it was fetched";
        Err(Fault::new(Cause::Unexpected, detail))
    }

    /// While a slot migrates, Redis refuses a call with two keys unless one server has both, and a
    /// lease is usually missing. A call with one key always finds its server.
    async fn ask_in_steps(
        &self,
        key: KeyHash,
        rejected: &[u8],
        lease: Lease,
    ) -> Result<Answer, Fault> {
        let leased = self.ask(key, ANY, Some(lease)).await;
        // Second, because the lease's last holder may store its entry until then.
        let entry = self.ask(key, rejected, None).await;
        if let Ok(Ok(Read::Missing)) = entry {
            return leased;
        }
        if let Ok(Ok(Read::Granted)) = leased {
            let () = (self.send(self.release_call(key, lease.token, false))).await?;
        }
        entry
    }

    async fn ask(
        &self,
        key: KeyHash,
        rejected: &[u8],
        lease: Option<Lease>,
    ) -> Result<Answer, Fault> {
        let keys = match (rejected, lease) {
            (ANY, _) => [self.keys.lease(key), self.keys.lease(key)],
            (_, None) => [self.keys.entry(key), self.keys.entry(key)],
            _ => [self.keys.entry(key), self.keys.lease(key)],
        };
        let terms = lease.map(codec::lease).unwrap_or_default();
        let args = (rejected, terms, self.forecast.room(1));
        let reply = self.send(script::READ.call(&keys).arg(args)).await;
        // After a timeout Redis may yet run the call, and grant a lease that nobody will use. Its
        // release follows it on the same connection.
        if let (Err(fault), Some(lease)) = (&reply, lease)
            && fault.cause == Cause::TimedOut
        {
            self.send_blind(self.release_call(key, lease.token, false));
        }
        answer(reply?).ok_or_else(|| Cause::Unexpected.into())
    }
}

fn answer(reply: Value) -> Option<Answer> {
    let mut items = match reply {
        Int(0) => return Some(Ok(Read::Missing)),
        Int(1) => return Some(Ok(Read::Granted)),
        reply => reply.into_sequence().ok()?,
    };
    Some(match &mut items[..] {
        [BulkString(value), Int(left)] => Ok(entry(mem::take(value), *left)),
        [BulkString(name), Int(left), Int(len)] => {
            Err(Large(Name::of(name), *len as usize, time_left(*left)))
        }
        [Int(left), BulkString(holder)] => Ok(Read::Held {
            holder: Token(from_hex(holder).unwrap_or(0)),
            // Redis rounds down, and a waiter that comes back early would have to ask again.
            left: time_left(*left)? + Duration::from_millis(1),
        }),
        _ => return None,
    })
}

fn entry(value: Vec<u8>, left: i64) -> Read {
    let (bytes, left) = (value.into(), time_left(left));
    Read::Entry { bytes, left }
}

/// `None` for a key without a TTL.
fn time_left(millis: i64) -> Option<Duration> {
    u64::try_from(millis).ok().map(Duration::from_millis)
}
