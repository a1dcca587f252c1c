//! Many rows with one query.

use crate::harness::*;

fn capped(cap: usize) -> Shops {
    let cache = Cache::builder().max_origin_calls(cap).build().unwrap();
    Shops::on(&cache, MUTEX, &Table::default())
}

#[tokio::test(start_paused = true)]
async fn one_query_loads_the_ids_that_nobody_has_or_is_loading() {
    let shops = Shops::new(MUTEX);
    shops.get(1).await.unwrap();
    let began = Instant::now();
    let (_, rows) = join!(shops.get(2), later(shops.sorted([4, 1, 2, 3, 4, ABSENT])));
    assert_eq!((rows, began.elapsed()), (vec![1, 2, 3, 3], ms(101)));
    assert_eq!(shops.table.last_seen(), [3, 4, ABSENT]);

    assert_eq!(shops.sorted([3, ABSENT]).await, [3]);
    assert_eq!((shops.sorted([]).await, shops.table.calls()), (vec![], 3));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_was_not_asked_for_is_ignored() {
    let shops = Shops::new(MUTEX);
    let rows = shops
        .rows
        .get_many([1], async |_| Ok([(1, 5), (2, 5)]))
        .await;
    assert_eq!(
        (rows, shops.rows.peek(2).await),
        (Ok([(1, 5)].into()), None)
    );
}

#[tokio::test(start_paused = true)]
async fn overlapping_batches_load_each_id_once_and_side_by_side() {
    let (shops, began) = (Shops::new(MUTEX), Instant::now());
    let (first, second) = join!(shops.sorted(0..60), shops.sorted((40..100).rev()));
    assert_eq!(first[40..], second[..20]);
    assert_eq!((shops.table.calls(), began.elapsed()), (2, LATENCY));
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_one_permit_and_is_shed_as_a_whole() {
    let shops = capped(1);
    assert_eq!(shops.sorted(0..500).await, [1; 500]);
    shops.table.hold();
    let shed = async {
        let shed = later(shops.many(600..610)).await;
        shops.table.open();
        shed
    };
    assert_eq!(join!(shops.get(500), shed), (Ok(Some(2)), Err(Error::Shed)));
    assert_eq!(shops.sorted(600..610).await, [3; 10]);
}

#[tokio::test(start_paused = true)]
async fn nested_batches_share_a_cap_of_one_without_waiting_for_each_other() {
    let (shops, began) = (capped(1), Instant::now());
    let pages: Values<u8, u64, Error> = shops.cache.values("page", MUTEX);
    // The section holds the page's permit, and then asks for a row that the batch has a ticket for.
    let section = pages.get(1, async {
        sleep(ms(50)).await;
        shops.get(3).await
    });
    let page = pages.get(0, async {
        let (section, rows) = join!(section, later(shops.many(0..5)));
        Ok(Some(section?.unwrap() + rows?.len() as u64))
    });
    assert_eq!((page.await, shops.table.peak()), (Ok(Some(6)), 1));
    assert_eq!(began.elapsed(), ms(250));
}

#[tokio::test(start_paused = true)]
async fn stale_ids_are_refreshed_with_the_missing_ones_while_others_get_them_at_once() {
    let shops = Shops::new(Policy::logical_expire(TTL));
    shops.many(0..50).await.unwrap();
    sleep(TTL).await;
    let (refreshed, meanwhile) = join!(shops.sorted(0..60), later(shops.sorted(0..50)));
    assert_eq!((refreshed, meanwhile), (vec![2; 60], vec![1; 50]));

    sleep(TTL).await;
    shops.table.switch_to([true]);
    assert_eq!(shops.sorted(0..60).await, [2; 60]);
    assert_eq!(shops.many(0..61).await, Err(Error::Down(4)));
}

#[tokio::test(start_paused = true)]
async fn the_ids_of_a_failed_or_dropped_batch_are_loaded_together_by_the_next() {
    for (fails, patience) in [(true, HOUR), (false, ms(50))] {
        let shops = Shops::new(MUTEX);
        shops.table.switch_to([fails, false]);
        let first = timeout(patience, shops.many(0..50));
        let waiters = later(join_all((0..5).map(|_| shops.sorted(0..50))));
        let (first, waiters) = join!(first, waiters);
        assert!(!matches!(first, Ok(Ok(_))));
        assert_eq!(waiters, vec![vec![2; 50]; 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_herd_of_batches_takes_turns_at_a_failing_origin_or_shares_its_error() {
    for shares in [false, true] {
        let (mut shops, began) = (Shops::new(MUTEX), Instant::now());
        if shares {
            shops.rows = shops.rows.share_errors();
        }
        shops.table.switch_to([true]);
        let answers = join_all((0..50).map(|_| shops.many(0..10))).await;
        let (most, count) = if shares {
            (Error::Down(1), 50)
        } else {
            (Error::Shed, 35)
        };
        assert!(
            answers
                .iter()
                .filter(|it| **it == Err(most.clone()))
                .count()
                >= count
        );
        assert_eq!(shops.table.peak(), 1);
        assert!(began.elapsed() <= ms(1400));
    }
}

#[tokio::test(start_paused = true)]
async fn many_ids_are_loaded_in_chunks_of_a_settable_size() {
    let mut shops = Shops::new(MUTEX);
    shops.rows = shops.rows.batch_size(4000);
    let rows = shops.sorted(0..100_000).await;
    assert_eq!((rows.len(), rows[3999], rows[4000]), (100_000, 1, 2));
    assert_eq!((shops.table.calls(), shops.table.peak()), (25, 1));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_queues_at_the_cap_holds_no_id() {
    let shops = capped(1);
    let pages: Values<u8, u64, Error> = shops.cache.values("page", MUTEX);
    let page = pages.get(0, async {
        sleep(LATENCY).await;
        shops.get(7).await
    });
    let began = Instant::now();
    assert_eq!(
        join!(page, later(shops.sorted([7]))),
        (Ok(Some(1)), vec![1])
    );
    assert_eq!(began.elapsed(), 2 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_batch_may_apply_more_tags_than_one_row() {
    let shops = Shops::new(MUTEX);
    let load = |ids: Vec<u64>| {
        let tags = ids
            .iter()
            .flat_map(|id| ["a", "b", "c"].map(|it| format!("{it}:{id}")));
        Directive::new().tags(tags).apply();
        query(&shops.table, ids)
    };
    shops.rows.get_many(0..400, load).await.unwrap();
    assert_eq!(shops.get(7).await, Ok(Some(1)));
    shops.cache.invalidate_tag("b:7").await.unwrap();
    assert_eq!(shops.get(7).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_parked_in_a_buffered_stream_gives_its_loan_back() {
    use futures_util::{StreamExt, stream};

    let shops = capped(1);
    let pages: Values<u8, u64, Error> = shops.cache.values("page", MUTEX);
    let page = pages.get(0, async {
        // The first is a hit that comes late, when the second has begun to load.
        let rows = stream::iter([(9, 1), (1, 2)]).map(async |(pause, id)| {
            sleep(ms(pause)).await;
            shops.get(id).await
        });
        let mut rows = std::pin::pin!(rows.buffered(2));
        while let Some(row) = rows.next().await {
            shops.get(100 + row?.unwrap()).await?;
        }
        Ok(Some(0))
    });
    shops.get(1).await.unwrap();
    let began = Instant::now();
    assert_eq!(page.await, Ok(Some(0)));
    assert!(began.elapsed() < ms(2000));
}
