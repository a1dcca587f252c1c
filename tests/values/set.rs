//! `set` and `peek` within one process.

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn peek_never_loads_and_waits_for_no_fill() {
    for local_capacity in [1 << 20, 0] {
        let cache = Cache::builder()
            .local_capacity(local_capacity)
            .build()
            .unwrap();
        let shops = Shops::on(&cache, Policy::logical_expire(TTL), &Table::default());
        let began = Instant::now();
        let peek = async { (later(shops.rows.peek(7)).await, began.elapsed()) };
        assert_eq!(join!(shops.get(7), peek).1, (None, ms(1)));
        for pause in [ms(0), TTL] {
            sleep(pause).await;
            assert_eq!(shops.rows.peek(7).await, Some(1));
        }
        shops.rows.invalidate(7).await.unwrap();
        assert_eq!((shops.rows.peek(7).await, shops.table.calls()), (None, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slower_load_does_not_undo_a_set() {
    for local_capacity in [1 << 20, 0] {
        let cache = Cache::builder()
            .local_capacity(local_capacity)
            .build()
            .unwrap();
        let shops = Shops::on(&cache, MUTEX, &Table::default());
        let (early, set) = join!(shops.get(7), later(shops.rows.set(7, 50)));
        assert_eq!((early, set.is_ok()), (Ok(Some(1)), true));
        assert_eq!((shops.get(7).await, shops.table.calls()), (Ok(Some(50)), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn set_ends_absence_and_what_was_built_from_the_row_and_keeps_its_tags() {
    let shops = Shops::new(MUTEX);
    let pages: Values<u8, u64, Error> = shops.cache.values("page", MUTEX);
    let absent = async {
        Directive::new().tag("shops").apply();
        Ok(None)
    };
    assert_eq!(pages.get(0, shops.rows.get(7, absent)).await, Ok(None));
    shops.rows.set(7, 50).await.unwrap();
    assert_eq!(pages.get(0, shops.get(7)).await, Ok(Some(50)));

    shops.cache.invalidate_tag("shops").await.unwrap();
    assert_eq!(shops.get(7).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_was_set_outlives_the_replica_lag() {
    let cache = Cache::builder().replica_lag(ms(500)).build().unwrap();
    let shops = Shops::on(&cache, MUTEX, &Table::default());
    shops.rows.set(7, 50).await.unwrap();
    sleep(TTL).await;
    assert_eq!(shops.get(7).await, Ok(Some(50)));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_at_any_point_of_a_set_ends_its_row() {
    for (polls, clears) in (0..8).flat_map(|polls| [(polls, false), (polls, true)]) {
        let shops = Shops::new(MUTEX);
        shops.get(7).await.unwrap();
        let invalidate = async {
            for _ in 0..polls {
                tokio::task::yield_now().await;
            }
            match clears {
                true => shops.cache.clear().await,
                false => shops.rows.invalidate(7).await,
            }
        };
        let (set, invalidated) = join!(biased; shops.rows.set(7, 50), invalidate);
        assert!(set.is_ok() && invalidated.is_ok());
        assert_eq!(shops.get(7).await, Ok(Some(2)), "after {polls} polls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_was_never_read_is_ended_by_its_loaders_tag_and_without_tags_by_any() {
    for has_tags in [true, false] {
        let mut shops = Shops::new(MUTEX);
        if has_tags {
            shops.rows = shops.rows.tags(|_, row| [format!("shelf:{row}")]);
        }
        shops.rows.set(7, 50).await.unwrap();
        shops.cache.invalidate_tag("menu").await.unwrap();
        assert_eq!(shops.rows.peek(7).await, has_tags.then_some(50));
        shops.cache.invalidate_tag("shelf:50").await.unwrap();
        assert_eq!(shops.get(7).await, Ok(Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn tags_apply_to_a_lone_row_and_to_each_of_a_batch() {
    let mut shops = Shops::new(MUTEX);
    shops.rows = shops.rows.tags(|id, _| [format!("shelf:{}", id % 2)]);
    shops.get(0).await.unwrap();
    shops.many(1..4).await.unwrap();
    shops.cache.invalidate_tag("shelf:0").await.unwrap();
    assert_eq!(shops.sorted(0..4).await, [3, 2, 3, 2]);
}
