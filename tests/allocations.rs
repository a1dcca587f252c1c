//! What a hit allocates, and what it keeps. The counts are of the test's own thread, and its time is paused.

use std::{
    convert::Infallible,
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use allocation_counter::measure;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer, Policy};

const POLICY: Policy = Policy::mutex(Duration::from_secs(3600));
const KIB: usize = 1024;

type Get = Request<Empty<Bytes>>;

#[derive(Debug, PartialEq)]
struct Allocated {
    times: u64,
    bytes: u64,
}

fn allocated(work: impl FnOnce()) -> Allocated {
    let info = measure(work);
    Allocated {
        times: info.count_total,
        bytes: info.bytes_total,
    }
}

fn request() -> Get {
    Request::get("/shops/7?lang=en")
        .header("host", "shop.example")
        .header("accept", "application/json")
        .header("user-agent", "test")
        .body(Empty::new())
        .unwrap()
}

/// The least that any service can do: it clones a ready header map and body.
fn floor(
    len: usize,
    tags: Option<&'static str>,
) -> impl Service<Get, Response = Response<Full<Bytes>>, Error = Infallible, Future: Send> + Clone + Send
{
    let fields = [
        ("content-type", "application/json"),
        ("content-language", "en"),
        ("etag", "\"7\""),
        tags.map_or(("x-shop", "7"), |tags| ("cache-tag", tags)),
    ];
    let headers: HeaderMap = fields
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    // Shared, so that a clone of the service allocates nothing.
    let parts = Arc::new((headers, Bytes::from(vec![b'x'; len])));
    service_fn(move |_| {
        let (headers, body) = &*parts;
        let mut response = Response::new(Full::new(body.clone()));
        *response.headers_mut() = headers.clone();
        ready(Ok(response))
    })
}

/// What one call allocates, from the service's clone to the end of a body that is `len` long.
async fn cost<S, B>(service: &S, len: usize) -> Allocated
where
    S: Service<Get, Response = Response<B>, Error = Infallible> + Clone,
    B: Body<Data = Bytes, Error: std::fmt::Debug> + Unpin,
{
    // A fill, and then whatever is set up on first use.
    for _ in 0..2 {
        service
            .clone()
            .oneshot(request())
            .await
            .unwrap()
            .collect()
            .await
            .unwrap();
    }
    let request = request();
    allocated(|| {
        let response = service.clone().oneshot(request).now_or_never();
        let mut body = response.expect("it is ready at once").unwrap().into_body();
        let mut read = 0;
        while let Some(frame) = body.frame().now_or_never().unwrap() {
            read += frame.unwrap().into_data().unwrap().len();
        }
        assert_eq!(read, len);
    })
}

#[tokio::test(start_paused = true)]
async fn a_local_hit_allocates_no_more_often_than_a_clone_of_its_response() {
    for tags in [None, Some("shops, shop:7, region:north")] {
        let (cache, origin) = (Cache::memory(), floor(KIB, tags));
        let cached = CacheLayer::new(&cache, POLICY).layer(origin.clone());
        let least = cost(&origin, KIB).await.times;
        assert!(least > 0, "allocations are counted");
        assert_eq!(cost(&cached, KIB).await.times, least, "{tags:?}");

        // Now it has an age to show, and the log has moved on.
        tokio::time::sleep(Duration::from_secs(100)).await;
        cache.invalidate_tag("other").await.unwrap();
        assert_eq!(cost(&cached, KIB).await.times, least, "{tags:?}");
        assert_eq!((cache.stats().misses, cache.stats().local_hits), (1, 5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_hit_allocates_the_same_bytes_whatever_the_size_of_its_body() {
    let hit = async |len| {
        cost(
            &CacheLayer::new(&Cache::memory(), POLICY).layer(floor(len, None)),
            len,
        )
        .await
    };

    assert_eq!(hit(64 * KIB).await, hit(KIB).await);
}

/// Each client takes the first frame of a hit and stops, as a server does for one that reads nothing.
#[test]
fn clients_that_stop_reading_keep_no_more_than_the_budget() {
    const MIB: usize = KIB * KIB;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let settings = Cache::builder().max_body(MIB).fill_buffers(4 * MIB);
    let cache = settings.local_capacity(4 * MIB).build().unwrap();
    let cached = CacheLayer::new(&cache, POLICY).layer(floor(MIB, None));

    let mut stalled = Vec::new();
    let stall = async {
        for number in 0..60 {
            let request = |range| {
                let request = Request::get(format!("/{number}")).header("range", range);
                request.body(Empty::new()).unwrap()
            };
            let fill = Request::get(format!("/{number}")).body(Empty::new());
            let fill = cached.clone().oneshot(fill.unwrap()).await.unwrap();
            fill.collect().await.unwrap();
            let range = ["bytes=0-", "bytes=0-9", "bytes=0-9, 20-"][number % 3];
            let mut hit = cached.clone().oneshot(request(range)).await.unwrap();
            assert_eq!(hit.status(), 206);
            stalled.push((hit.frame().await, hit));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let kept = measure(|| runtime.block_on(stall)).bytes_current as usize;

    // The local tier, the budget, a piece for each client, and the cache's own tables.
    assert!(kept < (4 + 4 + 1) * MIB + 60 * 64 * KIB, "{kept} bytes");
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn a_local_hit_of_a_plain_value_allocates_nothing() {
    let cache = Cache::memory();
    let get =
        |row: u64| cache.get_or_load("shop:7", POLICY, move || ready(Ok::<_, Infallible>(row)));
    get(1).await.unwrap();
    get(2).await.unwrap();

    let hit = allocated(|| assert_eq!(get(3).now_or_never(), Some(Ok(1))));
    assert_eq!(hit, Allocated { times: 0, bytes: 0 });
}

/// The manual gives these figures, for those who have to choose a limit on requests.
#[test]
fn a_miss_that_waits_keeps_a_few_kilobytes() {
    const REQUESTS: usize = 500;
    for (keys, most) in [(1, 3 * KIB), (REQUESTS, 14 * KIB)] {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let hangs = service_fn(|_: Get| pending::<Result<Response<Full<Bytes>>, Infallible>>());
        let cached = CacheLayer::new(&Cache::memory(), POLICY).layer(hangs);
        let wait = async {
            for number in 0..REQUESTS {
                let request = Request::get(format!("/shops/{}", number % keys));
                tokio::spawn(cached.clone().call(request.body(Empty::new()).unwrap()));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        let each = measure(|| runtime.block_on(wait)).bytes_current as usize / REQUESTS;
        assert!(each < most, "{keys} keys: {each} bytes a request");
    }
}
