//! Guards' bitmaps and their drafts.

use super::rig::{Backend, Rig, invalidated, stranger};
use crate::store::{
    Record, Ring,
    bitmap::{ADDITIONS_KEPT, Fingerprint, GuardId, Header, Shape, Swap},
};

on_every_store! {
    a_draft_is_live_only_once_it_is_swapped_in,
    the_store_sets_the_same_bits_as_a_process,
    an_addition_is_logged_and_makes_no_bitmap,
    a_swap_merges_its_own_guards_additions_after_the_cursor,
    a_draft_with_a_gap_or_without_its_end_is_lost,
    a_swap_merges_additions_that_were_trimmed_from_the_log,
    a_swap_is_refused_once_an_addition_after_the_cursor_is_gone,
    a_swap_is_refused_in_another_epoch,
    the_rebuild_that_began_last_wins,
}

const GUARD: GuardId = GuardId([1; 8]);

fn ids(seed: u64, count: usize) -> Vec<Fingerprint> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut id = || Fingerprint(std::array::from_fn(|_| rng.u8(..)));
    (0..count).map(|_| id()).collect()
}

fn bits_of(shape: Shape, ids: &[Fingerprint]) -> Vec<u8> {
    let mut bits = vec![0; shape.bytes()];
    ids.iter().for_each(|&id| shape.insert(&mut bits, id));
    bits
}

impl Rig {
    async fn begin(&self, bytes: usize, hashes: u8) -> Header {
        Header {
            shape: Shape::new(bytes, hashes).unwrap(),
            began: self.record(&[Record::RebuildBegan(GUARD)]).await,
        }
    }

    async fn draft(&self, header: Header, offset: usize, bits: &[u8]) -> bool {
        let write = self.write_draft(GUARD, header, offset, bits);
        write.await.unwrap()
    }

    async fn swap(&self, header: Header) -> Swap {
        let mut cursor = header.began.position;
        loop {
            let swap = self.swap_draft(stranger(), GUARD, header, cursor);
            match swap.await.unwrap() {
                Swap::More(next) => {
                    assert!(next > cursor);
                    cursor = next;
                }
                end => return end,
            }
        }
    }

    async fn add(&self, guard: GuardId, ids: &[Fingerprint]) {
        self.add_ids(stranger(), guard, ids).await.unwrap();
    }

    async fn live(&self) -> Option<(Header, Vec<u8>)> {
        let live = self.read_bitmap(GUARD, 0, 1 << 20).await.unwrap();
        live.map(|(header, bits)| (header, bits.into()))
    }
}

async fn a_draft_is_live_only_once_it_is_swapped_in(backend: Backend) {
    let store = backend.open().await;
    let header = store.begin(5, 3).await;
    for (offset, part) in [(0, &[1, 2, 3][..]), (3, &[4, 5])] {
        assert!(store.draft(header, offset, part).await);
        assert!(store.draft(header, offset, part).await, "a repeat");
    }
    assert_eq!(store.live().await, None);

    for _ in 0..2 {
        assert_eq!(store.swap(header).await, Swap::Done);
        assert_eq!(store.live().await, Some((header, vec![1, 2, 3, 4, 5])));
    }
    for (offset, len, part) in [(1, 2, &[2, 3][..]), (4, 9, &[5]), (5, 1, &[])] {
        let read = store.read_bitmap(GUARD, offset, len).await.unwrap();
        assert_eq!(read, Some((header, part.into())));
    }
    let page = store.follow(1, header.began).await;
    let swapped = (Record::Rebuilt(GUARD), page.head.position);
    assert_eq!(page.records.unwrap(), [swapped]);
}

async fn the_store_sets_the_same_bits_as_a_process(backend: Backend) {
    let store = backend.open().await;
    // The largest fingerprint with the most hashes comes nearest to what Lua can count exactly.
    let extremes = [Fingerprint([0; 10]), Fingerprint([0xff; 10])];
    for (bytes, hashes) in [(129, 1), (1199, 7), (100_003, Shape::MAX_HASHES)] {
        let header = store.begin(bytes, hashes).await;
        assert!(store.draft(header, 0, &vec![0; bytes]).await);
        assert_eq!(store.swap(header).await, Swap::Done);

        let ids = [&ids(bytes as u64, 100)[..], &extremes].concat();
        store.add(GUARD, &ids).await;
        let expected = Some((header, bits_of(header.shape, &ids)));
        assert!(store.live().await == expected, "{header:?}");
    }
}

