//! Entries, leases and their rings.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::rig::{Backend, LONG, Rig, SHORT, eventually};
use crate::store::{Claim, KeyHash, Lease, Name, Patch, Read, Ring, Token};

on_every_store! {
    a_read_without_a_lease_takes_none,
    one_of_many_readers_gets_the_lease,
    a_write_stores_any_bytes_for_their_life_and_ends_the_lease,
    an_entry_runs_out,
    a_rejected_entry_gives_way_to_the_lease_only_while_it_is_there,
    a_value_shorter_than_a_name_can_be_rejected,
    another_token_can_neither_write_renew_nor_release,
    a_lease_that_ran_out_passes_on_and_its_holder_is_refused,
    a_renewal_sets_the_time_left,
    each_step_can_be_repeated_after_a_lost_reply,
    a_late_repeat_does_not_overwrite_a_newer_entry,
    a_marker_is_replaced_only_while_it_or_nothing_is_stored,
    those_who_wait_hear_how_a_lease_ended,
    a_patch_changes_the_ends_of_the_expected_value_alone,
}

const KEY: KeyHash = KeyHash([1; 24]);
const OLD: Bytes = Bytes::from_static(b"the old entry, with its id");
const NEW: Bytes = Bytes::from_static(b"the new entry, with its id");

fn lease(token: u64, ttl: Duration) -> Lease {
    let token = Token(token);
    Lease { token, ttl }
}

impl Rig {
    async fn ask_for(&self, token: u64, rejected: Option<&[u8]>) -> Read {
        let read = self.read(KEY, rejected.map(Name::of), Some(lease(token, LONG)));
        read.await.unwrap()
    }

    async fn write_as(&self, token: u64, entry: Bytes) -> bool {
        let write = self.write(KEY, Claim::Lease(Token(token)), entry, LONG);
        write.await.unwrap()
    }

    async fn fill(&self, entry: Bytes) {
        let stored = self.stored().await;
        assert_eq!(self.ask_for(99, stored.as_deref()).await, Read::Granted);
        assert!(self.write_as(99, entry).await);
    }

    async fn stored(&self) -> Option<Bytes> {
        match self.read(KEY, None, None).await.unwrap() {
            Read::Entry { bytes, .. } => Some(bytes),
            Read::Missing => None,
            other => panic!("{other:?} without asking for a lease"),
        }
    }

    async fn holder(&self) -> (u64, Duration) {
        match self.ask_for(98, None).await {
            Read::Held { holder, left } => (holder.0, left),
            other => panic!("the lease is not held: {other:?}"),
        }
    }
}

async fn a_read_without_a_lease_takes_none(backend: Backend) {
    let store = backend.open().await;
    assert_eq!(store.stored().await, None);
    assert_eq!(store.ask_for(1, None).await, Read::Granted);
    assert_eq!(store.stored().await, None);
}

async fn one_of_many_readers_gets_the_lease(backend: Backend) {
    let store = backend.open().await;
    let reads = join_all((0..50).map(|token| store.ask_for(token, None))).await;
    let winner = reads.iter().position(|read| *read == Read::Granted);
    let winner = Token(winner.unwrap() as u64);
    let told = |read: &&Read| matches!(read, Read::Held { holder, .. } if *holder == winner);
    assert_eq!(reads.iter().filter(told).count(), 49);

    let other_key = store.read(KeyHash([2; 24]), None, Some(lease(50, LONG)));
    assert_eq!(other_key.await.unwrap(), Read::Granted);
}

async fn a_write_stores_any_bytes_for_their_life_and_ends_the_lease(backend: Backend) {
    let store = backend.open().await;
    let entry: Bytes = (0..=255).cycle().take(100_000).collect();
    store.fill(entry.clone()).await;

    let Read::Entry { bytes, left } = store.ask_for(2, None).await else {
        panic!("no entry");
    };
    assert!(bytes == entry);
    assert!((LONG / 2..=LONG).contains(&left.unwrap()));
    assert_eq!(store.ask_for(3, Some(&entry)).await, Read::Granted);
}

async fn an_entry_runs_out(backend: Backend) {
    let store = backend.open().await;
    store.ask_for(1, None).await;
    let write = store.write(KEY, Claim::Lease(Token(1)), OLD, SHORT);
    assert!(write.await.unwrap());
    eventually(async || store.stored().await.is_none().then_some(())).await;
    assert_eq!(store.ask_for(2, None).await, Read::Granted);
}

async fn a_rejected_entry_gives_way_to_the_lease_only_while_it_is_there(backend: Backend) {
    let store = backend.open().await;
    store.fill(OLD).await;
    let peek = store.read(KEY, Some(Name::of(&OLD)), None);
    assert_eq!(peek.await.unwrap(), Read::Missing);
    assert_eq!(store.ask_for(1, Some(&OLD)).await, Read::Granted);
    let second = store.ask_for(2, Some(&OLD)).await;
    assert!(matches!(second, Read::Held { .. }));
    // Others go on reading it during the refresh.
    assert_eq!(store.stored().await, Some(OLD));

    assert!(store.write_as(1, NEW).await);
    let second = store.ask_for(2, Some(&OLD)).await;
    assert!(matches!(second, Read::Entry { bytes, .. } if bytes == NEW));
}

