//! Lifetimes that carry over to what is built from an entry.

use crate::harness::*;

const LONG: Policy = Policy::mutex(secs(600)).jitter(0.0);

fn directed(way: Way, policy: Policy) -> Shops {
    Shops {
        classify: |_| Directive::new().ttl(TTL),
        ..Shops::new(way, policy)
    }
}

/// The row that a page shows.
async fn page(shops: &Shops, policy: Policy) -> Row {
    let within = shops.clone();
    let build = async move || within.get(7).await;
    ends(shops.cache.get_or_load("page", policy, build))
        .await
        .unwrap()
}

/// The same for a page that is built from that page.
async fn outer_page(shops: &Shops, inner: Policy) -> Row {
    let within = shops.clone();
    let build = async move || ok(page(&within, inner).await).await;
    ends(shops.cache.get_or_load("outer", LONG, build))
        .await
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_page_ends_with_a_rows_directive_or_with_its_ttl_if_that_propagates() {
    for way in WAYS {
        // From a fill, from a hit, and from a hit on the page between.
        for warm in 0..3 {
            for (shops, ends_with_it) in [
                (directed(way, LONG), true),
                (Shops::new(way, Policy::mutex(TTL).propagate_expiry()), true),
                (Shops::new(way, Policy::mutex(TTL)), false),
            ] {
                match warm {
                    0 => drop(outer_page(&shops, LONG).await),
                    1 => drop(shops.get(7).await),
                    _ => drop(page(&shops, LONG).await),
                }
                sleep(TTL - ms(10)).await;
                assert_eq!(outer_page(&shops, LONG).await, Some(1));
                sleep(ms(20)).await;
                let row = 1 + u64::from(ends_with_it);
                assert_eq!(outer_page(&shops, LONG).await, Some(row));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pages_own_ttl_does_not_carry_over_because_its_rows_does() {
    let shops = directed(Way::Function, LONG);
    outer_page(&shops, Policy::mutex(secs(1))).await;
    sleep(TTL / 2).await;
    let fills = shops.cache.stats().fills;
    outer_page(&shops, Policy::mutex(secs(1))).await;
    assert_eq!(shops.cache.stats().fills, fills);
}

#[tokio::test(start_paused = true)]
async fn a_page_is_served_stale_only_while_its_row_could_be() {
    let logical = Policy::logical_expire(secs(600));
    for (row, past, shown) in [
        (LONG, 1, 2),
        (LONG.stale_for(TTL), 1, 1),
        (LONG.stale_for(TTL), 11, 2),
    ] {
        let shops = directed(Way::Function, row);
        page(&shops, logical).await;
        sleep(TTL + secs(past)).await;
        assert_eq!(page(&shops, logical).await, Some(shown));
        settle().await;
        assert_eq!(page(&shops, logical).await, Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_waits_for_a_fresh_row_where_the_stale_one_would_end_its_page() {
    let logical = Policy::logical_expire(TTL);
    for (policy, shown) in [(logical, 1), (logical.propagate_expiry(), 2)] {
        let shops = Shops::new(Way::Function, policy);
        shops.get(7).await.unwrap();
        sleep(TTL + secs(1)).await;
        assert_eq!(page(&shops, LONG).await, Some(shown));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_with_a_row_that_stood_in_for_a_failure_is_not_kept() {
    let shops = directed(Way::Function, LONG.stale_if_error(HOUR));
    shops.origin.then([Ending::Found, Ending::Error]);
    shops.get(7).await.unwrap();
    sleep(TTL + secs(1)).await;
    assert_eq!(page(&shops, LONG).await, Some(1));
    settle().await;
    assert_eq!(page(&shops, LONG).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_row_with_no_lifetime_gives_its_page_none() {
    let shops = Shops {
        classify: |_| Directive::new().ttl(secs(0)),
        ..Shops::new(Way::Function, LONG)
    };
    for row in 1..4 {
        assert_eq!(page(&shops, LONG).await, Some(row));
        settle().await;
    }
}

#[tokio::test]
async fn a_directives_lifetime_carries_over_from_another_processs_row() {
    let redis = RedisServer::start().await;
    let [first, second] = fleet(quiet(&redis).await);
    let shops = Shops {
        classify: |_| Directive::new().ttl(HOUR),
        ..Shops::new(Way::Function, Policy::mutex(9 * HOUR))
    };
    shops.on(&first).get(7).await.unwrap();
    assert_eq!(
        page(&shops.on(&second), Policy::mutex(9 * HOUR)).await,
        Some(1)
    );
    let entries = crate::fleet::entries(&redis).await;
    assert_eq!(entries.len(), 2);
    for key in entries {
        assert!((3000..=3600).contains(&redis.query::<u64>(&["TTL", &key]).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_reads_a_row_while_the_cache_is_off_is_not_kept() {
    for way in WAYS {
        let shops = Shops::new(way, LONG);
        let within = shops.clone();
        let build = async move || {
            within.cache.set_enabled(false);
            let row = within.get(7).await;
            within.cache.set_enabled(true);
            row
        };
        let built = ends(shops.cache.get_or_load("page", LONG, build)).await;
        assert_eq!(built.unwrap(), Some(1));
        sleep(ms(1)).await;
        assert_eq!(page(&shops, LONG).await, Some(2));
    }
}
