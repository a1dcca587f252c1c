//! The other response caches for tower, each set up to do as little work per hit as it can.

use std::collections::HashSet;

use anyhow::Result;
use axum::body::Body;
use cached::LruTtlCache;
use hitbox::concurrency::BroadcastConcurrencyManager;
use hitbox::offload::OffloadManager;
use hitbox::policy::{ConcurrencyLimit, PolicyConfig};
use hitbox::{CacheKey, KeyPart};
use hitbox_backend::composition::policy::RefillPolicy;
use hitbox_backend::format::BincodeFormat;
use hitbox_backend::{CacheKeyFormat, Compose};
use hitbox_http::extractors::Path;
use hitbox_http::predicates::{NeutralRequestPredicate, NeutralResponsePredicate};
use hitbox_moka::MokaBackend;
use hitbox_redis::ConnectionMode;
use tower::Layer;
use tower_http_cache::StreamingPolicy;
use tower_http_cache::prelude::{CacheBackend, CachePolicy, InMemoryBackend, RedisBackend};

use super::TTL;
use super::client::Http;
use super::contender::{Contender, NoBody};
use super::origin::{Origin, Reply};
use super::page::{Page, Site, keyed_by_headers};
use super::request::{Headers, PLAIN, ROUTE};
use super::writer::Writer;
use crate::system::redis::{Redis, connect};

pub const AXUM_RESPONSE_CACHE: &str = "axum-response-cache";
pub const TOWER_HTTP_CACHE: &str = "tower-http-cache";
pub const HITBOX: &str = "hitbox";

/// Enough entries for a cache that is asked for one key.
pub const FEW: u64 = 1000;

/// All three in process memory, each with an origin of its own.
pub fn in_memory(reply: Reply, headers: Headers) -> [Contender; 3] {
    [
        axum_response_cache(reply.origin(), headers),
        tower_http_cache(InMemoryBackend::new(FEW), reply.origin(), headers),
        hitbox(moka(FEW), reply.origin(), headers),
    ]
}

/// The two that can use Redis. Neither has a local tier in this set-up.
pub async fn on_redis(url: &str, origins: [Origin; 2]) -> Result<[Contender; 2]> {
    Ok([
        writing_tower_http_cache(url, origins[0]).await?.0,
        writing_hitbox(url, origins[1]).await?.0,
    ])
}

/// tower-http-cache has no client for a cluster.
pub fn hitbox_on_cluster(nodes: &[Redis], origin: Origin) -> Result<Contender> {
    let connection = ConnectionMode::cluster(nodes.iter().map(|node| &node.url));
    let backend = hitbox_redis::RedisBackend::builder().connection(connection);
    Ok(hitbox(backend.build()?, origin, &PLAIN))
}

pub async fn writing_tower_http_cache(url: &str, origin: Origin) -> Result<(Contender, Writer)> {
    let backend = RedisBackend::new(connect(url).await?);
    let contender = tower_http_cache(backend.clone(), origin, &PLAIN);
    let writer = Writer::deleting(origin, move |id| {
        let backend = backend.clone();
        async move {
            backend
                .invalidate(&format!("/shops/{id}"))
                .await
                .expect("a delete")
        }
    });
    Ok((contender, writer))
}

pub async fn writing_hitbox(url: &str, origin: Origin) -> Result<(Contender, Writer)> {
    let backend = hitbox_redis::RedisBackend::builder().connection(ConnectionMode::single(url));
    Ok(hitbox_and_writer(
        connected(backend.build()?).await?,
        origin,
    ))
}

/// hitbox connects on first use, and each clone made before that makes a connection of its own.
async fn connected<B: hitbox_backend::Backend>(backend: B) -> Result<B> {
    let removed = backend.remove(&CacheKey::new("", 0, Vec::new())).await;
    removed.map_err(|error| anyhow::anyhow!("{error}"))?;
    Ok(backend)
}

/// moka in front of Redis. A delete reaches Redis and this cache's moka, and no other cache's.
pub async fn writing_hitbox_with_local_tier(
    url: &str,
    entries: u64,
    origin: Origin,
) -> Result<(Contender, Writer)> {
    let (contender, writer) = hitbox_and_writer(moka_and_redis(url, entries).await?, origin);
    Ok((contender.named("hitbox with moka in front"), writer))
}

async fn moka_and_redis(
    url: &str,
    entries: u64,
) -> Result<impl hitbox_backend::CacheBackend + Clone + use<>> {
    let shared = hitbox_redis::RedisBackend::builder()
        .connection(ConnectionMode::single(url))
        // Keys in another format, which keeps them apart from those of hitbox without moka.
        .key_format(CacheKeyFormat::UrlEncoded)
        .build()?;
    Ok(moka(entries)
        .compose(connected(shared).await?, OffloadManager::default())
        .refill(RefillPolicy::Always))
}

