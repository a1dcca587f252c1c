//! Reads of entries.
//!
//! `read.lua` gives an entry or tries for its lease. Plain commands cannot take a lease, but cost
//! Redis a fraction of that, because Lua copies and hashes every value that it handles. So reads
//! that want no lease, or that [expect](forecast) an entry, try those first.
//!
//! The script gives only the length of a value that would hold up the other replies. That value is
//! then fetched on another connection.

mod forecast;
mod query;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use redis::Value;

pub(super) use self::query::Query;
use self::{
    forecast::Forecast,
    query::{Answer, Step},
};
use super::{
    call::{Call, command},
    client::Client,
    fault::{Cause, Fault},
    net::Lane,
    writes::release_call,
};
use crate::{
    error::StoreError,
    store::{KeyHash, Name, Read},
};

/// A read is repeated if its large value was replaced before the download.
const MAX_ATTEMPTS: usize = 4;

pub(super) struct Reads {
    client: Arc<Client>,
    forecast: Forecast,
}

impl Reads {
    pub fn new(client: Arc<Client>) -> Self {
        let forecast = Forecast::default();
        Self { client, forecast }
    }

    pub async fn read(&self, query: Query) -> Result<Read, Fault> {
        let under_way = self.forecast.begin(1);
        let mut found = None;
        // Only the script can leave out a rejected value.
        if query.rejected.is_none() && self.forecast.expects_values() {
            let key = self.client.keys.value(query.key);
            found = self.plain(&[key]).await?.pop().flatten();
        }
        let read = match found {
            Some(read) if read != Read::Missing || query.lease.is_none() => read,
            _ => self.by_script(query).await?,
        };
        under_way.found(&read);
        Ok(read)
    }

    /// Reads `keys` without leases, by one call to each server.
    pub async fn peek(&self, keys: &[KeyHash]) -> Vec<Result<Read, StoreError>> {
        let under_way = self.forecast.begin(keys.len());
        let mut servers = Vec::<(_, Vec<_>, Vec<_>)>::new();
        for (at, &key) in keys.iter().enumerate() {
            let key = self.client.keys.value(key);
            let node = self.client.topology.locate(key.as_bytes()).await.ok();
            let node = node.map(|node| Arc::as_ptr(&node).addr());
            match servers.iter_mut().find(|(other, ..)| *other == node) {
                Some((_, places, names)) => (places.push(at), names.push(key)).0,
                None => servers.push((node, vec![at], vec![key])),
            }
        }
        let replies = join_all(servers.iter().map(|(_, _, names)| self.plain(names))).await;
        let (mut reads, mut open) = (Vec::new(), Vec::new());
        reads.resize_with(keys.len(), || Ok(Read::Missing));
        for ((_, places, _), mut found) in servers.into_iter().zip(replies) {
            for (nth, at) in places.into_iter().enumerate() {
                match found.as_mut().map(|found| found[nth].take()) {
                    Ok(Some(read)) => reads[at] = Ok(read),
                    Ok(None) => open.push(at),
                    Err(fault) => reads[at] = Err(fault.clone().into()),
                }
            }
        }
        let rest = join_all(open.iter().map(|&at| self.by_script(Query::peek(keys[at])))).await;
        for (at, read) in open.into_iter().zip(rest) {
            reads[at] = read.map_err(StoreError::from);
        }
        reads
            .iter()
            .flatten()
            .for_each(|read| under_way.found(read));
        reads
    }

    /// What one server has under each key. `None` if only the script can tell: the value is too
    /// long or of another type, or its key has moved.
    ///
    /// An entry may be replaced between its two commands. The new entry then gets the old one's
    /// TTL, so it never seems fresher than it is.
    async fn plain(&self, keys: &[String]) -> Result<Vec<Option<Read>>, Fault> {
        // The range has one byte more than the limit, which reveals a longer value.
        let most = self.forecast.room_for_plain();
        let last = most.to_string();
        let ask = |key| {
            [
                command(&["PTTL", key]),
                command(&["GETRANGE", key, "0", &last]),
            ]
        };
        let call = Call::of(keys.iter().map(String::as_str).flat_map(ask).collect());
        let reply: Value = self.client.send(call, Lane::Entries).await?;
        let mut replies = reply.into_sequence().unwrap_or_default().into_iter();
        let read = |_| match (replies.next()?, replies.next()?) {
            (Value::Int(-2), _) => Some(Read::Missing),
            (Value::Int(left), Value::BulkString(value)) if (1..=most).contains(&value.len()) => {
                let (bytes, left) = (value.into(), time_left(left));
                Some(Read::Entry { bytes, left })
            }
            _ => None,
        };
        Ok(keys.iter().map(read).collect())
    }

    /// Runs the script, and downloads the value if it gave only its length.
    async fn by_script(&self, query: Query) -> Result<Read, Fault> {
        let mut downloaded = None::<Bytes>;
        for _ in 0..MAX_ATTEMPTS {
            let answer = match self.ask(query, Step::Whole).await {
                Err(fault) if fault.cause == Cause::Migrating => {
                    Box::pin(self.ask_in_steps(query)).await
                }
                answer => answer,
            };
            let (name, len, left) = match answer? {
                Answer::Read(Read::Held { holder, left }) => {
                    let left = self.client.polling.pause(holder.0, left);
                    return Ok(Read::Held { holder, left });
                }
                Answer::Read(read) => return Ok(read),
                Answer::Large { name, len, left } => (name, len, left),
            };
            // The TTL gives the entry's age, so the download must be the value that had that TTL.
            let is_named = |bytes: &mut Bytes| Name::of(bytes) == name;
            if !downloaded.as_mut().is_some_and(is_named) {
                let get = Call::plain(&["GET", &self.client.keys.value(query.key)]);
                let value: Option<Vec<u8>> = self.client.send(get, Lane::to_fetch(len)).await?;
                downloaded = value.map(Bytes::from);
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
    async fn ask_in_steps(&self, query: Query) -> Result<Answer, Fault> {
        let entry = self.ask(query, Step::EntryOnly).await?;
        let (Some(lease), Answer::Read(Read::Missing)) = (query.lease, &entry) else {
            return Ok(entry);
        };
        let leased = self.ask(query, Step::LeaseOnly).await?;
        if let Answer::Read(Read::Granted) = leased {
            // The lease's previous holder may have stored its entry between the two steps.
            let entry = self.ask(query, Step::EntryOnly).await?;
            if !matches!(entry, Answer::Read(Read::Missing)) {
                let release = release_call(&self.client.keys, query.key, lease.token, false);
                self.client.send::<()>(release, Lane::Entries).await?;
                return Ok(entry);
            }
        }
        Ok(leased)
    }

    async fn ask(&self, query: Query, step: Step) -> Result<Answer, Fault> {
        let keys = &self.client.keys;
        let call = query.call(keys, step, self.forecast.room_for_script());
        let reply = self.client.send(call, Lane::Entries).await;
        // After a timeout Redis may yet run the call, and grant a lease that nobody will use. Its
        // release follows it on the same connection.
        if let (Err(fault), Some(lease)) = (&reply, query.lease)
            && fault.cause == Cause::TimedOut
        {
            let release = release_call(keys, query.key, lease.token, false);
            self.client.send_blind(release);
        }
        Answer::parse(reply?).ok_or_else(|| Cause::Unexpected.into())
    }
}

/// `None` for a key without a TTL.
fn time_left(millis: i64) -> Option<Duration> {
    u64::try_from(millis).ok().map(Duration::from_millis)
}
