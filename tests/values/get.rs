//! One row, loaded in its caller's task.

use std::{convert::Infallible, io};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use futures_util::FutureExt;
use tower::{BoxError, ServiceExt};

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_herd_makes_one_query_for_a_row_or_its_absence() {
    let shops = Shops::new(MUTEX);
    for (id, row) in [(7, Some(1)), (ABSENT, None)] {
        let answers = join_all((0..100).map(|_| shops.get(id))).await;
        assert_eq!(answers, vec![Ok(row); 100]);
        assert_eq!(shops.get(id).await, Ok(row));
    }
    let stats = shops.cache.stats();
    assert_eq!(
        (
            shops.table.calls(),
            stats.misses,
            stats.coalesced,
            stats.local_hits
        ),
        (2, 2, 198, 2)
    );
}

#[tokio::test]
async fn a_loader_borrows_keeps_task_locals_and_loses_no_cause() {
    tokio::task_local!(static TENANT: u64);
    let rows: Values<&str, u64> = Cache::memory().values("row", MUTEX);
    let mut transaction = vec![1];
    let load = async {
        transaction.push(TENANT.get());
        Ok(transaction.last().copied())
    };
    assert_eq!(TENANT.scope(9, rows.get("a", load)).await.unwrap(), Some(9));

    let load = async {
        Err(io::Error::other("down"))?;
        Ok(None)
    };
    let error: BoxError = rows.get("b", load).await.unwrap_err();
    assert!(error.is::<io::Error>());
}

