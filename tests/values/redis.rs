//! Rows across processes, with the loader's calls and Redis's counted.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Cluster, cache, calls_at_rest, calls_of, leases, settings, until_in_touch},
    harness::*,
};

fn on<const N: usize>(caches: &[Cache; N], policy: Policy) -> [Shops; N] {
    let table = Table::default();
    caches
        .each_ref()
        .map(|cache| Shops::on(cache, policy, &table))
}

async fn overlapping_batches_load_each_id_once(caches: [Cache; 3]) {
    let loaded = Mutex::new(Vec::new());
    let batch = async |(Shops { rows, table, .. }, from): (&Shops, u64)| {
        let load = |ids: Vec<u64>| {
            loaded.lock().unwrap().extend(ids.clone());
            query(table, ids)
        };
        ends(rows.get_many(from..from + 50, load))
            .await
            .unwrap()
            .len()
    };
    let fleet = on(&caches, MUTEX);
    let batches = fleet.iter().cycle().zip([0, 25, 50, 50, 10, 0]).map(batch);
    assert_eq!(join_all(batches).await, [50; 6]);
    assert!(fleet[0].table.calls() <= 6);
    let mut loaded = loaded.lock().unwrap();
    loaded.sort_unstable();
    assert_eq!(*loaded, Vec::from_iter(0..100));
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_load_each_id_of_overlapping_batches_once() {
    let redis = RedisServer::start().await;
    overlapping_batches_load_each_id_once(fleet(quiet(&redis).await)).await;
    assert_eq!(leases(&redis).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn so_they_do_in_a_cluster_where_a_warm_batch_takes_one_call_an_id() {
    let cluster = Cluster::start().await;
    let caches = [(); 4].map(|()| cache(cluster.url()));
    for other in &caches[1..] {
        until_in_touch(&caches[0], other).await;
    }
    let [a, b, c, reader] = caches;
    overlapping_batches_load_each_id_once([a, b, c]).await;

    let [shops] = on(&[reader], MUTEX);
    let before = shops.cache.stats().shared_hits;
    assert_eq!(shops.sorted(0..50).await.len(), 50);
    assert_eq!(
        (
            shops.table.calls(),
            shops.cache.stats().shared_hits - before
        ),
        (0, 50)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_is_warm_in_redis_is_one_call() {
    let redis = RedisServer::start().await;
    let [a, b] = on(&fleet(quiet(&redis).await), MUTEX);
    a.many(0..50).await.unwrap();
    until_in_touch(&a.cache, &b.cache).await;
    let (calls, scripts) = (
        calls_at_rest(&b.cache).await,
        calls_of(&redis, "evalsha").await,
    );

    assert_eq!(b.sorted(0..50).await, [1; 50]);
    assert_eq!(b.sorted(0..50).await, [1; 50]);
    assert_eq!(b.cache.stats().redis_calls - calls, 1);
    assert_eq!(calls_of(&redis, "evalsha").await - scripts, 0);
}

/// The calls to Redis that `batch` makes.
async fn calls_for(cache: &Cache, batch: impl Future) -> u64 {
    let before = calls_at_rest(cache).await;
    batch.await;
    calls_at_rest(cache).await - before
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_batch_is_three_calls_to_each_server() {
    let (redis, cluster) = (RedisServer::start().await, Cluster::start().await);
    for (url, servers) in [(redis.url(), 1), (cluster.url(), 3)] {
        cache(&url).clear().await.unwrap();
        let quiet = settings(url).window(3 * HOUR).heartbeat(HOUR);
        let [shops] = on(&fleet(quiet.local_capacity(0)), MUTEX);
        // This sends the scripts.
        shops.many(0..200).await.unwrap();

        for (ids, at_once) in [(200..400, 200), (300..500, 1)] {
            // The store comes to expect entries, or reads that come alone.
            for ids in Vec::from_iter(0..200).chunks(at_once) {
                join_all(ids.iter().map(|&id| shops.get(id))).await;
            }
            let calls = calls_for(&shops.cache, shops.sorted(ids.clone())).await;
            assert!(calls <= 3 * servers, "{calls} calls for {ids:?}");
        }
        assert_eq!(calls_for(&shops.cache, shops.sorted(0..500)).await, servers);
        assert_eq!(shops.table.calls(), 3);
    }
}

#[tokio::test]
async fn a_batch_loads_what_it_was_granted_before_it_waits() {
    let redis = RedisServer::start().await;
    let [a, b] = on(&fleet(quiet(&redis).await), MUTEX);
    a.table.hold();
    let second = async {
        a.table.until_called(1).await;
        let open = async {
            a.table.until_called(2).await;
            assert_eq!(a.rows.peek(0).await, None);
            a.table.open();
        };
        join!(b.sorted(5..15), open).0
    };
    assert_eq!(join!(a.sorted(0..10), second).1, [[1; 5], [2; 5]].concat());
}

#[tokio::test]
async fn one_caller_in_the_fleet_waits_for_a_refresh() {
    let redis = RedisServer::start().await;
    let policy = Policy::logical_expire(HOUR).stale_for(HOUR);
    let [a, b] = on(&fleet(quiet(&redis).await), policy);
    let brief = async {
        Directive::new().ttl(ms(1)).apply();
        Ok(Some(0))
    };
    a.rows.get(7, brief).await.unwrap();
    eventually("it is stale", async || {
        b.rows.peek(7).await.is_some() && b.cache.stats().stale_hits > 0
    })
    .await;
    a.table.hold();
    let other = async {
        a.table.until_called(1).await;
        assert_eq!(b.get(7).await, Ok(Some(0)));
        a.table.open();
        eventually("the new row arrives", async || {
            b.get(7).await == Ok(Some(1))
        })
        .await;
    };
    assert_eq!(
        (join!(a.get(7), other).0, a.table.calls()),
        (Ok(Some(1)), 1)
    );
}

#[tokio::test]
async fn a_set_reaches_every_process_and_no_slower_load_undoes_it() {
    let redis = RedisServer::start().await;
    let [loader, writer, holder, newcomer] = on(&fleet(quiet(&redis).await), MUTEX);
    holder.get(8).await.unwrap();
    loader.table.hold();
    let set = async {
        loader.table.until_called(2).await;
        for id in [7, 8] {
            let rows = writer.rows.clone().tags(|_, _| ["shops"]);
            rows.set(id, 50).await.unwrap();
        }
        // Nobody has to wait for the load that is still running.
        assert_eq!(loader.get(7).await, Ok(Some(50)));
        loader.table.open();
    };
    assert_eq!(join!(loader.get(7), set).0, Ok(Some(2)));
    for shops in [&loader, &writer, &holder, &newcomer] {
        assert_eq!(shops.sorted([7, 8]).await, [50, 50]);
    }
    assert_eq!(leases(&redis).await, [""; 0]);
}

#[tokio::test]
async fn without_redis_a_set_fails_but_ends_the_old_row_and_reads_go_on() {
    let redis = RedisServer::start().await;
    let [shops] = on(&[cache(redis.url())], MUTEX);
    shops.many([7, 8]).await.unwrap();
    redis.kill();
    assert!(shops.rows.set(7, 50).await.is_err());
    assert_eq!(shops.sorted([7, 8, 9]).await, [2, 1, 2]);
}

#[tokio::test]
async fn every_process_agrees_on_a_field_that_is_not_serialized() {
    #[derive(Debug, Clone, Serialize, Deserialize)]
    struct User {
        #[serde(skip_serializing)]
        password: Option<String>,
    }
    let redis = RedisServer::start().await;
    let load = async || {
        Ok::<_, Error>(Some(User {
            password: Some("secret".into()),
        }))
    };
    for cache in fleet::<2>(quiet(&redis).await) {
        for _ in 0..2 {
            let row = cache.values("user", MUTEX).get(1, load()).await;
            let loaded = cache.get_or_load("user:2", MUTEX, load).await;
            assert_eq!(
                [row.unwrap(), loaded.unwrap()].map(|it| it.unwrap().password),
                [None, None]
            );
        }
    }
}
