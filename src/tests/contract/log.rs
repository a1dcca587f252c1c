//! The log: its order, pages, horizon and epochs.

use tokio::time::sleep;

use super::rig::{Backend, Rig, SHORT, invalidated, stranger, tag, view};
use crate::store::{
    ANNOUNCED, Announcement, PAGE, Page, Record, Ring, Stamp, Token, View,
    bitmap::{Fingerprint, GuardId},
};

on_every_store! {
    records_of_every_kind_come_back_in_order,
    a_record_is_kept_once_at_its_latest_position,
    a_newcomer_skips_to_the_head,
    a_long_log_comes_in_pages,
    trimming_raises_the_horizon_and_makes_a_laggard_skip,
    clearing_raises_the_horizon_and_keeps_the_records,
    asking_gives_each_tags_last_position_or_the_horizon,
    a_log_that_lost_any_part_starts_a_new_epoch,
    a_caller_who_has_seen_more_than_the_log_starts_a_new_epoch,
    an_epoch_that_was_seen_to_end_does_not_come_back,
    no_position_comes_twice_after_a_rollback,
    appending_and_clearing_ring,
    a_short_append_rings_with_what_a_sync_would_give,
    the_midpoint_has_half_the_capacity_after_it,
    additions_take_no_invalidations_place,
    whoever_missed_an_unlisted_addition_is_told_to_reload_its_guard,
    an_addition_that_was_trimmed_leaves_nothing_behind,
}

fn records(page: &Page) -> Vec<Record> {
    let records = page.records.as_ref().expect("the log does not continue");
    records.iter().map(|&(record, _)| record).collect()
}

async fn records_of_every_kind_come_back_in_order(backend: Backend) {
    let store = backend.open().await;
    let guard = GuardId([0xff; 8]);
    let written = [
        Record::Invalidated(tag(usize::MAX)),
        Record::RebuildBegan(guard),
        Record::Added(guard, Fingerprint([0; 10])),
        Record::Rebuilt(guard),
    ];
    let head = store.record(&written).await;

    let page = store.follow(1, store.start).await;
    assert_eq!(records(&page), written);
    assert_eq!((page.head, page.horizon, page.more), (head, 0, None));
    let positions = Vec::from_iter(page.records.unwrap().iter().map(|&(_, at)| at));
    assert!(positions.is_sorted_by(|earlier, later| earlier < later));
    assert!(store.start.position < positions[0] && positions[3] == head.position);
    assert_eq!(records(&store.follow(1, head).await), []);
}

async fn a_record_is_kept_once_at_its_latest_position(backend: Backend) {
    let store = backend.open().await;
    let seen = store.record(&invalidated([1, 2])).await;
    store.record(&invalidated([1])).await;
    let from_start = store.follow(1, store.start).await;
    assert_eq!(records(&from_start), invalidated([2, 1]));
    assert_eq!(records(&store.follow(2, seen).await), invalidated([1]));
}

async fn a_newcomer_skips_to_the_head(backend: Backend) {
    let store = backend.open().await;
    let head = store.record(&invalidated([1])).await;
    let process = Token(1);
    for (view, after) in [(stranger(), Some(0)), (view(store.start), None)] {
        let page = store.sync(view, process, after).await.unwrap();
        assert_eq!((page.head, page.records, page.more), (head, None, None));
    }
}

async fn a_long_log_comes_in_pages(backend: Backend) {
    let store = backend.open().await;
    let mut written = Vec::new();
    // Exactly two pages first, and then a part of a third.
    for more in [0..2 * PAGE, 2 * PAGE..2 * PAGE + 7] {
        let more = invalidated(more);
        store.record(&more).await;
        written.extend(more);

        let (mut read, mut after) = (Vec::new(), Some(store.start.position));
        while after.is_some() {
            let process = Token(1);
            let page = store.sync(view(store.start), process, after);
            let page = page.await.unwrap();
            assert!(records(&page).len() <= PAGE);
            read.extend(records(&page));
            after = page.more;
        }
        assert!(read == written);
    }
}

