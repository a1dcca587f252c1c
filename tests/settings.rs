//! A builder and a policy can be read from a file or from the environment.

#![cfg(all(feature = "redis", feature = "serde"))]

use std::{fmt::Debug, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tower_cache_aside::{Cache, CacheBuilder, Policy};

const MINUTE: Duration = Duration::from_secs(60);
const URL: &str = "redis://:hunter2@127.0.0.1:1";

#[track_caller]
fn assert_same<T: Debug>(read: T, built: T) {
    assert_eq!(format!("{read:#?}"), format!("{built:#?}"));
}

fn from_toml<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).unwrap()
}

/// The error in a format that does not name the field itself.
fn refusal<T: DeserializeOwned + Debug>(table: serde_json::Value) -> String {
    serde_json::from_value::<T>(table).unwrap_err().to_string()
}

#[test]
fn the_manual_has_every_default_of_the_builder() {
    let manual = include_str!("../docs/settings.md");
    let (_, rest) = manual.split_once("```toml").unwrap();
    let (defaults, _) = rest.split_once("```").unwrap();
    assert_same(from_toml(defaults), Cache::builder());

    let shown = format!("{:#?}", Cache::builder());
    for (name, _) in shown.lines().skip(2).filter_map(|it| it.split_once(':')) {
        assert!(manual.contains(name.trim()), "{name}");
    }
}

#[test]
fn a_builder_is_read_from_toml() {
    let file = r#"
        namespace = "shop"
        version = 42
        local_capacity = "1.5 GiB"
        max_body = 1000
        fill_buffers = "2mb"
        max_origin_calls = "1_000"
        pacing = false
        lease = "1m 30s"
        heartbeat = "50 MS"
        quiet_after = " 5M "
    "#;
    let built = (Cache::builder().namespace("shop").version("42"))
        .local_capacity(3 << 29)
        .max_body(1000)
        .fill_buffers(2_000_000)
        .max_origin_calls(1000)
        .pacing(false)
        .lease(Duration::from_secs(90))
        .heartbeat(Duration::from_millis(50))
        .quiet_after(5 * MINUTE);
    assert_same(from_toml(file), built);
}

#[test]
fn a_policy_is_read_from_toml() {
    let file = r#"
        stale_for = "2m"
        expiry = "logical"
        ttl = "1m"
        stale_if_error = "3m"
        stale_after = "4m"
        stale_if_unverified = true
        propagate_expiry = true
        fill_timeout = "5m"
        revalidate_for = "6m"
        null_ttl = "7m"
        jitter = 0
        early_refresh = 1.5
        audit = "0.01"
    "#;
    let built = (Policy::logical_expire(MINUTE).stale_for(2 * MINUTE))
        .stale_if_error(3 * MINUTE)
        .stale_after(4 * MINUTE)
        .stale_if_unverified()
        .propagate_expiry()
        .fill_timeout(5 * MINUTE)
        .revalidate_for(6 * MINUTE)
        .null_ttl(7 * MINUTE)
        .jitter(0.0)
        .early_refresh(1.5)
        .audit(0.01);
    assert_same(from_toml(file), built);

    let mutex = Policy::mutex(MINUTE);
    for (more, built) in [
        ("", mutex),
        ("expiry = 'mutex'", mutex),
        ("never_expire = false", mutex),
        ("never_expire = true", mutex.never_expire()),
        ("expiry = 'Logical'", Policy::logical_expire(MINUTE)),
    ] {
        assert_same(from_toml(&format!("ttl = '1m'\n{more}")), built);
    }
}

/// So a new option cannot be left out of files.
#[test]
fn every_option_of_a_policy_is_a_field() {
    let source = include_str!("../src/policy.rs");
    let methods = source.split("pub const fn ").skip(1);
    for (name, _) in methods.filter_map(|rest| rest.split_once('(')) {
        if !["mutex", "logical_expire"].contains(&name) {
            let error = refusal::<Policy>(json!({ name: "?" }));
            assert!(error.contains("expected"), "{error}");
        }
    }
}

