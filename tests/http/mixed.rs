//! Seeded traffic that mixes variants, private responses, failures, hang-ups and writes.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::body::Body;
use fastrand::Rng;
use http::{Method, Request, Response};
use parking_lot::Mutex;
use tokio::time::timeout;
use tower::{BoxError, Layer, service_fn};

use crate::harness::*;

/// The headers that a response depends on, which depend on the request's `a` in turn.
fn variant(request: &Request<Body>) -> (&'static str, String) {
    let vary = match request.headers()["a"].as_bytes() {
        b"0" => "a",
        b"1" => "a, b",
        _ => "c, b, a",
    };
    let values = vary.split(", ").map(|name| &request.headers()[name]);
    (vary, format!("{:?}", Vec::from_iter(values)))
}

/// Says which version of the row it read and for which variant, and if it is private, for whom.
async fn origin(
    request: Request<Body>,
    row: Arc<AtomicU64>,
    mut rng: Rng,
) -> Result<Response<Body>, BoxError> {
    let version = row.load(Relaxed);
    sleep(ms(rng.u64(..300))).await;
    if request.method() == Method::PUT {
        return Ok(Response::new(
            (row.fetch_add(1, Relaxed) + 1).to_string().into(),
        ));
    }
    let (vary, variant) = variant(&request);
    let response = Response::builder()
        .header("vary", vary)
        .header("variant", variant)
        .header("version", version);
    let id = &request.headers()["id"];
    let response = match rng.u8(..16) {
        0 => return Err("a scripted error".into()),
        1 => response.status(500),
        2 => response.status(404),
        3 => response.status(403).header("only-for", id),
        4 => response.header("set-cookie", "a=b").header("only-for", id),
        _ => response,
    };
    Ok(response.body(Body::empty())?)
}

/// `written` is the newest version whose write has been answered.
async fn visit(client: Client, written: Arc<AtomicU64>, mut rng: Rng, seed: u64) {
    for _ in 0..40 {
        sleep(ms(rng.u64(..400))).await;
        if rng.u8(..40) == 0 {
            let version = String::from_utf8(client.ask("PUT /").await.body).unwrap();
            written.fetch_max(version.parse().unwrap(), Relaxed);
        }
        let method = if rng.u8(..8) == 0 { "HEAD" } else { "GET" };
        let (a, b, c, id) = (rng.u8(..3), rng.u8(..2), rng.u8(..2), rng.u64(..));
        let request = request(&format!("{method} / | a: {a} | b: {b} | c: {c} | id: {id}"));
        let (wanted, oldest) = (variant(&request).1, written.load(Relaxed));
        let hangs_up = rng.u8(..8) == 0;
        let patience = if hangs_up { ms(50) } else { secs(30) };
        match timeout(patience, client.open(request)).await {
            Ok(Ok(response)) => {
                let header = |name| Some(response.headers().get(name)?.to_str().unwrap());
                let version: u64 = header("version").unwrap().parse().unwrap();
                let own = header("only-for").is_none_or(|it| it == id.to_string());
                assert_eq!(header("variant"), Some(&*wanted), "seed {seed}");
                assert!(own && version >= oldest, "seed {seed}: {response:?}");
            }
            Ok(Err(error)) => assert_eq!(error.to_string(), "a scripted error"),
            Err(_) => assert!(hangs_up, "seed {seed}: a request never ended"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_ends_with_its_own_variant_and_no_older_than_the_last_write() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let policy = Policy::mutex(secs(1))
            .jitter(0.0)
            .stale_for(secs(rng.u64(..3)))
            .stale_if_error(secs(rng.u64(..3)));
        let settings = Cache::builder()
            .local_capacity(rng.usize(..2) << 20)
            .pass_ttl(secs(1));
        let cache = settings.build().unwrap();
        let (row, dice) = (Arc::default(), Arc::new(Mutex::new(rng.fork())));
        let service = service_fn(move |it| origin(it, Arc::clone(&row), dice.lock().fork()));
        let client = Client::new(CacheLayer::new(&cache, policy).layer(service));

        let written = Arc::<AtomicU64>::default();
        let visitor = |_| tokio::spawn(visit(client.clone(), written.clone(), rng.fork(), seed));
        for visitor in Vec::from_iter((0..12).map(visitor)) {
            visitor.await.unwrap();
        }
        let stats = cache.stats();
        assert!(stats.local_hits + stats.shared_hits > 0, "seed {seed}");
    }
}
