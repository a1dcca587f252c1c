//! The layer's options, and the layers of tower and tower-http around it.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderName, Request, Response, header, request::Parts};
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower::{buffer::Buffer, limit::ConcurrencyLimit, timeout::Timeout};
use tower_http::{
    CompressionLevel, catch_panic::CatchPanic, compression::Compression, cors::CorsLayer,
    decompression::Decompression, limit::RequestBodyLimit,
};

use super::{origin, page};
use crate::{
    CacheLayer, Directive, Guard,
    http::HttpProtocol,
    tests::model::{
        draw::{Draw, With, ms},
        world::World,
    },
};

pub type Site = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Anonymous,
    Public,
    PerUser,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Neighbour {
    Compression,
    Decompression,
    Cors,
    CatchPanic,
    BodyLimit,
    Buffer,
    ConcurrencyLimit,
    Timeout,
}

/// Each flag stands for the layer's option of that name.
#[derive(Debug)]
pub struct Options {
    pub scope: Scope,
    tenant: bool,
    pub queries: bool,
    pub credential_header: bool,
    pub key_header: bool,
    pub negotiate_language: bool,
    negotiate_encoding: bool,
    pub negotiate_type: bool,
    pub session_cookies: bool,
    ignore_query: bool,
    query_params: bool,
    pub ignore_host: bool,
    key: bool,
    pub partition: bool,
    pub etag: bool,
    pub targeted_header: bool,
    rfc9111: bool,
    pub classify: bool,
    pub guard: bool,
    pub honor_client_no_cache: bool,
    pub invalidate_on_write: bool,
    explain: bool,
    name: bool,
    audit_ignore_header: bool,
    dry_run: bool,
    /// Innermost first.
    inside: Vec<Neighbour>,
    outside: Vec<Neighbour>,
}

impl Options {
    pub fn draw(rng: &mut Rng, world: &World) -> Self {
        use Neighbour::*;
        let mut some = |odds: &[(Neighbour, u32)]| {
            let drawn = odds.iter().filter(|(_, count)| rng.one_in(*count));
            let mut layers = Vec::from_iter(drawn.map(|(layer, _)| *layer));
            rng.shuffle(&mut layers);
            layers
        };
        let either = [
            (Compression, 5),
            (Cors, 4),
            (CatchPanic, 8),
            (BodyLimit, 8),
            (Buffer, 8),
        ];
        let inner = [(Decompression, 10), (ConcurrencyLimit, 10), (Timeout, 10)];
        let (inside, outside) = (some(&[&either[..], &inner].concat()), some(&either));
        Self {
            scope: rng.pick(&[Scope::Anonymous, Scope::Public, Scope::PerUser]),
            tenant: world.tenants > 1,
            queries: rng.one_in(4),
            credential_header: rng.one_in(3),
            key_header: rng.one_in(4),
            negotiate_language: rng.one_in(4),
            negotiate_encoding: rng.one_in(4),
            negotiate_type: rng.one_in(6),
            session_cookies: rng.one_in(2),
            ignore_query: rng.one_in(3),
            query_params: rng.one_in(4),
            ignore_host: rng.one_in(3),
            key: rng.one_in(5),
            partition: rng.one_in(8),
            etag: rng.one_in(2),
            targeted_header: rng.one_in(2),
            rfc9111: rng.one_in(3),
            classify: rng.one_in(4),
            guard: rng.one_in(10),
            honor_client_no_cache: rng.one_in(4),
            invalidate_on_write: !rng.one_in(5),
            explain: rng.one_in(6),
            name: rng.one_in(6),
            audit_ignore_header: rng.one_in(6),
            dry_run: rng.one_in(20),
            inside,
            outside,
        }
    }

    pub fn has(&self, layer: Neighbour) -> bool {
        self.inside.contains(&layer) || self.outside.contains(&layer)
    }