async fn trimming_raises_the_horizon_and_makes_a_laggard_skip(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 3).await;
    let first = store.record(&invalidated([1])).await;
    store.record(&invalidated([2, 3, 3])).await;
    let full = store.follow(1, store.start).await;
    assert_eq!((records(&full), full.horizon), (invalidated(1..=3), 0));

    store.record(&invalidated([4])).await;
    let laggard = store.follow(1, store.start).await;
    assert_eq!((laggard.records, laggard.horizon), (None, first.position));
    assert_eq!(records(&store.follow(2, first).await), invalidated(2..=4));
}

async fn clearing_raises_the_horizon_and_keeps_the_records(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 2).await;
    let before = store.record(&invalidated([1])).await;
    let cleared = store.append(stranger(), &[], true).await.unwrap().head;
    assert!(cleared.position > before.position);
    let page = store.follow(1, store.start).await;
    assert_eq!(page.horizon, cleared.position);
    assert_eq!(records(&page), invalidated([1]));

    // Trimming an older record must not lower it again.
    store.record(&invalidated([2, 3])).await;
    assert_eq!(store.follow(1, cleared).await.horizon, cleared.position);
}

async fn asking_gives_each_tags_last_position_or_the_horizon(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 2).await;
    let ask = async || {
        let tags = [tag(1), tag(2), tag(9)];
        let (epoch, positions) = store.ask(stranger(), &tags).await.unwrap();
        assert_eq!(epoch, store.start.epoch);
        positions
    };
    let one = store.record(&invalidated([1])).await.position;
    let two = store.record(&invalidated([2])).await.position;
    assert_eq!(ask().await, [one, two, 0]);

    store.record(&invalidated([3])).await;
    assert_eq!(ask().await, [one, two, one]);

    let cleared = store.append(stranger(), &[], true).await.unwrap().head;
    assert_eq!(ask().await, [cleared.position; 3]);
}

async fn a_log_that_lost_any_part_starts_a_new_epoch(backend: Backend) {
    let store = backend.open().await;
    for part in 0..4 {
        let seen = store.record(&invalidated([1])).await;
        store.lose_log(part).await;

        let view = view(seen);
        let (epoch, positions) = store.ask(view, &[tag(1)]).await.unwrap();
        assert_eq!((epoch, positions), (view.next, vec![0]));
        let page = store.follow(1, seen).await;
        assert_eq!((page.head.epoch, page.records), (epoch, None));
    }
}

async fn a_caller_who_has_seen_more_than_the_log_starts_a_new_epoch(backend: Backend) {
    let store = backend.open().await;
    let seen = store.roll_back(store.record(&invalidated([1]))).await;
    let unaware = store.follow(1, store.start).await;
    assert_eq!(unaware.head, store.start);

    let page = store.follow(2, seen).await;
    assert_ne!(page.head.epoch, seen.epoch);
    assert_eq!(page.records, None);
}

async fn an_epoch_that_was_seen_to_end_does_not_come_back(backend: Backend) {
    let store = backend.open().await;
    let successor = store.roll_back(async {
        store.lose_log(0).await;
        store.record(&invalidated([1])).await
    });
    let view = View {
        retired: store.start.epoch,
        ..view(successor.await)
    };
    let head = store.append(view, &[], false).await.unwrap().head;
    assert_eq!(head.epoch, view.next);
}

async fn no_position_comes_twice_after_a_rollback(backend: Backend) {
    let store = backend.open().await;
    let lost = store.roll_back(store.record(&invalidated(0..100))).await;
    // Positions follow the clock, and no restart is instant.
    sleep(SHORT).await;
    let next = store.record(&invalidated([100])).await;
    assert_eq!(next.epoch, lost.epoch);
    assert!(next.position > lost.position);
}

async fn appending_and_clearing_ring(backend: Backend) {
    let mut store = backend.open().await;
    store.record(&invalidated(0..=ANNOUNCED)).await;
    store.hears(Ring::Appended(None)).await;
    let records = invalidated([1]);
    store.append(stranger(), &records, true).await.unwrap();
    store.hears(Ring::Appended(None)).await;
}

