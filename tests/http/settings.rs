//! Errors name what is wrong, and nothing that is printed holds a secret.

use std::time::Duration;

use tower::{Layer, Service};

use crate::harness::*;

#[test]
fn a_setting_that_cannot_work_gives_an_error_that_names_it() {
    let (new, zero, max) = (Cache::builder, Duration::ZERO, Duration::MAX);
    for (name, settings) in [
        ("namespace", new().namespace("")),
        ("namespace", new().namespace("n".repeat(129))),
        ("max_body", new().max_body(0)),
        ("max_body", new().max_body(usize::MAX)),
        ("body_timeout", new().body_timeout(zero)),
        ("pass_ttl", new().pass_ttl(zero)),
        ("lease", new().lease(ms(1))),
        ("fill_timeout", new().fill_timeout(max)),
        ("refresh_pool", new().refresh_pool(0)),
        ("max_origin_calls", new().max_origin_calls(0)),
        ("queue_wait", new().queue_wait(max)),
        ("redis_timeout", new().redis_timeout(zero)),
        ("window", new().window(zero)),
        ("heartbeat", new().heartbeat(ms(500))),
        ("heartbeat", new().window(ms(300))),
        ("log_capacity", new().log_capacity(0)),
    ] {
        let error = settings.build().expect_err(name).to_string();
        assert!(error.starts_with(&format!("invalid {name}")), "{error}");
    }
}

#[test]
fn a_guard_that_cannot_work_gives_an_error_that_names_the_cause() {
    for (capacity, rate, name) in [
        (0, 0.01, "capacity"),
        (u64::MAX, 0.01, "capacity"),
        (10, 0.0, "error rate"),
        (10, 1.0, "error rate"),
        (10, f64::NAN, "error rate"),
    ] {
        let error = Cache::memory().guard("g", capacity, rate).expect_err(name);
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_extremes_that_are_accepted_work() {
    let (new, max, day) = (Cache::builder, Duration::MAX, secs(24 * 3600));
    let forever = Policy::logical_expire(max)
        .stale_if_error(max)
        .null_ttl(max);
    for (settings, policy) in [
        (new().local_capacity(usize::MAX), MUTEX),
        (new().fill_buffers(0).log_capacity(1), MUTEX),
        (new().fill_buffers(usize::MAX).outage_ttl(max), MUTEX),
        (new().refresh_pool(usize::MAX), LOGICAL),
        (new().max_origin_calls(usize::MAX), MUTEX),
        (new().lease(day).fill_timeout(day).queue_wait(day), MUTEX),
        (new().lease(ms(10)).outage_ttl(ms(0)), MUTEX),
        (new().window(ms(10)).heartbeat(ms(1)), MUTEX),
        (new(), forever),
        (new(), MUTEX.jitter(f64::NAN).early_refresh(f64::NAN)),
        (new(), MUTEX.jitter(-1.0).early_refresh(f64::INFINITY)),
    ] {
        let row = format!("{settings:?}, {policy:?}");
        let app = App::on(settings, policy, [reply("200")]);
        app.herd(3, "/").await;
        assert_eq!(app.ask("/").await, "200 #1 hit", "{row}");
        app.cache.invalidate_path("/").await.unwrap();
        assert_ne!(app.ask("/").await.body, b"#1", "{row}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_too_big_for_the_local_tier_is_still_shared_with_its_waiters() {
    let big = reply("200").body([Step::Filler(10_000)]);
    let app = App::on(Cache::builder().local_capacity(1000), MUTEX, [big]);
    app.herd(10, "/").await;
    assert_eq!(app.origin.calls(), 1);
    assert!(app.cache.stats().local_bytes <= 1000);
}

#[cfg(feature = "redis")]
#[test]
fn a_bad_url_gives_an_error_that_names_the_problem_and_not_the_password() {
    for (url, problem) in [
        (":hunter2@cache.invalid", "must start with"),
        ("redis://:hunter2@", "host"),
        ("redis://:hunter2@cache.invalid:port", "port"),
        ("redis://:hunter2@cache.invalid/first", "database"),
        ("redis+sentinel://:hunter2@cache.invalid", "name"),
        #[cfg(not(feature = "tls"))]
        ("rediss://:hunter2@cache.invalid", "feature `tls`"),
    ] {
        let error = Cache::redis(url).expect_err(url);
        let text = format!("{error} {error:?}");
        assert!(text.contains(problem), "{text}");
        assert!(!text.contains("hunter2"), "{text}");
    }
}

/// Outside any runtime, so it also shows that building connects to nothing.
#[cfg(feature = "redis")]
#[test]
fn debug_output_holds_no_password() {
    for url in [
        "redis://app:hunter2@cache.invalid",
        "redis+cluster://:hunter2@cache.invalid",
        "redis+sentinel://cache.invalid/main?sentinel_password=hunter2",
    ] {
        let settings = Cache::builder().namespace("shop").redis(url);
        let cache = settings.clone().build().unwrap();
        let guard = cache.guard("shops", 10, 0.01).unwrap();
        let layer = CacheLayer::new(&cache, MUTEX).guard(&guard, |_| Some(1));
        let (service, stats) = (layer.layer(()), cache.stats());
        let text = format!("{:#?}", (settings, cache, guard, layer, service, stats));
        assert!(text.contains("shop") && !text.contains("hunter2"), "{text}");
    }
}

#[cfg(feature = "tls")]
#[test]
fn neither_debug_output_nor_an_error_holds_a_private_key() {
    let settings = Cache::builder().redis("rediss://cache.invalid");
    let settings = settings.tls_identity("no chain", "hunter2");
    let text = format!("{settings:?} {:?}", settings.clone().build().unwrap_err());
    let as_bytes = format!("{:?}", b"hunter2");
    assert!(text.contains("ConfigError"), "{text}");
    assert!(
        !text.contains("hunter2") && !text.contains(&as_bytes),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn debug_output_holds_nothing_of_a_request_or_a_body() {
    let origin = Origin::new([reply("200").body([Step::Text("hunter2")])]);
    let layer = CacheLayer::new(&Cache::memory(), MUTEX).per_user(|_| Some("hunter2".into()));
    let mut service = layer.layer(origin);
    for status in ["uri-miss", "hit"] {
        let future = service.call(request("/hunter2 | cookie: hunter2"));
        let pending = format!("{future:?}");
        let text = format!("{pending} {:?} {service:?}", future.await.unwrap());
        assert!(text.contains(status) && !text.contains("hunter2"), "{text}");
    }
}
