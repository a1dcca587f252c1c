//! serde types on their way through Redis and the local tier.

use std::{
    any::type_name,
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Debug,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::SystemTime,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};
use serde_json::{Value as Json, json};
use tower_cache_aside::CacheValue;

use crate::{fleet::new_key, harness::*};

/// Two processes that share Redis.
struct Pair([Cache; 2], #[expect(dead_code)] RedisServer);

impl Pair {
    async fn start() -> Self {
        let redis = RedisServer::start().await;
        Self(fleet(quiet(&redis).await), redis)
    }

    async fn carries<T: CacheValue + PartialEq + Debug>(&self, value: T) {
        let key = new_key();
        load(&self.0[0], &key, value.clone()).await;
        assert_eq!(
            peek(&self.0[1], &key).await,
            Some(value),
            "{}",
            type_name::<T>()
        );
    }

    /// Each process replaces the entry of the other type, whether it has that locally or not.
    async fn keeps_apart<A: CacheValue, B: CacheValue + PartialEq + Debug>(
        &self,
        stored: A,
        asked: B,
    ) {
        for reader in &self.0 {
            let key = new_key();
            load(&self.0[0], &key, stored.clone()).await;
            assert_eq!(
                peek::<B>(reader, &key).await,
                None,
                "written as {}",
                type_name::<A>()
            );
            assert_eq!(load(reader, &key, asked.clone()).await, asked);
            for cache in &self.0 {
                assert_eq!(peek(cache, &key).await, Some(asked.clone()));
            }
        }
    }
}

async fn load<T: CacheValue>(cache: &Cache, key: &str, value: T) -> T {
    ends(cache.get_or_load(key, MUTEX.null_ttl(HOUR), || ok(value)))
        .await
        .unwrap()
}

/// `None` for a miss.
async fn peek<T: CacheValue>(cache: &Cache, key: &str) -> Option<T> {
    ends(cache.get_or_load(key, MUTEX, || async { Err(()) }))
        .await
        .ok()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Nothing,
    Number(i64),
    Address(SocketAddr),
    Record { name: String },
    List(Vec<Untagged>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal {
    Closed,
    Open {
        at: SocketAddr,
        rating: f32,
        plain: External,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "of")]
enum Adjacent {
    Closed,
    Pair(u8, char),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum External {
    Unit,
    Maybe(Option<u8>),
    Tuple(u8, u8),
    Empty {},
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flattened {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opening_hour: Option<u8>,
    #[serde(flatten)]
    state: Internal,
    nested: Adjacent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Extensible {
    id: u64,
    #[serde(flatten)]
    rest: HashMap<String, Json>,
}

#[tokio::test]
async fn ordinary_types_of_every_awkward_kind_come_through_redis() {
    let pair = Pair::start().await;
    let at: SocketAddr = "[::1]:80".parse().unwrap();
    let open = |plain| Internal::Open {
        at,
        rating: 4.1,
        plain,
    };
    let externals = [
        External::Unit,
        External::Maybe(None),
        External::Tuple(1, 2),
        External::Empty {},
    ];

    pair.carries(Untagged::List(vec![
        Untagged::Nothing,
        Untagged::Number(-1),
        Untagged::Address(at),
        Untagged::Record { name: "Tea".into() },
    ]))
    .await;
    pair.carries(externals.clone()).await;
    pair.carries(externals.map(open)).await;
    pair.carries(Flattened {
        opening_hour: None,
        state: open(External::Unit),
        nested: Adjacent::Closed,
    })
    .await;
    pair.carries(Flattened {
        opening_hour: Some(9),
        state: Internal::Closed,
        nested: Adjacent::Pair(1, 'é'),
    })
    .await;
    pair.carries(Extensible {
        id: 7,
        rest: (0..50).map(|n| (n.to_string(), json!([n, null]))).collect(),
    })
    .await;
    pair.carries(json!({"a": [1, -1, 1.0, u64::MAX, null, true, ""], "b": {}}))
        .await;
    pair.carries(Json::Null).await;
    pair.carries((0..100).collect::<HashSet<u32>>()).await;
    pair.carries(BTreeMap::from([((1, 'a'), Ok(Unit)), ((2, 'b'), Err(()))]))
        .await;
    pair.carries((u128::MAX, i128::MIN, f64::INFINITY, SystemTime::now(), HOUR))
        .await;
    pair.carries((0..=255).collect::<Vec<u8>>()).await;
    pair.carries(None::<Unit>).await;
    pair.carries(Some(Unit)).await;
    pair.carries(Some(Vec::<u8>::new())).await;
    pair.carries(()).await;
}

#[tokio::test]
async fn an_entry_of_another_type_is_a_miss_and_is_replaced() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Before {
        id: u64,
    }
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct After {
        id: u64,
        owner: Option<u64>,
    }
    let pair = Pair::start().await;

    pair.keeps_apart(7, "seven".to_owned()).await;
    pair.keeps_apart(300, 1u8).await;
    pair.keeps_apart(7, 1.5).await;
    pair.keeps_apart(None::<u64>, ()).await;
    pair.keeps_apart([7], Before { id: 1 }).await;
    pair.keeps_apart(
        Before { id: 7 },
        After {
            id: 1,
            owner: Some(1),
        },
    )
    .await;
    pair.keeps_apart(After { id: 7, owner: None }, Before { id: 1 })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_for_another_type_loads_its_own() {
    let shops = Shops::new(Way::Function, MUTEX);
    let mut callers = shops.queue(7, 1).await;
    let cache = shops.cache.clone();
    let other = tokio::spawn(async move { load(&cache, "shop:7", "seven".to_owned()).await });
    settle().await;
    callers.extend(shops.queue(7, 1).await);
    shops.origin.open();

    assert_eq!(other.await.unwrap(), "seven");
    for caller in callers {
        assert_eq!(caller.await.unwrap(), Ok(Some(1)));
    }
}

#[tokio::test]
async fn a_skipped_field_keeps_its_value_only_where_it_was_loaded() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Shop(u64, #[serde(skip)] u64);
    let Pair([here, there], _) = &Pair::start().await;
    load(here, "shop:7", Shop(7, 1)).await;

    assert_eq!(peek(here, "shop:7").await, Some(Shop(7, 1)));
    assert_eq!(peek(there, "shop:7").await, Some(Shop(7, 0)));
}

#[tokio::test]
async fn a_value_that_would_arrive_changed_stays_in_its_process_with_a_warning() {
    let logs = Logs::capture();
    let Pair([here, there], _) = &Pair::start().await;
    load(here, "shop:7", Some(None::<bool>)).await;

    assert_eq!(peek(here, "shop:7").await, Some(Some(None::<bool>)));
    assert_eq!(peek::<Option<Option<bool>>>(there, "shop:7").await, None);
    assert!(logs.lines_with("WARN").concat().contains("Option<bool>"));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_cannot_be_stored_is_served_all_the_same() {
    #[derive(Debug, Clone, PartialEq, Deserialize)]
    struct Refusing(u64);
    impl Serialize for Refusing {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(S::Error::custom("a secret"))
        }
    }
    let logs = Logs::capture();
    let cache = Cache::builder().max_body(100).build().unwrap();

    for n in 1..=2 {
        assert_eq!(load(&cache, "refusing", Refusing(n)).await, Refusing(n));
        assert_eq!(load(&cache, "big", vec![n; 200]).await, [n; 200]);
    }
    assert_eq!(
        cache.stats().bypasses,
        [("too-big", 1), ("unencodable", 1)].into()
    );
    assert!(logs.contains("Refusing") && !logs.contains("a secret"));
}

#[tokio::test]
async fn a_local_hit_decodes_nothing() {
    static DECODED: AtomicU64 = AtomicU64::new(0);
    #[derive(Debug, Clone, PartialEq, Serialize)]
    struct Counted(u64);
    impl<'de> Deserialize<'de> for Counted {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            DECODED.fetch_add(1, Relaxed);
            u64::deserialize(input).map(Self)
        }
    }
    let Pair([here, there], _) = &Pair::start().await;
    load(here, "7", Counted(1)).await;
    DECODED.store(0, Relaxed);

    for (cache, decoded) in [(here, 0), (there, 1), (there, 1)] {
        let service =
            CacheLayer::keyed(cache, MUTEX, u64::to_string).layer(service_fn(|_| ok(Counted(2))));
        assert_eq!(service.oneshot(7).await, Ok(Counted(1)));
        assert_eq!(peek(cache, "7").await, Some(Counted(1)));
        assert_eq!(DECODED.load(Relaxed), decoded);
    }
}
