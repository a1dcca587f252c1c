//! `Policy::audit`. Time is paused, so each sleep lets the background work end first.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, body::Body, routing};
use http::{HeaderName, Request, Response, StatusCode};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Policy};

use crate::{
    fleet::*,
    site::{Site, page},
};

const AUDITED: Policy = MUTEX.audit(1.0);
/// Longer than the default window.
const VERDICT: Duration = Duration::from_secs(2);

/// The audits and the mismatches, once every verdict is in.
pub async fn findings(cache: &Cache) -> (u64, u64) {
    sleep(VERDICT).await;
    (cache.stats().audits, cache.stats().mismatches)
}

pub fn with_status(status: u16) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::from_u16(status).unwrap();
    response
}

#[tokio::test(start_paused = true)]
async fn a_silent_write_is_a_mismatch_and_the_entry_stays() {
    let (cache, site) = (Cache::memory(), Site::showing("old"));
    let layer = CacheLayer::new(&cache, AUDITED);
    site.get(&layer, "/").await;
    site.get(&layer, "/").await;
    assert_eq!(findings(&cache).await, (1, 0));
    site.show("new");
    for audits in [2, 3] {
        assert_eq!(site.get(&layer, "/").await, "old");
        assert_eq!(findings(&cache).await, (audits, audits - 1));
    }
    assert_eq!((cache.stats().fills, cache.stats().refreshes), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_announced_within_a_window_is_none() {
    for (tag, mismatches) in [("shops", 0), ("another", 1)] {
        let (cache, site) = (Cache::memory(), Site::showing("old"));
        let layer = CacheLayer::new(&cache, AUDITED);
        site.get(&layer, "/").await;
        site.show("new");
        site.get(&layer, "/").await;
        sleep(ms(900)).await;
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(findings(&cache).await, (1, mismatches), "{tag}");
    }
}

#[tokio::test(start_paused = true)]
async fn nor_is_what_a_lagging_replica_gave() {
    let cache = Cache::builder().replica_lag(10 * VERDICT).build().unwrap();
    let (layer, site) = (CacheLayer::new(&cache, AUDITED), Site::showing("old"));
    cache.invalidate_tag("shops").await.unwrap();
    site.get(&layer, "/").await;
    site.show("new");
    site.get(&layer, "/").await;
    assert_eq!(findings(&cache).await, (1, 0));
}

#[tokio::test]
async fn a_write_that_another_process_announces_is_none() {
    let redis = RedisServer::start().await;
    let [cache, writer] = fleet(settings(redis.url()).local_capacity(0));
    let (layer, site) = (CacheLayer::new(&cache, AUDITED), Site::showing("old"));
    for path in ["/announced", "/silent"] {
        site.get(&layer, path).await;
    }
    site.show("new");
    site.origin.hold();
    site.get(&layer, "/announced").await;
    writer.invalidate_path("/announced").await.unwrap();
    site.origin.open();
    eventually("it is audited", async || cache.stats().audits == 1).await;
    // Verdicts come in the order of their audits.
    let logs = Logs::capture();
    site.get(&layer.name("second"), "/silent").await;
    eventually("the second differs", async || {
        logs.contains("layer=\"second\" differs")
    })
    .await;
    assert_eq!(cache.stats().mismatches, 1);
}

#[tokio::test(start_paused = true)]
async fn the_warning_names_what_differed_but_no_contents() {
    type Page = fn() -> Response<Body>;
    let cases: [(Page, _); 8] = [
        (|| page(&[("x-plan", "secret-1")], "secret-b"), Some("body")),
        (
            || page(&[("x-plan", "secret-2")], "secret-a"),
            Some("header:x-plan"),
        ),
        (|| page(&[], "secret-a"), Some("header:x-plan")),
        (|| with_status(404), Some("status")),
        (|| with_status(403), Some("status")),
        (
            || page(&[("set-cookie", "secret")], "secret-a"),
            Some("not-stored:set-cookie"),
        ),
        (|| with_status(500), None),
        (
            || {
                let date = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
                page(
                    &[
                        ("x-plan", "secret-1"),
                        date,
                        ("x-request-id", "7"),
                        ("x-pod", "b"),
                    ],
                    "secret-a",
                )
            },
            None,
        ),
    ];
    for (changed, difference) in cases {
        let (logs, cache, site) = (Logs::capture(), Cache::memory(), Site::showing(""));
        let layer =
            CacheLayer::new(&cache, AUDITED).audit_ignore_header(HeaderName::from_static("x-pod"));
        site.answer(|_| page(&[("x-plan", "secret-1")], "secret-a"));
        site.get(&layer, "/secret").await;
        site.answer(move |_| changed());
        site.get(&layer, "/secret").await;
        assert_eq!(
            findings(&cache).await.1,
            u64::from(difference.is_some()),
            "{difference:?}"
        );
        assert!(difference.is_none_or(|it| logs.contains(&format!("differs={it} "))));
        assert!(!logs.contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_is_warned_of_once_a_minute_by_its_pattern() {
    let (logs, cache, calls) = (
        Logs::capture(),
        Cache::memory(),
        Arc::new(AtomicU64::new(0)),
    );
    let handler = async move || calls.fetch_add(1, Relaxed).to_string();
    let app = Router::new().route("/shops/{id}", routing::get(handler));
    let app = app.route_layer(CacheLayer::new(&cache, AUDITED).name("shops"));
    for minute in 1..=2 {
        for path in ["/shops/1", "/shops/2", "/shops/1", "/shops/2"] {
            let request = Request::get(path).body(Body::empty()).unwrap();
            app.clone().oneshot(request).await.unwrap();
        }
        sleep(Duration::from_secs(70)).await;
        assert_eq!(cache.stats().mismatches, 2 * minute);
        assert_eq!(logs.lines_with("WARN").len() as u64, minute);
    }
    assert!(logs.contains(r#"layer="shops" route="/shops/{id}" differs=body"#));
}

#[tokio::test(start_paused = true)]
async fn audits_are_bounded_by_key_by_pool_and_by_share() {
    let cache = Cache::builder().refresh_pool(2).build().unwrap();
    let (layer, site) = (CacheLayer::new(&cache, AUDITED), Site::showing("same"));
    for _ in 0..50 {
        site.get(&layer, "/0").await;
        sleep(ms(10)).await;
    }
    assert_eq!(findings(&cache).await, (1, 0));

    let paths = Vec::from_iter((1..=400).map(|id| format!("/{id}")));
    let ask_all = async |layer: &CacheLayer| {
        for path in &paths {
            site.get(layer, path).await;
            sleep(ms(1)).await;
        }
    };
    ask_all(&layer).await;
    site.origin.hold();
    ask_all(&layer).await;
    site.origin.open();
    assert_eq!(findings(&cache).await, (3, 0));

    ask_all(&CacheLayer::new(&cache, MUTEX.audit(0.25))).await;
    assert!((40..170).contains(&findings(&cache).await.0));
}

#[tokio::test(start_paused = true)]
async fn audits_that_hang_leave_half_the_cap_to_callers() {
    let cache = Cache::builder().max_origin_calls(2).build().unwrap();
    let (layer, site) = (CacheLayer::new(&cache, AUDITED), Site::showing("old"));
    for path in ["/a", "/b"] {
        site.get(&layer, path).await;
    }
    site.origin.hold();
    for path in ["/a", "/b"] {
        site.get(&layer, path).await;
    }
    site.origin.until_called(3).await;
    assert_eq!(Site::showing("c").get(&layer, "/c").await, "c");
    assert_eq!(site.origin.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_conditional_hit_is_audited_whole() {
    let (cache, site) = (Cache::memory(), Site::showing(""));
    site.answer(
        |request| match request.headers().contains_key("if-none-match") {
            true => with_status(304),
            false => page(&[("etag", "\"1\"")], "same"),
        },
    );
    let layer = CacheLayer::new(&cache, AUDITED);
    site.get(&layer, "/").await;
    assert_eq!(
        site.send(&layer, "/", &[("if-none-match", "\"1\"")])
            .await
            .status(),
        304
    );
    assert_eq!(findings(&cache).await, (1, 0));
}

#[tokio::test(start_paused = true)]
async fn values_are_audited_too() {
    let cache = Cache::memory();
    let layer = CacheLayer::keyed(&cache, AUDITED, |id: &u64| format!("row:{id}"));
    for (row, expected) in [(1, (0, 0)), (1, (1, 0)), (2, (2, 1))] {
        let service = layer.layer(service_fn(
            move |_| async move { Ok::<u64, Infallible>(row) },
        ));
        assert_eq!(service.oneshot(7).await, Ok(1));
        assert_eq!(findings(&cache).await, expected);
    }
    assert_eq!(
        get_with(&cache, "row:7", AUDITED, Default::default(), 2).await,
        1
    );
    assert_eq!(findings(&cache).await, (3, 2));
}