#[tokio::test]
async fn every_call_fits_an_axum_handler() {
    async fn handler(
        State(shops): State<Shops>,
        Path(id): Path<u64>,
    ) -> Result<String, StatusCode> {
        let (Shops { rows, table, .. }, names) = (&shops, [(id, "a".to_owned())]);
        let many = rows.get_many(names.iter().map(|it| it.0), |ids| query(table, ids));
        let many = many.await.map_err(|_| StatusCode::BAD_GATEWAY)?;
        rows.set(id, 5).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
        let one = rows.get(id, async { Ok(Some(names.len() as u64)) }).await;
        Ok(format!("{many:?} {one:?} {:?}", rows.peek(id).await))
    }
    let app = Router::new()
        .route("/{id}", get(handler))
        .with_state(Shops::new(MUTEX));
    let request = http::Request::get("/7").body(String::new()).unwrap();
    let body = app.oneshot(request).await.unwrap().into_body();
    assert_eq!(
        axum::body::to_bytes(body, 99).await.unwrap(),
        "{7: 1} Ok(Some(5)) Some(5)"
    );
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_the_one_that_get_or_load_has() {
    let shops = Shops::new(MUTEX);
    let load = |row| move || async move { Ok::<_, Infallible>(Some(row)) };
    shops.get(7).await.unwrap();
    assert_eq!(
        shops.cache.get_or_load("shop:7", MUTEX, load(5u64)).await,
        Ok(Some(1))
    );
    shops.cache.invalidate_key("shop:7").await.unwrap();
    shops
        .cache
        .get_or_load("shop:7", MUTEX, load(5))
        .await
        .unwrap();
    assert_eq!(shops.get(7).await, Ok(Some(5)));
    shops.rows.invalidate(7).await.unwrap();
    assert_eq!(shops.get(7).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn if_the_caller_leaves_or_panics_the_next_waiter_loads() {
    let (shops, began) = (Shops::new(MUTEX), Instant::now());
    let (left, waiter) = join!(timeout(ms(30), shops.get(7)), later(shops.get(7)));
    assert!(left.is_err());
    assert_eq!((waiter, began.elapsed()), (Ok(Some(2)), ms(130)));

    let panics = shops
        .rows
        .get(8, sleep(ms(30)).map(|()| panic!("the loader panics")));
    let panics = std::panic::AssertUnwindSafe(panics).catch_unwind();
    let (panicked, waiter) = join!(panics, later(shops.get(8)));
    assert!(panicked.is_err());
    assert_eq!((waiter, shops.cache.stats().failed_fills), (Ok(Some(3)), 1));
}

#[tokio::test(start_paused = true)]
async fn one_caller_waits_for_a_refresh_and_the_others_get_the_stale_row_at_once() {
    for local_capacity in [1 << 20, 0] {
        let cache = Cache::builder()
            .local_capacity(local_capacity)
            .build()
            .unwrap();
        let shops = Shops::on(&cache, Policy::logical_expire(TTL), &Table::default());
        shops.get(7).await.unwrap();
        sleep(TTL).await;
        let began = Instant::now();
        let timed = async || (shops.get(7).await.unwrap(), began.elapsed());
        let mut answers = join_all((0..20).map(|_| timed())).await;
        answers.sort_unstable();
        assert_eq!(answers.pop(), Some((Some(2), LATENCY)));
        assert_eq!(answers, [(Some(1), ms(0)); 19]);
        assert_eq!(
            (shops.get(7).await, cache.stats().refreshes),
            (Ok(Some(2)), 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_row_stands_in_for_a_load_that_fails_or_hangs() {
    for policy in [
        Policy::logical_expire(TTL),
        Policy::mutex(TTL).stale_if_error(HOUR),
    ] {
        let shops = Shops::new(policy.fill_timeout(ms(500)));
        shops.table.switch_to([false, true]);
        shops.get(7).await.unwrap();
        sleep(TTL).await;
        assert_eq!(
            join!(shops.get(7), shops.get(7)),
            (Ok(Some(1)), Ok(Some(1)))
        );
        sleep(TTL).await;
        shops.table.hold();
        assert_eq!((shops.get(7).await, shops.table.calls()), (Ok(Some(1)), 3));
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_take_turns_at_an_error_unless_errors_are_shared() {
    let mut shops = Shops::new(MUTEX);
    shops.table.switch_to([true]);
    let answers = join_all((0..100).map(|_| shops.get(7))).await;
    let shed = answers.iter().filter(|it| **it == Err(Error::Shed)).count();
    assert!(shops.table.calls() <= 13);
    assert_eq!((shed, shops.table.peak()), (100 - shops.table.calls(), 1));

    shops.rows = shops.rows.share_errors();
    let call = shops.table.calls() as u64 + 1;
    let answers = join_all((0..100).map(|_| shops.get(8))).await;
    assert_eq!(answers, vec![Err(Error::Down(call)); 100]);
    assert_eq!(shops.get(8).await, Err(Error::Down(call + 1)));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_its_callers_alone_is_not_shared() {
    let rows = Shops::new(MUTEX).rows.share_errors();
    let load = async |caller| {
        sleep(LATENCY).await;
        Directive::new().skip().apply();
        Err(Error::Down(caller))
    };
    let answers = join_all((0..50).map(|caller| rows.get(7, load(caller)))).await;
    assert_eq!(
        answers,
        Vec::from_iter((0..50).map(|caller| Err(Error::Down(caller))))
    );
}

#[tokio::test(start_paused = true)]
async fn tags_are_applied_and_inherited() {
    let shops = Shops::new(MUTEX);
    let pages: Values<u8, u64, Error> = shops.cache.values("page", MUTEX);
    let page = async |mark| {
        let load = async {
            Directive::new().tag("pages").apply();
            join!(shops.get(1), shops.many([2, ABSENT]), shops.rows.peek(3)).0?;
            Ok(Some(mark))
        };
        pages.get(0, load).await.unwrap().unwrap()
    };
    page(0).await;
    for id in [1, 2, 3, ABSENT] {
        shops.rows.invalidate(id).await.unwrap();
        assert_eq!((page(id).await, page(0).await), (id, id));
    }
    shops.cache.invalidate_tag("pages").await.unwrap();
    assert_eq!(page(9).await, 9);
}

#[tokio::test(start_paused = true)]
async fn a_guard_answers_for_ids_that_do_not_exist() {
    let mut shops = Shops::new(MUTEX);
    let guard = shops.cache.guard("shops", 100, 1e-6).unwrap();
    guard
        .rebuild(futures_util::stream::iter([1, 2].map(Ok::<_, Infallible>)))
        .await
        .unwrap();
    shops.rows = shops.rows.guard(&guard);
    assert_eq!((shops.get(3).await, shops.table.calls()), (Ok(None), 0));
    assert_eq!(shops.sorted(0..5).await, [1, 1]);
    assert_eq!(shops.table.last_seen(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_weigher_bounds_the_local_tier() {
    let cache = Cache::builder().local_capacity(1 << 20).build().unwrap();
    let mut shops = Shops::on(&cache, MUTEX, &Table::default());
    shops.rows = shops.rows.weigher(|_| 100_000);
    shops.many(0..100).await.unwrap();
    assert_eq!(cache.stats().local_entries, 10);
}

#[tokio::test(start_paused = true)]
async fn while_the_cache_is_off_every_call_loads() {
    let shops = Shops::new(MUTEX);
    shops.get(7).await.unwrap();
    shops.cache.set_enabled(false);
    assert_eq!(
        (shops.get(7).await, shops.rows.peek(7).await),
        (Ok(Some(2)), None)
    );
    assert_eq!(shops.sorted([7, 8, ABSENT]).await, [3, 3]);
    shops.rows.set(7, 9).await.unwrap();
    shops.cache.set_enabled(true);
    assert_eq!(shops.get(7).await, Ok(Some(4)));
}

#[tokio::test(start_paused = true)]
async fn rows_are_audited_alone_and_in_batches_and_still_served_from_the_cache() {
    let shops = Shops::new(MUTEX.audit(1.0));
    shops.many(0..3).await.unwrap();
    assert_eq!(shops.get(0).await, Ok(Some(1)));
    assert_eq!(shops.sorted(0..4).await, [1, 1, 1, 3]);
    assert_eq!(shops.table.last_seen(), [1, 2, 3]);

    sleep(ms(2000)).await;
    let stats = shops.cache.stats();
    assert_eq!(
        (stats.audits, stats.mismatches, stats.local_hits),
        (3, 3, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn each_id_makes_a_decision_event() {
    let (shops, logs) = (Shops::new(MUTEX), crate::fleet::Logs::capture());
    shops.get(1).await.unwrap();
    shops.many(1..4).await.unwrap();
    let count = |decision| {
        logs.lines_with(&format!(r#"layer="shop" decision={decision}"#))
            .len()
    };
    assert_eq!((count("Miss"), count("LocalHit")), (3, 1));
}
