//! What a process finishes before it exits: `shutdown` and `settle`.

use std::{convert::Infallible, future::pending};

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::{Cache, CacheLayer};

use crate::harness::*;

/// Sends a PUT, which lasts until the origin is open.
fn put(cache: &Cache, origin: &ScriptedOrigin) -> impl Future + use<> {
    let origin = origin.clone();
    let write = service_fn(move |_| {
        let call = origin.begin(());
        async move {
            call.end().await;
            Ok::<_, Infallible>(Response::new(String::new()))
        }
    });
    let layer = CacheLayer::new(cache, MUTEX).key(|_| Some("k".into()));
    layer
        .layer(write)
        .oneshot(Request::put("/").body(String::new()).unwrap())
}

/// A write whose client hangs up, with nobody waiting to see that happen.
async fn abandon_a_write(cache: &Cache) -> ScriptedOrigin {
    let origin = ScriptedOrigin::default();
    origin.hold();
    let write = put(cache, &origin);
    let client = tokio::spawn(async { drop(write.await) });
    origin.until_called(1).await;
    client.abort();
    origin
}

#[tokio::test]
async fn it_waits_for_an_abandoned_write_and_for_the_fleet_to_hear_of_it() {
    let redis = RedisServer::start().await;
    let [leaving, staying] = fleet(quiet(&redis).await);
    warm([&leaving, &staying], "k").await;
    let origin = abandon_a_write(&leaving).await;
    let commit = async {
        eventually("the hang-up invalidates", async || {
            get(&staying, "k", 2).await == 2
        })
        .await;
        origin.open();
    };
    let exit = async {
        ends(leaving.shutdown()).await;
        assert_eq!((origin.ended(), get(&staying, "k", 3).await), (1, 3));
    };
    tokio::join!(exit, commit);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_hangs_holds_it_up_for_the_fill_timeout() {
    let cache = Cache::builder().fill_timeout(ms(5000)).build().unwrap();
    let (_origin, began) = (abandon_a_write(&cache).await, tokio::time::Instant::now());
    cache.shutdown().await;
    assert_eq!(began.elapsed().as_secs(), 5);
}

#[tokio::test]
async fn it_leaves_no_lease_of_a_fill_that_hangs() {
    let redis = RedisServer::start().await;
    let [leaving, staying] = fleet(quiet(&redis).await);
    let (cache, load) = (leaving.clone(), pending::<Result<u64, Infallible>>);
    tokio::spawn(async move { cache.get_or_load("k", MUTEX, load).await });
    eventually("it fills", async || leases(&redis).await.len() == 1).await;
    ends(leaving.shutdown()).await;
    assert_eq!(
        (leases(&redis).await.len(), get(&staying, "k", 2).await),
        (0, 2)
    );
}

#[tokio::test]
async fn settle_fails_until_every_invalidation_is_final_also_after_a_shutdown() {
    let redis = RedisServer::start().await;
    let [reader, writer] = fleet(settings(redis.url()));
    warm([&reader, &writer], "k").await;
    let scripts = async |right| redis.run(&["ACL", "SETUSER", "default", right]).await;
    scripts("-@scripting").await;
    writer.settle().await.expect("it has nothing to send");

    let _ = put(&writer, &ScriptedOrigin::default()).await;
    assert!(writer.settle().await.is_err());
    ends(writer.shutdown()).await;
    assert!(writer.settle().await.is_err());
    scripts("+@scripting").await;
    eventually("it settles", async || writer.settle().await.is_ok()).await;
    eventually("the reader is back", async || {
        get(&reader, "k", 2).await == 2
    })
    .await;
}
