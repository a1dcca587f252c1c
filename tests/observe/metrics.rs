//! The metrics that the manual lists, as Prometheus gets them. Each test has its own namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Values};

use crate::{fleet::*, site::*};

static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

fn install() {
    LazyLock::force(&RECORDER);
}

/// The samples of a namespace as `name label=value …`, without the prefix and the quantiles.
fn samples(namespace: &str) -> BTreeMap<String, f64> {
    let own = format!("namespace={namespace}");
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        let series = series.replace('"', "");
        let mut words: Vec<_> = series.trim_end_matches('}').split(['{', ',']).collect();
        words.remove(words.iter().position(|word| *word == own)?);
        words[0] = words[0].strip_prefix("tower_cache_").unwrap();
        words[1..].sort_unstable();
        (!series.contains("quantile")).then(|| (words.join(" "), value.parse().unwrap()))
    };
    RECORDER.render().lines().filter_map(sample).collect()
}

/// Those of the samples that have left zero.
fn risen(namespace: &str) -> BTreeMap<String, f64> {
    let mut samples = samples(namespace);
    samples.retain(|_, value| *value > 0.0);
    samples
}

fn table<const N: usize>(rows: [(&str, u64); N]) -> BTreeMap<String, f64> {
    rows.map(|(series, value)| (series.to_owned(), value as f64))
        .into()
}

#[tokio::test(start_paused = true)]
async fn every_result_is_exported_with_its_labels_and_no_others() {
    install();
    let cache = every_result("results").await;

    let expected = table([
        ("requests_total layer=site result=local_hit", 11),
        ("requests_total layer=site result=stale_hit", 4),
        ("requests_total layer=site result=coalesced", 3),
        ("requests_total layer=site result=miss", 5),
        (
            "requests_total layer=site reason=credentials result=bypass",
            1,
        ),
        ("requests_total layer=site reason=method result=bypass", 1),
        (
            "requests_total layer=site reason=set-cookie result=bypass",
            2,
        ),
        ("requests_total layer=site result=shed", 1),
        ("shed_total layer=site reason=cap", 1),
        ("route_pace route=/", 1),
        ("requests_total layer=site result=guard_rejection", 7),
        ("absent_hits_total layer=site", 6),
        ("fill_duration_seconds_count layer=site", 6),
        ("fill_duration_seconds_sum layer=site", 2 * SLOW.as_secs()),
        ("failed_fills_total layer=site", 2),
        ("refreshes_total layer=site", 1),
        ("invalidations_total", 3),
        ("local_entries", 3),
        ("local_bytes", cache.stats().local_bytes),
    ]);
    let mut risen = risen("results");
    risen.retain(|series, _| !series.starts_with("invalidation_duration"));
    assert_eq!(risen, expected);
    assert_eq!(samples("results")["route_queued route=/"], 0.0);
}