async fn an_addition_is_logged_and_makes_no_bitmap(backend: Backend) {
    let mut store = backend.open().await;
    let ids = ids(1, 1);
    store.add(GUARD, &ids).await;
    store.hears(Ring::Appended(None)).await;
    let page = store.follow(1, store.start).await;
    let added = (Record::Added(GUARD, ids[0]), page.head.position);
    assert_eq!(page.records.unwrap(), [added]);
    assert_eq!(store.live().await, None);
}

async fn a_swap_merges_its_own_guards_additions_after_the_cursor(backend: Backend) {
    let store = backend.open().await;
    store.add(GUARD, &ids(1, 10)).await;
    let header = store.begin(4001, 5).await;
    // More than one call merges.
    let (scanned, added) = (ids(2, 10), ids(3, 600));
    for part in added.chunks(200) {
        store.add(GUARD, part).await;
        store.add(GuardId([2; 8]), &ids(4, 10)).await;
    }
    let bits = bits_of(header.shape, &scanned);
    assert!(store.draft(header, 0, &bits).await);
    assert_eq!(store.swap(header).await, Swap::Done);

    let expected = bits_of(header.shape, &[scanned, added].concat());
    assert!(store.live().await == Some((header, expected)));
}

async fn a_draft_with_a_gap_or_without_its_end_is_lost(backend: Backend) {
    let store = backend.open().await;
    let header = store.begin(4, 1).await;
    assert!(!store.draft(header, 2, &[3, 4]).await);
    assert_eq!(store.swap(header).await, Swap::Lost);

    assert!(store.draft(header, 0, &[1, 2]).await);
    assert!(!store.draft(header, 3, &[4]).await);
    assert_eq!(store.swap(header).await, Swap::Lost);
    assert_eq!(store.live().await, None);
}

async fn a_swap_merges_additions_that_were_trimmed_from_the_log(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 2).await;
    let (header, added) = (store.begin(129, 3).await, ids(1, 5));
    assert!(store.draft(header, 0, &[0; 129]).await);
    store.add(GUARD, &added).await;
    store.record(&invalidated(1..=3)).await;
    assert_eq!(store.swap(header).await, Swap::Done);
    let expected = (header, bits_of(header.shape, &added));
    assert_eq!(store.live().await, Some(expected));
}

async fn a_swap_is_refused_once_an_addition_after_the_cursor_is_gone(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 2).await;
    let header = store.begin(1, 1).await;
    for numbers in Vec::from_iter(0..=ADDITIONS_KEPT as u128).chunks(1000) {
        let id = |number: &u128| Fingerprint(*number.to_be_bytes().last_chunk().unwrap());
        store
            .add(GUARD, &Vec::from_iter(numbers.iter().map(id)))
            .await;
    }
    assert!(store.draft(header, 0, &[0]).await);
    assert_eq!(store.swap(header).await, Swap::Lost);
    assert_eq!(store.live().await, None);
}

async fn a_swap_is_refused_in_another_epoch(backend: Backend) {
    let store = backend.open().await;
    let header = store.begin(1, 1).await;
    assert!(store.draft(header, 0, &[0]).await);
    store.lose_log(1).await;
    assert_eq!(store.swap(header).await, Swap::Lost);
    assert_eq!(store.live().await, None);
}

async fn the_rebuild_that_began_last_wins(backend: Backend) {
    let store = backend.open().await;
    let mut headers = Vec::new();
    for bits in 0..3 {
        let header = store.begin(1, 1).await;
        assert!(store.draft(header, 0, &[bits]).await);
        headers.push(header);
    }
    for (swapped, winner) in [(1, 1), (0, 1), (2, 2)] {
        assert_eq!(store.swap(headers[swapped]).await, Swap::Done);
        let expected = (headers[winner], vec![winner as u8]);
        assert_eq!(store.live().await, Some(expected));
    }
}
