//! Spans are children of the caller's, and neither they nor events hold what a request carries.

use std::{cell::RefCell, io, sync::Once};

use http::Request;
use tokio::time::sleep;
use tower_cache_aside::{Cache, Directive, Invalidation, Policy};
use tracing::{Instrument, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{fleet::*, site::*};

// Each test has a runtime of one thread. The subscriber is global, because a thread's own would miss
// call sites that a parallel test has reached first.
thread_local!(static TRACE: RefCell<String> = RefCell::default());

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A span may close while its thread ends.
        let _ = TRACE.try_with(|trace| trace.borrow_mut().push_str(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Records every event and every new span, at every level.
fn record() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_span_events(FmtSpan::NEW)
            .with_target(false)
            .with_ansi(false)
            .without_time()
            .with_writer(|| Writer)
            .init();
    });
    TRACE.take();
}

/// The lines since the last call.
fn lines() -> Vec<String> {
    TRACE
        .take()
        .lines()
        .map(|line| line.trim().to_owned())
        .collect()
}

fn without_decisions(mut lines: Vec<String>) -> Vec<String> {
    lines.retain(|line| !line.contains(": decided "));
    lines
}

#[tokio::test(start_paused = true)]
async fn a_fill_runs_in_a_child_of_its_leaders_span_and_a_hit_or_a_waiter_has_none() {
    record();
    let site = Site::new(&Cache::memory(), MUTEX);
    tokio::join!(
        biased;
        site.get("/slow").instrument(info_span!("leader")),
        site.get("/slow").instrument(info_span!("waiter")),
    );
    site.get("/slow").instrument(info_span!("hit")).await;

    let expected = [
        "INFO leader: new",
        "INFO waiter: new",
        r#"INFO leader:cache.fill{layer="http" miss=Cold}: new"#,
        r#"INFO leader:cache.fill{layer="http" miss=Cold}: in the origin"#,
        "INFO hit: new",
    ];
    assert_eq!(without_decisions(lines()), expected);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_runs_in_a_child_of_the_span_that_found_the_entry_stale() {
    record();
    let site = Site(
        Site::new(&Cache::memory(), Policy::logical_expire(TTL))
            .0
            .name("shops"),
    );
    site.get("/shop").instrument(info_span!("first")).await;
    sleep(TTL + ms(1)).await;
    lines();

    site.get("/shop").instrument(info_span!("second")).await;
    sleep(ms(1)).await;

    let expected = [
        "INFO second: new",
        r#"INFO second:cache.refresh{layer="shops"}: new"#,
        r#"INFO second:cache.refresh{layer="shops"}: in the origin"#,
    ];
    assert_eq!(without_decisions(lines()), expected);
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_is_a_child_of_its_callers_span() {
    record();
    let cache = Cache::memory();
    let what = Invalidation::new().key("shop:7").tag("shops");
    cache
        .invalidate(what)
        .instrument(info_span!("writer"))
        .await
        .unwrap();
    cache.clear().instrument(info_span!("admin")).await.unwrap();

    let expected = [
        "INFO writer: new",
        "INFO writer:cache.invalidate{tags=2 clear=false}: new",
        "INFO admin: new",
        "INFO admin:cache.invalidate{tags=0 clear=true}: new",
    ];
    assert_eq!(lines(), expected);
}

#[tokio::test]
async fn nothing_traced_holds_a_key_a_tag_a_header_or_a_password() {
    record();
    let redis = RedisServer::start().await;
    redis
        .add_user("shop", "secret-password", "~* &* +@all")
        .await;
    let admitted = cache(redis.url_as("shop", "secret-password"));
    let refused = cache(redis.url_as("shop", "secret-mistake"));

    for cache in [&admitted, &refused] {
        let site = Site::new(cache, STALE);
        let site = Site(site.0.per_user(|_| Some("secret-user".into())));
        let request = |method, path| {
            let uri = format!("http://secret-host/secret-path/{path}?secret-query");
            Request::builder()
                .method(method)
                .uri(uri)
                .header("authorization", "secret-token")
        };
        eventually("a refresh begins", async || {
            site.send(request("GET", "shop")).await;
            cache.stats().refreshes > 0
        })
        .await;
        for (method, path) in [
            ("GET", "broken"),
            ("GET", "personal"),
            ("GET", "personal"),
            ("PUT", "shop"),
        ] {
            site.send(request(method, path)).await;
        }
        get_with(
            cache,
            "secret-key",
            MUTEX,
            Directive::new().tag("secret-tag"),
            1,
        )
        .await;
        let what = Invalidation::new()
            .key("secret-key")
            .tag("secret-tag")
            .path("/secret-path");
        let outcome = ends(cache.invalidate(what.clone())).await;
        tracing::info!(?cache, layer = ?site.0, ?what, ?outcome);
    }

    let trace = lines().join("\n");
    for expected in ["cache.fill", "cache.refresh", "cache.invalidate", "WARN"] {
        assert!(trace.contains(expected), "{expected} in {trace}");
    }
    assert!(!trace.contains("secret"), "{trace}");
}
