//! Entries and their leases.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryFutureExt, future::BoxFuture};

use super::{
    RedisStore,
    call::Call,
    codec::{self, hex, millis},
    script,
    write::Write,
};
use crate::store::{Claim, EntryStore, KeyHash, Lease, Name, Patch, Read, Reply, Token};

impl EntryStore for RedisStore {
    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read> {
        Box::pin(self.read_one(key, rejected, lease).err_into())
    }

    fn peek<'a>(&'a self, keys: &'a [KeyHash]) -> BoxFuture<'a, Vec<Read>> {
        Box::pin(self.read_many(keys))
    }

    fn seize(&self, key: KeyHash, lease: Lease) -> Reply<'_, ()> {
        let call = script::HOLD.call(&[self.keys.lease(key)]);
        self.reply(call.arg((codec::lease(lease), true)))
    }

    fn renew(&self, key: KeyHash, lease: Lease) -> Reply<'_, bool> {
        let call = script::HOLD.call(&[self.keys.lease(key)]);
        self.reply(call.arg((codec::lease(lease), false)))
    }

    fn write(&self, key: KeyHash, claim: Claim, entry: Bytes, life: Duration) -> Reply<'_, bool> {
        let write = Write {
            store: self,
            key,
            entry,
            life_ms: millis(life),
        };
        Box::pin(write.run(claim).err_into())
    }

    fn patch(&self, key: KeyHash, patch: Patch) -> Reply<'_, bool> {
        let call = script::PATCH.call(&[self.keys.entry(key)]);
        self.reply(call.args([&patch.expected[..], &patch.start, &patch.end]))
    }

    fn release(&self, key: KeyHash, token: Token, failed: bool) -> Reply<'_, ()> {
        self.reply(self.release_call(key, token, failed))
    }
}

impl RedisStore {
    pub(super) fn release_call(&self, key: KeyHash, token: Token, failed: bool) -> Call {
        let (call, keys) = (script::RELEASE.call(&[self.keys.lease(key)]), &self.keys);
        call.arg((&keys.channel, codec::released(key, failed), hex(token.0)))
    }
}