#[tokio::test(start_paused = true)]
async fn every_series_but_those_of_bypasses_and_routes_is_there_at_zero_before_any_request() {
    install();
    let cache = Cache::builder().namespace("unused").build().unwrap();
    let layer = CacheLayer::new(&cache, MUTEX).name("site");
    let _service = layer.layer(service_fn(async |()| Ok::<_, ()>(())));
    let _rows: Values<u64, u64> = cache.values("rows", MUTEX);
    let zeros = samples("unused");
    assert!(zeros.values().all(|&value| value == 0.0), "{zeros:?}");
    assert!(zeros.contains_key("failed_fills_total layer=rows"));
    assert!(!zeros.contains_key("failed_fills_total layer=http"));

    every_result("used").await;
    let mut later = samples("used");
    later.retain(|series, _| !series.contains("bypass") && !series.starts_with("route"));
    later.retain(|series, _| !zeros.contains_key(series));
    assert_eq!(later, table([]));
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_comes_after_the_layer_gets_the_zeros_with_the_first_request() {
    let site = metrics::with_local_recorder(&metrics::NoopRecorder, || {
        let cache = Cache::builder().namespace("late").build().unwrap();
        let site = Site::new(&cache, MUTEX);
        site.0.layer(());
        site
    });
    install();
    assert_eq!(samples("late"), table([]));
    site.get("/").await;
    assert_eq!(samples("late")["shed_total layer=http reason=cap"], 0.0);
}

#[tokio::test]
async fn invalidations_show_how_full_the_log_is_how_long_they_take_and_how_many_wait() {
    install();
    let redis = RedisServer::start().await;
    let builder = settings(redis.url()).namespace("log").log_capacity(8);
    let cache = builder.build().unwrap();
    let shows = async |series: &str, value: f64| {
        eventually(series, async || samples("log")[series] == value).await;
    };
    get(&cache, "any", 1).await;
    for key in ["a", "b"] {
        cache.invalidate_key(key).await.unwrap();
    }
    shows("invalidation_duration_seconds_count", 2.0).await;
    shows("log_used_ratio", 0.25).await;
    assert!(samples("log")["invalidation_duration_seconds_sum"] > 0.0);
    assert!(samples("log")["log_reach_seconds"] > 0.0);

    redis.kill();
    for key in ["a", "b", "c"] {
        ends(cache.invalidate_key(key)).await.unwrap_err();
    }
    shows("unsent_invalidations", 3.0).await;
    redis.restart().await;
    shows("unsent_invalidations", 0.0).await;
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_layer_has_its_default_name_and_no_key_makes_a_series() {
    install();
    let cache = Cache::builder().namespace("names").build().unwrap();
    let keyed = CacheLayer::keyed(&cache, MUTEX, |id| format!("secret-keyed:{id}"));
    for id in (0..10u64).chain(0..10) {
        Site::new(&cache, MUTEX)
            .get(&format!("/secret-path/{id}"))
            .await;
        get(&cache, &format!("secret-key:{id}"), id).await;
        keyed
            .layer(service_fn(async |id: u64| Ok::<_, ()>(id)))
            .oneshot(id)
            .await
            .unwrap();
    }

    let mut requests = risen("names");
    requests.retain(|series, _| series.starts_with("requests_total"));
    let expected = table([
        ("requests_total layer=cache result=local_hit", 10),
        ("requests_total layer=cache result=miss", 10),
        ("requests_total layer=http result=local_hit", 10),
        ("requests_total layer=http result=miss", 10),
        ("requests_total layer=keyed result=local_hit", 10),
        ("requests_total layer=keyed result=miss", 10),
    ]);
    assert_eq!(requests, expected);
    assert!(!RECORDER.render().contains("secret"));
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn the_grpc_layer_is_named_grpc() {
    install();
    let cache = Cache::builder().namespace("grpc").build().unwrap();
    let origin = service_fn(async |_| Ok::<_, ()>(http::Response::new(String::new())));
    let service = CacheLayer::grpc(&cache, MUTEX).layer(origin);
    service
        .oneshot(http::Request::new(String::new()))
        .await
        .unwrap();

    assert_eq!(
        risen("grpc"),
        table([("requests_total layer=grpc reason=method result=bypass", 1)])
    );
}

#[tokio::test]
async fn the_use_of_redis_is_exported_as_stats_has_it() {
    install();
    let redis = RedisServer::start().await;
    let [writer, reader] = fleet(settings(redis.url()).namespace("redis"));
    get(&writer, "shop:7", 1).await;
    // Two caches of one namespace would overwrite each other's gauges.
    writer.shutdown().await;
    assert_eq!(get(&reader, "shop:7", 2).await, 1);

    redis.kill();
    until_breaker_opens(&reader).await;
    ends(reader.invalidate_key("shop:7")).await.unwrap_err();
    let breakers = async |open| samples("redis")["open_breakers"] == open;
    eventually("the gauge shows the open breaker", async || {
        breakers(1.0).await
    })
    .await;

    let (samples, stats) = (samples("redis"), [writer.stats(), reader.stats()]);
    let expected = table([
        ("requests_total layer=cache result=shared_hit", 1),
        ("failed_invalidations_total", 1),
        (
            "redis_errors_total",
            stats.iter().map(|stats| stats.redis_errors).sum(),
        ),
        (
            "redis_duration_seconds_count",
            stats.iter().map(|stats| stats.redis_calls).sum(),
        ),
    ]);
    for (series, value) in expected {
        assert_eq!(samples[&series], value, "{series}");
    }
    assert!(samples["redis_duration_seconds_sum"] > 0.0);

    redis.restart().await;
    eventually("the gauge shows the closed breaker", async || {
        breakers(0.0).await
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_the_metrics_that_there_are_and_the_alerts_use_no_others() {
    install();
    every_result("manual").await;
    let samples = samples("manual");
    let names = samples.keys().filter_map(|series| series.split(' ').next());
    let family = |name: &str| name.replace("_sum", "").replace("_count", "");
    let exported: BTreeSet<_> = names.map(family).collect();

    let named_in = |text: &str| -> BTreeSet<_> {
        (text.split(|c: char| !c.is_alphanumeric() && c != '_'))
            .filter_map(|word| word.strip_prefix("tower_cache_"))
            .filter(|name| !["", "aside"].contains(name) && !name.starts_with("outbox_"))
            .map(family)
            .collect()
    };
    assert_eq!(
        named_in(include_str!("../../docs/observability.md")),
        exported
    );
    let alerts = named_in(include_str!("../../examples/alerts/rules.yml"));
    assert!(
        !alerts.is_empty() && alerts.is_subset(&exported),
        "{alerts:?}"
    );
}
