//! `CacheLayer::dry_run`.

use std::convert::Infallible;

use futures_util::{future::join_all, stream};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Policy};

use crate::{
    audit::{findings, with_status},
    fleet::*,
    site::{Site, page},
};

fn dry(cache: &Cache) -> CacheLayer {
    CacheLayer::new(cache, MUTEX).dry_run()
}

#[tokio::test(start_paused = true)]
async fn it_counts_the_hits_and_the_wrong_ones_and_serves_neither() {
    let (cache, site) = (Cache::memory(), Site::showing(""));
    let ask = async |text| {
        site.show(text);
        for _ in 0..5 {
            assert_eq!(site.get(&dry(&cache), "/").await, text);
        }
        findings(&cache).await
    };
    assert_eq!(ask("first").await, (4, 0));
    cache.invalidate_tag("shops").await.unwrap();
    assert_eq!(ask("announced").await, (8, 0));
    assert_eq!(ask("silent").await, (13, 5));
    assert_eq!(
        (site.origin.calls(), cache.stats().bypasses["dry-run"]),
        (15, 15)
    );

    site.show("live");
    assert_eq!(site.get(&CacheLayer::new(&cache, MUTEX), "/").await, "live");
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_another_or_is_shed_or_rejected() {
    let cache = Cache::builder().max_origin_calls(1).build().unwrap();
    let guard = cache.guard("ids", 100, 0.001).unwrap();
    guard
        .rebuild(stream::iter([Ok::<_, Infallible>(1)]))
        .await
        .unwrap();
    eventually("the guard rejects", async || !guard.admits(2)).await;
    let (layer, site) = (
        dry(&cache).guard(&guard, |_| Some(2)),
        Site::showing("page"),
    );
    site.origin.hold();
    let herd = join_all((0..20).map(|_| site.get(&layer, "/")));
    let (pages, ()) = tokio::join!(herd, async {
        site.origin.until_called(20).await;
        site.origin.open();
    });
    assert_eq!(pages, ["page"; 20]);
    assert_eq!(findings(&cache).await, (19, 0));
}

#[tokio::test]
async fn nobody_waits_for_redis_and_the_fleet_counts_as_one() {
    let redis = RedisServer::start().await;
    // Their deadline is longer than a test may take.
    let [a, b] = fleet(settings(redis.url()).redis_timeout(HOUR));
    let site = Site::showing("page");
    redis.freeze();
    assert_eq!(site.get(&dry(&a), "/").await, "page");
    redis.thaw();
    eventually("it is stored", async || entries(&redis).await.len() == 1).await;
    site.get(&dry(&b), "/").await;
    eventually("it would have been a hit", async || b.stats().audits == 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_from_before_an_announced_write_is_no_mismatch() {
    for slow_one_is_first in [true, false] {
        let (cache, old, new) = (Cache::memory(), Site::showing("old"), Site::showing("new"));
        let layer = dry(&cache);
        old.origin.hold();
        tokio::join!(old.get(&layer, "/"), async {
            old.origin.until_called(1).await;
            cache.invalidate_path("/").await.unwrap();
            if slow_one_is_first {
                old.origin.open();
                sleep(ms(10)).await;
            }
            new.get(&layer, "/").await;
            sleep(ms(10)).await;
            old.origin.open();
        });
        assert_eq!(findings(&cache).await, (u64::from(!slow_one_is_first), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn it_finds_what_shapes_a_response_and_is_not_in_the_key() {
    for (vary, expected) in [("accept", (3, 2)), ("cookie", (2, 0))] {
        let (cache, site) = (Cache::memory(), Site::showing(""));
        site.answer(move |request| {
            let theme = request.headers()["cookie"].to_str().unwrap();
            page(&[("vary", vary)], theme.to_owned())
        });
        let layer = dry(&cache).session_cookies(["sid"]);
        for theme in ["theme=dark", "theme=light", "theme=dark", "theme=light"] {
            assert_eq!(
                site.send(&layer, "/", &[("cookie", theme)]).await.body(),
                theme
            );
            sleep(ms(10)).await;
        }
        assert_eq!(findings(&cache).await, expected, "{vary}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_and_responses_pass_as_they_are() {
    let (cache, site) = (Cache::memory(), Site::showing(""));
    site.answer(|request| match request.headers().get("x-status") {
        Some(status) => with_status(status.to_str().unwrap().parse().unwrap()),
        None => page(&[], "page"),
    });
    let layer = CacheLayer::new(&cache, MUTEX.stale_if_error(HOUR))
        .etag()
        .dry_run();
    let response = site.send(&layer, "/", &[("if-none-match", "*")]).await;
    assert_eq!(
        (response.body().as_str(), response.headers().len()),
        ("page", 1)
    );
    assert_eq!(
        response.headers()["cache-status"],
        "tower-cache-aside; fwd=bypass; detail=dry-run"
    );
    findings(&cache).await;
    for status in ["304", "206", "500"] {
        assert_eq!(
            site.send(&layer, "/", &[("x-status", status)])
                .await
                .status()
                .as_str(),
            status
        );
    }
    assert_eq!(findings(&cache).await, (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_is_refreshed_by_the_answer_at_hand() {
    let (cache, site) = (Cache::memory(), Site::showing("old"));
    let layer = CacheLayer::new(&cache, Policy::logical_expire(HOUR)).dry_run();
    site.get(&layer, "/").await;
    sleep(2 * HOUR).await;
    site.show("new");
    for audits in [1, 2] {
        site.get(&layer, "/").await;
        assert_eq!(findings(&cache).await, (audits, 1));
    }
    assert_eq!(site.origin.calls(), 3);
}

#[tokio::test]
async fn the_keyed_layer_gives_the_origins_own_value() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Row(u64, #[serde(skip)] bool);

    let redis = RedisServer::start().await;
    let cache = cache(redis.url());
    let layer = CacheLayer::keyed(&cache, MUTEX, |id: &u64| id.to_string()).dry_run();
    for row in [1, 1, 2] {
        let service = layer.layer(service_fn(move |_| async move {
            Ok::<_, Infallible>(Row(row, true))
        }));
        assert_eq!(service.oneshot(7).await, Ok(Row(row, true)));
        eventually("it is stored", async || entries(&redis).await.len() == 1).await;
    }
    eventually("the last differs", async || cache.stats().mismatches == 1).await;
    assert_eq!(cache.stats().audits, 2);
}
