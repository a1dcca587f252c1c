//! The metrics that the manual lists, as Prometheus gets them. Each test has its own namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer};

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
        ("route_queued route=/", 0),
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
    assert_eq!(samples("results"), expected);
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

    let mut requests = samples("names");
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
        samples("grpc"),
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

#[tokio::test]
async fn the_manual_lists_the_metrics_that_there_are() {
    install();
    tokio::time::pause();
    let cache = every_result("manual").await;
    for row in [1, 2] {
        get_with(&cache, "audited", MUTEX.audit(1.0), Default::default(), row).await;
    }
    eventually("the audit has its verdict", async || {
        cache.stats().mismatches == 1
    })
    .await;
    tokio::time::resume();
    let redis = RedisServer::stopped(&[]);
    let cache = settings(redis.url()).namespace("manual").build().unwrap();
    until_breaker_opens(&cache).await;
    ends(cache.clear()).await.unwrap_err();

    let manual = include_str!("../../docs/observability.md");
    let listed: BTreeSet<_> = manual
        .split('`')
        .filter_map(|code| code.strip_prefix("tower_cache_"))
        .filter(|name| !name.contains("::"))
        .collect();
    let samples = samples("manual");
    let names = samples.keys().filter_map(|series| series.split(' ').next());
    let exported: BTreeSet<_> = names
        .map(|name| name.trim_end_matches("_sum").trim_end_matches("_count"))
        .collect();
    assert_eq!(exported, listed);
}