#[test]
fn both_are_read_from_the_environment() {
    #[derive(Deserialize)]
    struct App {
        cache: CacheBuilder,
        menu: Policy,
    }
    let variables = [
        ("APP__CACHE__REDIS", URL),
        ("APP__CACHE__LOCAL_CAPACITY", "256MiB"),
        ("APP__CACHE__REFRESH_POOL", "3"),
        ("APP__CACHE__PACING", "OFF"),
        ("APP__MENU__TTL", "60s"),
        ("APP__MENU__JITTER", "0.5"),
        ("APP__MENU__STALE_IF_UNVERIFIED", "1"),
    ];
    for guesses_types in [false, true] {
        let environment = config::Environment::with_prefix("APP")
            .separator("__")
            .try_parsing(guesses_types)
            .source(Some(variables.map(|(a, b)| (a.into(), b.into())).into()));
        let config = config::Config::builder().add_source(environment).build();
        let app: App = config.unwrap().try_deserialize().unwrap();
        let built = Cache::builder().local_capacity(256 << 20).refresh_pool(3);
        assert_same(app.cache, built.pacing(false));
        let built = Policy::mutex(MINUTE).jitter(0.5).stale_if_unverified();
        assert_same(app.menu, built);
    }
}

#[test]
fn null_leaves_the_default_and_a_builder_can_be_flattened() {
    #[derive(Deserialize)]
    struct App {
        port: u16,
        #[serde(flatten)]
        cache: CacheBuilder,
    }
    let file = json!({ "port": 80, "lease": "1m", "quiet_after": null });
    let app: App = serde_json::from_value(file).unwrap();
    assert_eq!(app.port, 80);
    assert_same(app.cache, Cache::builder().lease(MINUTE));
}

#[test]
fn a_wrong_or_unknown_field_is_refused_by_name() {
    for (name, value, cause) in [
        ("lease", json!(30), "with a unit"),
        ("lease", json!("30"), "with a unit"),
        ("lease", json!("0"), "with a unit"),
        ("lease", json!("-1s"), "with a unit"),
        ("lease", json!(""), "with a unit"),
        ("max_body", json!(-1), "a size"),
        ("max_body", json!("4 miles"), "a size"),
        ("refresh_pool", json!(1.5), "whole number"),
        ("pacing", json!("maybe"), "true or false"),
        ("namespace", json!(["a"]), "expected text"),
        ("leas", json!("1s"), "unknown field"),
    ] {
        let error = refusal::<CacheBuilder>(json!({ name: value }));
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    for (table, expected) in [
        (json!({}), "missing field `ttl`"),
        (json!({ "tll": "1m" }), "`tll`: unknown field"),
        (json!({ "ttl": 60 }), "`ttl`: expected a duration"),
        (json!({ "expiry": "lazy" }), "`expiry`: expected mutex"),
        (json!({ "jitter": 10 }), "`jitter`: expected a number from"),
        (
            json!({ "early_refresh": "NaN" }),
            "`early_refresh`: expected",
        ),
    ] {
        let error = refusal::<Policy>(table);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn build_checks_what_was_read() {
    for (file, setting) in [("redis = 'http://a'", "URL"), ("lease = '1ms'", "lease")] {
        let error = from_toml::<CacheBuilder>(file).build().unwrap_err();
        assert!(error.to_string().contains(setting), "{error}");
    }
}

#[test]
fn no_error_or_debug_shows_a_password() {
    let builder: CacheBuilder = from_toml(&format!("redis = '{URL}'"));
    let bad_url: CacheBuilder = from_toml(&format!("redis = '{URL}x/y'"));
    let bad_neighbour = toml::from_str::<CacheBuilder>(&format!("redis = '{URL}'\nlease = 3"));
    let mut shown = vec![
        format!("{builder:?}"),
        format!("{:?}", builder.build().unwrap()),
        format!("{:?}", bad_url.build().unwrap_err()),
        bad_neighbour.unwrap_err().to_string(),
        refusal::<CacheBuilder>(json!(URL)),
        refusal::<CacheBuilder>(json!({ "redis": [URL] })),
    ];
    for name in ["url", "lease", "max_body", "refresh_pool", "pacing"] {
        shown.push(refusal::<CacheBuilder>(json!({ name: URL })));
    }
    assert!(!shown.concat().contains("hunter2"), "{shown:#?}");
}