async fn a_short_append_rings_with_what_a_sync_would_give(backend: Backend) {
    let mut store = backend.open_with(|it| it.log_capacity = 4).await;
    let seen = store.record(&invalidated([1, 2, 3])).await;
    store.record(&invalidated([4, 5, 6])).await;
    let page = store.follow(1, seen).await;
    assert!(0 < page.horizon && page.horizon < page.midpoint);
    let announcement = Announcement {
        after: seen.position,
        head: page.head,
        horizon: page.horizon,
        midpoint: page.midpoint,
        records: page.records.unwrap(),
    };
    store.hears(Ring::Appended(Some(announcement))).await;
}

async fn the_midpoint_has_half_the_capacity_after_it(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 6).await;
    let mut positions = vec![0; 3];
    for number in 0..10 {
        let head = store.record(&invalidated([number])).await;
        positions.push(head.position);
        assert_eq!(store.follow(1, head).await.midpoint, positions[number]);
    }
    // A tag that comes again uses up nothing.
    let head = store.record(&invalidated([9, 8])).await;
    assert_eq!(store.follow(1, head).await.midpoint, positions[9]);
}

const GUARD: GuardId = GuardId([1; 8]);

fn added(guard: GuardId, number: u8) -> Record {
    Record::Added(guard, Fingerprint([number; 10]))
}

impl Rig {
    /// Adds ids one by one, and gives the new head.
    async fn add_each(&self, guard: GuardId, numbers: impl Iterator<Item = u8>) -> Stamp {
        for number in numbers {
            let ids = [Fingerprint([number; 10])];
            self.add_ids(stranger(), guard, &ids).await.unwrap();
        }
        self.append(stranger(), &[], false).await.unwrap().head
    }
}

async fn additions_take_no_invalidations_place(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 8).await;
    store.record(&invalidated(0..6)).await;
    store.add_each(GUARD, 0..100).await;
    store.record(&invalidated([6])).await;

    let page = store.follow(1, store.start).await;
    let rest = [Record::Rebuilt(GUARD), added(GUARD, 98), added(GUARD, 99)];
    let expected = [invalidated(0..6), rest.into(), invalidated([6])].concat();
    assert_eq!((records(&page), page.horizon), (expected, 0));
}

async fn whoever_missed_an_unlisted_addition_is_told_to_reload_its_guard(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 8).await;
    let other = GuardId([2; 8]);
    store.add_each(other, 0..1).await;
    let one_short = store.add_each(GUARD, 0..3).await;
    let just_enough = store.add_each(GUARD, 3..4).await;
    store.add_each(GUARD, 4..6).await;

    let all = [
        Record::Rebuilt(other),
        Record::Rebuilt(GUARD),
        added(GUARD, 4),
        added(GUARD, 5),
    ];
    for (seen, first) in [(store.start, 0), (one_short, 1), (just_enough, 2)] {
        assert_eq!(records(&store.follow(1, seen).await), all[first..]);
    }

    // The record of a real swap must not move back.
    let before_swap = store.add_each(GUARD, 0..0).await;
    store.record(&[Record::Rebuilt(GUARD)]).await;
    store.add_each(GUARD, 6..7).await;
    let page = store.follow(1, before_swap).await;
    assert_eq!(records(&page), [Record::Rebuilt(GUARD), added(GUARD, 6)]);
}

/// A record below those trimmed would, when its own turn came, make the log seem to reach further back.
async fn an_addition_that_was_trimmed_leaves_nothing_behind(backend: Backend) {
    let store = backend.open_with(|it| it.log_capacity = 4).await;
    let laggard = store.add_each(GUARD, 0..1).await;
    store.record(&invalidated(0..6)).await;
    store.add_each(GUARD, 1..2).await;
    store.record(&invalidated([5])).await;
    assert_eq!(store.follow(1, laggard).await.records, None);
}
