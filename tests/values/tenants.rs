//! A tenant's rows, and the rows of one kind.

use tower_cache_aside::Invalidation;

use crate::{fleet::get, harness::*};

impl Shops {
    fn of(&self, tenant: &str) -> Self {
        Self {
            cache: self.cache.tenant(tenant),
            rows: self.rows.tenant(tenant),
            table: self.table.clone(),
        }
    }

    /// A page that shows row 7 of `rows`, and is the number of its build.
    async fn page(&self, rows: &Self) -> u64 {
        let pages: Values<u8, u64, Error> = self.cache.values("page", MUTEX);
        let build = async {
            rows.get(7).await?;
            Ok(Some(query(&self.table, vec![0]).await?[0].1))
        };
        pages.get(0, build).await.unwrap().unwrap()
    }
}

/// Which of them have row 7 loaded again after `change`.
async fn reloads<const N: usize>(all: &[Shops; N], change: impl Future) -> Vec<bool> {
    let rows = || join_all(all.iter().map(|it| it.get(7)));
    let before = rows().await;
    change.await;
    let after = rows().await;
    before.iter().zip(after).map(|(a, b)| *a != b).collect()
}

#[tokio::test(start_paused = true)]
async fn any_two_names_have_rows_of_their_own() {
    let shops = Shops::new(MUTEX);
    let long = "t".repeat(10_000);
    let names = ["t1", "T1", " t1", "", "t1:shop", "{t1}", "\0", "ü", &long];
    for _ in 0..2 {
        assert_eq!(shops.get(7).await, Ok(Some(1)));
        for (name, row) in names.into_iter().zip(2..) {
            assert_eq!(shops.of(name).get(7).await, Ok(Some(row)));
            assert_eq!(get(&shops.cache.tenant(name), "k", row).await, row);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_view_its_values_and_its_layers_share_their_entries() {
    use tower::{Layer, ServiceExt, service_fn};

    let shops = Shops::new(MUTEX);
    shops.of("a").get(7).await.unwrap();
    let (view, fails) = (shops.cache.tenant("a"), async |_| Err::<Option<u64>, _>(()));
    assert_eq!(
        Shops::on(&view, MUTEX, &shops.table).get(7).await,
        Ok(Some(1))
    );
    assert_eq!(
        view.get_or_load("shop:7", MUTEX, || fails(())).await,
        Ok(Some(1))
    );
    let layer = tower_cache_aside::CacheLayer::keyed(&view, MUTEX, |()| "shop:7".into());
    assert_eq!(
        layer.layer(service_fn(fails)).oneshot(()).await,
        Ok(Some(1))
    );
}

#[tokio::test]
async fn an_invalidation_reaches_its_own_tenant_or_all_in_every_process() {
    let redis = RedisServer::start().await;
    let [reader, writer] = fleet(quiet(&redis).await).map(|cache| {
        let mut shops = Shops::on(&cache, MUTEX, &Table::default());
        shops.rows = shops.rows.tags(|_, _| ["shops"]);
        shops
    });
    let all = [reader.of("a"), reader.of("b"), reader];
    for (by, reached) in [(writer.of("a"), [true, false, false]), (writer, [true; 3])] {
        let (cache, rows) = (&by.cache, &by.rows);
        let key = Invalidation::new().key(rows.key(7)).soft();
        assert_eq!(reloads(&all, cache.invalidate(key)).await, reached);
        assert_eq!(reloads(&all, cache.invalidate_tag("shops")).await, reached);
        assert_eq!(reloads(&all, cache.clear()).await, reached);
        assert_eq!(reloads(&all, rows.invalidate(7)).await, reached);
        assert_eq!(reloads(&all, rows.clear()).await, reached);
        assert_eq!(reloads(&all, rows.set(7, 1000)).await, reached);
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_built_from_a_tenants_row_goes_with_it() {
    for (is_warm, owner) in [
        (false, None),
        (true, None),
        (false, Some("a")),
        (true, Some("b")),
    ] {
        let shops = Shops::new(MUTEX);
        let (pages, rows) = (
            owner.map_or(shops.clone(), |it| shops.of(it)),
            shops.of("a"),
        );
        for clears in [false, true] {
            if is_warm {
                rows.get(7).await.unwrap();
            }
            let page = pages.page(&rows).await;
            shops.cache.tenant("c").clear().await.unwrap();
            assert_eq!(pages.page(&rows).await, page);
            match clears {
                true => rows.cache.clear().await.unwrap(),
                false => rows.rows.invalidate(7).await.unwrap(),
            }
            assert_ne!(pages.page(&rows).await, page);
            rows.rows.invalidate(7).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_page_may_show_a_row_that_is_everybodys() {
    let shops = Shops::new(MUTEX);
    let own = shops.of("a");
    assert_eq!(own.page(&shops).await, 2);
    own.cache.clear().await.unwrap();
    assert_eq!(
        (own.page(&shops).await, shops.get(7).await),
        (3, Ok(Some(1)))
    );
    shops.rows.invalidate(7).await.unwrap();
    assert_eq!(own.page(&shops).await, 5);
}

#[tokio::test(start_paused = true)]
async fn clear_ends_the_rows_of_one_kind_however_they_came_and_their_pages() {
    let shops = Shops::new(MUTEX);
    let kind = |name| shops.cache.values::<u64, u64, Error>(name, MUTEX);
    let neighbours = ["shops", "shop:closed"].map(kind);
    for other in &neighbours {
        other.get(7, async { Ok(Some(1)) }).await.unwrap();
    }
    let page = shops.page(&shops).await;
    shops.many([1, ABSENT]).await.unwrap();
    let load = async || Ok::<_, Error>(Some(1u64));
    shops
        .cache
        .get_or_load("shop:2", MUTEX, load)
        .await
        .unwrap();

    shops.rows.clear().await.unwrap();
    shops.many([1, 2, 7, ABSENT]).await.unwrap();
    assert_eq!(shops.table.last_seen(), [1, 2, 7, ABSENT]);
    assert_ne!(shops.page(&shops).await, page);
    for other in &neighbours {
        assert_eq!(other.peek(7).await, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_soft_invalidation_of_a_row_makes_its_page_stale_and_the_next_page_waits_for_the_row() {
    let logical = Policy::logical_expire(HOUR);
    let shops = Shops::new(logical);
    let page = || {
        let shops = shops.clone();
        let cache = shops.cache.clone();
        async move {
            cache
                .get_or_load("page", logical, async move || shops.get(7).await)
                .await
        }
    };
    assert_eq!(page().await, Ok(Some(1)));
    let what = Invalidation::new().key(shops.rows.key(7)).soft();
    shops.cache.invalidate(what).await.unwrap();
    assert_eq!(
        (page().await, shops.rows.peek(7).await),
        (Ok(Some(1)), Some(1))
    );
    sleep(2 * LATENCY).await;
    assert_eq!((page().await, shops.table.calls()), (Ok(Some(2)), 2));
}

#[tokio::test(start_paused = true)]
async fn after_a_soft_invalidation_each_policy_says_what_a_waiting_batch_gets() {
    let lenient = MUTEX.stale_if_error(HOUR);
    for (policy, row) in [
        (MUTEX, 2),
        (lenient, 2),
        (lenient.stale_after(LATENCY / 2), 1),
        (MUTEX.never_expire(), 1),
        (MUTEX.early_refresh(1.0).stale_if_unverified(), 2),
    ] {
        let shops = Shops::new(policy);
        shops.many([7, 8]).await.unwrap();
        let keys = [7, 8].map(|id| shops.rows.key(id));
        let what = keys.iter().fold(Invalidation::new(), Invalidation::key);
        shops.cache.invalidate(what.soft()).await.unwrap();
        let (loader, waiter) = join!(shops.sorted([7, 8]), later(shops.sorted([7, 8])));
        assert_eq!((loader, waiter), (vec![2; 2], vec![row; 2]), "{policy:?}");
        assert_eq!(shops.table.calls(), 2);
    }
}