async fn a_value_shorter_than_a_name_can_be_rejected(backend: Backend) {
    let store = backend.open().await;
    for garbage in ["x", "", "\0"] {
        store.fill(garbage.into()).await;
    }
    store.fill(NEW).await;
    assert_eq!(store.stored().await, Some(NEW));
}

async fn another_token_can_neither_write_renew_nor_release(backend: Backend) {
    let store = backend.open().await;
    assert!(!store.write_as(1, OLD).await);
    assert!(!store.renew(KEY, lease(1, LONG)).await.unwrap());
    assert_eq!(store.ask_for(1, None).await, Read::Granted);

    assert!(!store.write_as(2, OLD).await);
    assert!(!store.renew(KEY, lease(2, LONG)).await.unwrap());
    store.release(KEY, Token(2), false).await.unwrap();
    assert_eq!(store.holder().await.0, 1);

    store.release(KEY, Token(1), false).await.unwrap();
    assert!(!store.write_as(1, OLD).await);
    assert_eq!(store.ask_for(2, None).await, Read::Granted);
}

async fn a_lease_that_ran_out_passes_on_and_its_holder_is_refused(backend: Backend) {
    let store = backend.open().await;
    let first = store.read(KEY, None, Some(lease(1, SHORT)));
    assert_eq!(first.await.unwrap(), Read::Granted);
    eventually(async || (store.ask_for(2, None).await == Read::Granted).then_some(())).await;

    assert!(!store.renew(KEY, lease(1, LONG)).await.unwrap());
    assert!(!store.write_as(1, OLD).await);
    assert!(store.write_as(2, NEW).await);
    assert_eq!(store.stored().await, Some(NEW));
}

async fn a_renewal_sets_the_time_left(backend: Backend) {
    let store = backend.open().await;
    store.ask_for(1, None).await;
    assert!(store.holder().await.1 < 2 * LONG);
    assert!(store.renew(KEY, lease(1, 3 * LONG)).await.unwrap());
    let (holder, left) = store.holder().await;
    assert_eq!(holder, 1);
    assert!((2 * LONG..3 * LONG + SHORT).contains(&left));
}

async fn each_step_can_be_repeated_after_a_lost_reply(backend: Backend) {
    let store = backend.open().await;
    for _ in 0..2 {
        assert_eq!(store.ask_for(1, None).await, Read::Granted);
        assert_eq!(store.holder().await.0, 1);
    }
    for _ in 0..2 {
        assert!(store.write_as(1, OLD).await);
    }
    assert_eq!(store.ask_for(2, Some(&OLD)).await, Read::Granted);
    for _ in 0..2 {
        store.release(KEY, Token(2), true).await.unwrap();
        assert_eq!(store.ask_for(3, Some(&OLD)).await, Read::Granted);
    }
}

async fn a_late_repeat_does_not_overwrite_a_newer_entry(backend: Backend) {
    let store = backend.open().await;
    store.ask_for(1, None).await;
    assert!(store.write_as(1, OLD).await);
    store.fill(NEW).await;
    assert!(!store.write_as(1, OLD).await);
    assert_eq!(store.stored().await, Some(NEW));
}

async fn a_marker_is_replaced_only_while_it_or_nothing_is_stored(backend: Backend) {
    let store = backend.open().await;
    let marker = Bytes::from_static(b"a pass marker, with its id");
    let claim = Claim::Replaces(Name::of(&marker));
    let replace = async |entry| store.write(KEY, claim, entry, LONG).await.unwrap();
    assert!(replace(OLD).await);

    store.fill(marker).await;
    assert!(replace(NEW).await);
    assert!(replace(NEW).await, "a repeat");
    assert!(!replace(OLD).await);
    assert_eq!(store.stored().await, Some(NEW));
}

async fn those_who_wait_hear_how_a_lease_ended(backend: Backend) {
    let mut store = backend.open().await;
    for failed in [false, true] {
        store.ask_for(1, None).await;
        store.holder().await;
        store.release(KEY, Token(1), failed).await.unwrap();
        store.hears(Ring::Released { key: KEY, failed }).await;
    }
    store.ask_for(2, None).await;
    store.holder().await;
    // A renewal must not forget that somebody waits.
    assert!(store.renew(KEY, lease(2, LONG)).await.unwrap());
    assert!(store.write_as(2, NEW).await);
    let failed = false;
    store.hears(Ring::Released { key: KEY, failed }).await;
}

async fn a_patch_changes_the_ends_of_the_expected_value_alone(backend: Backend) {
    let store = backend.open().await;
    let patch = Patch {
        expected: "the old".into(),
        start: "one odd".into(),
        end: "no".into(),
    };
    let patched = async || store.patch(KEY, patch.clone()).await.unwrap();
    assert!(!patched().await);
    assert_eq!(store.stored().await, None);
    store.fill(NEW).await;
    assert!(!patched().await);
    assert_eq!(store.stored().await, Some(NEW));

    store.fill(OLD).await;
    assert!(patched().await);
    assert!(!patched().await, "a repeat");
    let Read::Entry { bytes, left } = store.ask_for(1, None).await else {
        panic!("no entry");
    };
    assert_eq!(bytes, "one odd entry, with its no");
    assert!((LONG / 2..=LONG).contains(&left.unwrap()));
}