fn hitbox_and_writer<B>(backend: B, origin: Origin) -> (Contender, Writer)
where
    B: hitbox_backend::CacheBackend + Clone + 'static,
{
    let contender = hitbox(backend.clone(), origin, &PLAIN);
    let writer = Writer::deleting(origin, move |id| {
        let backend = backend.clone();
        let key = CacheKey::new("", 0, vec![KeyPart::new("id", Some(id.to_string()))]);
        async move {
            backend.remove(&key).await.expect("a delete");
        }
    });
    (contender, writer)
}

/// Its default store: a map without a bound, so a hit keeps no order of use.
pub fn axum_response_cache(origin: Origin, headers: Headers) -> Contender {
    let service = axum_response_cache::CacheLayer::with_lifespan(TTL).layer(origin.with_body());
    Contender::new(
        AXUM_RESPONSE_CACHE,
        origin,
        Http::<_, Body>::new(service, headers),
    )
}

pub fn bounded_axum_response_cache(entries: u64, origin: Origin) -> Contender {
    let store = LruTtlCache::with_size_and_ttl(entries as usize, TTL);
    let service = axum_response_cache::CacheLayer::with(store).layer(origin.with_body());
    Contender::new(
        AXUM_RESPONSE_CACHE,
        origin,
        Http::<_, Body>::new(service, &PLAIN),
    )
}

pub fn tower_http_cache(backend: impl CacheBackend, origin: Origin, headers: Headers) -> Contender {
    let service = tower_http_cache_layer(backend).layer(origin);
    Contender::new(
        TOWER_HTTP_CACHE,
        origin,
        Http::<_, NoBody>::new(service, headers),
    )
}

pub fn tower_http_cache_layer<B: CacheBackend>(backend: B) -> tower_http_cache::CacheLayer<B> {
    // It clones its policy for each request, and the default lists hold twelve strings.
    let streaming = StreamingPolicy {
        excluded_content_types: HashSet::new(),
        force_cache_content_types: HashSet::new(),
        ..StreamingPolicy::default()
    };
    let policy = CachePolicy::new(TTL, TTL, [200]).with_streaming_policy(streaming);
    tower_http_cache::CacheLayer::builder(backend)
        .policy(policy)
        .build()
}

/// hitbox's memory store, with the binary format in place of its default, JSON.
pub fn moka(entries: u64) -> MokaBackend<BincodeFormat> {
    MokaBackend::builder()
        .max_entries(entries)
        .value_format(BincodeFormat)
        .build()
}

/// A macro, because the layer's type depends on the bodies of the service it will wrap.
macro_rules! hitbox_layer {
    ($backend:expr) => {{
        let one_fill = ConcurrencyLimit::new(1).expect("a valid limit");
        let config = hitbox::Config::builder()
            .request_predicate(NeutralRequestPredicate::new())
            .response_predicate(NeutralResponsePredicate::new())
            .extractor(Path::new(ROUTE))
            .policy(
                PolicyConfig::builder()
                    .ttl(TTL)
                    .concurrency(one_fill)
                    .build(),
            )
            .build();
        hitbox_tower::Cache::builder()
            .backend($backend)
            .config(config)
            .concurrency_manager(BroadcastConcurrencyManager::new())
            .build()
    }};
}

pub fn hitbox<B>(backend: B, origin: Origin, headers: Headers) -> Contender
where
    B: hitbox_backend::CacheBackend + Clone + 'static,
{
    let service = hitbox_layer!(backend).layer(origin);
    Contender::new(HITBOX, origin, Http::<_, NoBody>::new(service, headers))
}

/// tower-http-cache on Redis, in front of `page`.
pub async fn tower_http_cache_site(url: &str, page: Page) -> Result<Site> {
    let layer = tower_http_cache_layer(RedisBackend::new(connect(url).await?));
    Ok(Site::new(keyed_by_headers(layer.layer(page))))
}

/// hitbox with moka in front of Redis, in front of `page`.
pub async fn hitbox_site(url: &str, page: Page) -> Result<Site> {
    let layer = hitbox_layer!(moka_and_redis(url, FEW).await?);
    Ok(Site::new(keyed_by_headers(layer.layer(page))))
}

/// All three as axum routes. They wrap the origin itself, which is cheaper to clone than a handler.
pub fn routes(reply: Reply) -> [(&'static str, Origin, axum::routing::MethodRouter); 3] {
    use axum::routing::get_service;

    let [a, b, c] = [(); 3].map(|()| reply.origin());
    let first = axum_response_cache::CacheLayer::with_lifespan(TTL).layer(a.with_body());
    let second = tower_http_cache_layer(InMemoryBackend::new(FEW)).layer(b);
    let third = hitbox_layer!(moka(FEW)).layer(c);
    let failed = async |_| http::StatusCode::INTERNAL_SERVER_ERROR;
    [
        (AXUM_RESPONSE_CACHE, a, get_service(first)),
        (
            TOWER_HTTP_CACHE,
            b,
            get_service(second).handle_error(failed),
        ),
        (HITBOX, c, get_service(third)),
    ]
}