    /// For each cache, a site for each partition.
    pub async fn build(self: &Arc<Self>, world: &Arc<World>) -> Vec<Vec<Site>> {
        let guards = if self.guard {
            world.guards().await
        } else {
            Vec::new()
        };
        let site = |at: usize, partition: usize| {
            let (cache, policy) = (&world.setup.caches[at], world.setup.policy);
            let origin = origin::serve(world.clone(), self.clone(), partition);
            let inner = self.inside.iter().fold(origin, wrap);
            let cached = if self.queries {
                let is_read = |_: &Parts, body: &[u8]| (body != b"typo").then(|| body != b"write");
                let layer = CacheLayer::queries_or_pass(cache, policy, is_read).max_request(10);
                let inner = inner.map_request(|request: Request<_>| request.map(Body::new));
                boxed(self.apply(layer, guards.get(at), partition).layer(inner))
            } else {
                let layer = CacheLayer::new(cache, policy);
                boxed(self.apply(layer, guards.get(at), partition).layer(inner))
            };
            self.outside.iter().fold(cached, wrap)
        };
        let sites = |at| (0..=self.partition.into()).map(|it| site(at, it)).collect();
        (0..world.setup.caches.len()).map(sites).collect()
    }

    fn apply<P: HttpProtocol>(
        &self,
        layer: CacheLayer<P>,
        guard: Option<&Guard>,
        partition: usize,
    ) -> CacheLayer<P> {
        let (name, ignores_host) = (HeaderName::from_static, self.ignore_host);
        let key = move |it: &Parts| {
            let host = if ignores_host {
                ""
            } else {
                page::field(&it.headers, "host")
            };
            Some(format!("{host} {} {}", it.uri.path(), page::number(it)))
        };
        let tag = |head: &http::response::Parts, _: &[u8]| {
            Directive::new().tag(page::field(&head.headers, "x-tag"))
        };
        layer
            .when(self.scope == Scope::Public, |it| it.public())
            .when(self.scope == Scope::PerUser, |it| {
                it.per_user(|it| Some(page::user(it).into()))
            })
            .when(self.tenant, |it| it.tenant(page::tenant))
            .when(self.credential_header, |it| {
                it.credential_header(name("x-session"))
            })
            .when(self.key_header, |it| it.key_header(name("x-team")))
            .when(self.negotiate_language, |it| {
                it.negotiate(header::ACCEPT_LANGUAGE, ["en", "de"])
            })
            .when(self.negotiate_encoding, |it| {
                it.negotiate(header::ACCEPT_ENCODING, ["gzip"])
            })
            .when(self.negotiate_type, |it| {
                it.negotiate(header::ACCEPT, ["text/html", "application/json"])
            })
            .when(self.session_cookies, |it| it.session_cookies(["sid"]))
            .when(self.ignore_query, |it| it.ignore_query(["utm_*"]))
            .when(self.query_params, |it| it.query_params(["page"]))
            .when(self.ignore_host, CacheLayer::ignore_host)
            .when(self.key, |it| it.key(key))
            .when(partition > 0, |it| it.partition("other"))
            .when(self.etag, CacheLayer::etag)
            .when(self.targeted_header, |it| {
                it.targeted_header(name("cdn-cache-control"))
            })
            .when(self.rfc9111, CacheLayer::rfc9111)
            .when(self.classify, |it| it.classify(tag))
            .with(guard, |it, guard| {
                it.guard(guard, |it| Some(page::item(it).id))
            })
            .honor_client_no_cache(self.honor_client_no_cache)
            .invalidate_on_write(self.invalidate_on_write)
            .when(self.explain, |it| it.explain(|_| true))
            .when(self.name, |it| it.name("pages"))
            .when(self.audit_ignore_header, |it| {
                it.audit_ignore_header(name("x-page"))
            })
            .when(self.dry_run, CacheLayer::dry_run)
    }
}

fn wrap(site: Site, layer: &Neighbour) -> Site {
    match layer {
        Neighbour::Compression => boxed(Compression::new(site).quality(CompressionLevel::Fastest)),
        Neighbour::Decompression => boxed(Decompression::new(site)),
        Neighbour::Cors => boxed(CorsLayer::very_permissive().layer(site)),
        Neighbour::CatchPanic => boxed(CatchPanic::new(site)),
        Neighbour::BodyLimit => {
            let site = site.map_request(|request: Request<_>| request.map(Body::new));
            boxed(RequestBodyLimit::new(site, 1 << 20))
        }
        Neighbour::Buffer => boxed(Buffer::new(site, 64)),
        Neighbour::ConcurrencyLimit => boxed(ConcurrencyLimit::new(site, 2)),
        Neighbour::Timeout => boxed(Timeout::new(site, ms(500))),
    }
}

pub fn boxed<S, B>(service: S) -> Site
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send, Error: Into<BoxError>>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let service = service.map_response(|response: Response<B>| response.map(Body::new));
    Site::new(service.map_err(Into::into))
}
