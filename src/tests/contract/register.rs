//! The register: how far the fleet has got, and when a silent process stops counting.

use tokio::time::Instant;

use super::rig::{Backend, LONG, Rig, SHORT, eventually, invalidated, stranger, view};
use crate::store::{Appended, Ring, Stamp, Token};

on_every_store! {
    with_nobody_registered_an_append_is_final_at_once,
    the_fleet_is_where_its_slowest_process_has_applied,
    the_last_acknowledgement_rings_with_the_position_in_any_order,
    an_acknowledgement_registers_nobody_and_moves_nobody_back,
    an_acknowledgement_from_a_lost_log_counts_for_nothing,
    in_a_new_epochs_first_window_a_ring_gives_no_position,
    a_newcomer_holds_up_only_what_comes_after_it,
    a_first_sync_that_arrives_late_moves_nobody_forward,
    a_process_that_leaves_holds_up_nothing,
    a_silent_process_counts_for_one_window,
    a_new_epoch_waits_out_its_first_window,
}

impl Rig {
    async fn progress(&self) -> Appended {
        self.append(stranger(), &[], false).await.unwrap()
    }
}

async fn with_nobody_registered_an_append_is_final_at_once(backend: Backend) {
    let store = backend.open().await;
    let head = store.record(&invalidated([1])).await;
    let progress = store.progress().await;
    assert_eq!(progress.head, head, "asking adds nothing");
    assert_eq!(progress.reached, Some(head.position));
    assert!(progress.final_in.is_zero());
}

async fn the_fleet_is_where_its_slowest_process_has_applied(backend: Backend) {
    let mut store = backend.open().await;
    let start = store.start;
    let head = store.record(&invalidated([1])).await;
    // Being sent the record is not having applied it.
    store.follow(1, start).await;
    store.follow(2, start).await;
    store.follow(1, head).await;
    let progress = store.progress().await;
    assert_eq!(progress.reached, Some(start.position));
    for span in [progress.moves_in, progress.final_in] {
        assert!((LONG / 2..LONG + SHORT).contains(&span), "{span:?}");
    }

    store.follow(2, head).await;
    store.hears(Ring::Reached(Some(head))).await;
    assert_eq!(store.progress().await.reached, Some(head.position));
}

async fn the_last_acknowledgement_rings_with_the_position_in_any_order(backend: Backend) {
    let mut store = backend.open().await;
    let mut before = store.start;
    for process in 1..=3 {
        store.follow(process, before).await;
    }
    for order in [[1, 2, 3], [3, 2, 1], [2, 3, 1]] {
        let head = store.record(&invalidated([1])).await;
        for process in order {
            assert_eq!(store.progress().await.reached, Some(before.position));
            store.acknowledge(view(head), Token(process)).await.unwrap();
        }
        store.hears(Ring::Reached(Some(head))).await;
        before = head;
    }
}

async fn an_acknowledgement_registers_nobody_and_moves_nobody_back(backend: Backend) {
    let store = backend.open().await;
    let head = store.record(&invalidated([1])).await;
    store.follow(1, head).await;
    store.follow(2, head).await;
    for process in [1, 2, 3] {
        let late = store.acknowledge(view(store.start), Token(process));
        late.await.unwrap();
    }
    assert_eq!(store.progress().await.reached, Some(head.position));
}

async fn an_acknowledgement_from_a_lost_log_counts_for_nothing(backend: Backend) {
    let store = backend.open().await;
    store.follow(1, store.start).await;
    store.follow(2, store.start).await;
    let lost = store.roll_back(store.record(&invalidated([1]))).await;
    store.acknowledge(view(lost), Token(2)).await.unwrap();
    let progress = store.progress().await;
    assert!(progress.head.epoch != lost.epoch && progress.reached.is_none());
}

async fn in_a_new_epochs_first_window_a_ring_gives_no_position(backend: Backend) {
    let mut store = backend.open().await;
    store.lose_log(2).await;
    store.follow(1, Stamp::default()).await;
    let head = store.record(&invalidated([1])).await;
    store.acknowledge(view(head), Token(1)).await.unwrap();
    store.hears(Ring::Reached(None)).await;
}

async fn a_newcomer_holds_up_only_what_comes_after_it(backend: Backend) {
    let store = backend.open().await;
    let before = store.record(&invalidated([1])).await;
    store.follow(1, Stamp::default()).await;
    store.record(&invalidated([2])).await;
    assert_eq!(store.progress().await.reached, Some(before.position));
}

async fn a_first_sync_that_arrives_late_moves_nobody_forward(backend: Backend) {
    let store = backend.open().await;
    store.follow(1, Stamp::default()).await;
    store.record(&invalidated([1])).await;
    store.follow(1, Stamp::default()).await;
    assert_eq!(store.progress().await.reached, Some(store.start.position));
}

async fn a_process_that_leaves_holds_up_nothing(backend: Backend) {
    let mut store = backend.open().await;
    store.follow(1, store.start).await;
    let head = store.record(&invalidated([1])).await;
    for _ in 0..2 {
        store.leave(view(store.start), Token(1)).await.unwrap();
        assert_eq!(store.progress().await.reached, Some(head.position));
    }
    store.hears(Ring::Reached(Some(head))).await;
}

async fn a_silent_process_counts_for_one_window(backend: Backend) {
    let window = 4 * SHORT;
    let store = backend.open_with(|it| it.window = window).await;
    let sent = Instant::now();
    store.follow(1, store.start).await;
    let records = invalidated([1]);
    let appended = store.append(stranger(), &records, false).await.unwrap();
    assert!(sent.elapsed() + appended.final_in >= window);

    let head = Some(appended.head.position);
    eventually(async || (store.progress().await.reached == head).then_some(())).await;
    assert!(sent.elapsed() >= window);
}

async fn a_new_epoch_waits_out_its_first_window(backend: Backend) {
    let window = 4 * SHORT;
    let store = backend.open_with(|it| it.window = window).await;
    store.lose_log(2).await;
    let began = Instant::now();
    let first = store.progress().await;
    assert_eq!((first.reached, first.final_in), (None, window));

    eventually(async || store.progress().await.reached).await;
    // Redis's clock counts whole milliseconds.
    assert!(began.elapsed() + SHORT / 25 >= window);
}
