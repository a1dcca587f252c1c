//! A value is served as it was loaded, or not at all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};

use crate::{harness::*, pair::*};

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
    pair.keeps_apart(0.1f64, 1.5f32).await;
    pair.keeps_apart(u128::MAX, 1i128).await;
    pair.keeps_apart(-1i128, 1u128).await;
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
async fn a_skipped_field_has_its_default_in_every_process_that_shares_redis() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Shop(u64, #[serde(skip)] u64);
    let Pair([here, there], _) = &Pair::start().await;
    load(here, "shop:7", Shop(7, 1)).await;

    assert_eq!(peek(here, "shop:7").await, Some(Shop(7, 0)));
    assert_eq!(peek(there, "shop:7").await, Some(Shop(7, 0)));

    let alone = Cache::memory();
    load(&alone, "shop:7", Shop(7, 1)).await;
    assert_eq!(peek(&alone, "shop:7").await, Some(Shop(7, 1)));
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

#[tokio::test]
async fn redis_does_not_tell_apart_types_that_serde_describes_alike() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Cents(u32);
    let Pair([here, there], _) = &Pair::start().await;
    load(here, "price", 7u64).await;

    assert_eq!(peek(there, "price").await, Some(Cents(7)));
}

#[tokio::test(start_paused = true)]
async fn two_types_on_one_key_are_named_in_a_warning() {
    let (cache, logs) = (Cache::memory(), Logs::capture());
    let rows = cache.values::<u8, i16, tower::BoxError>("shop", MUTEX);
    for _ in 0..3 {
        rows.get(7, async { Ok(Some(1)) }).await.unwrap();
        cache
            .get_or_load("shop:7", MUTEX, || ok(1i16))
            .await
            .unwrap();
    }
    let warnings = logs.lines_with("two types");
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].contains(r#"wanted="i16" stored="core::option::Option<i16>""#));
}

#[tokio::test(start_paused = true)]
async fn stale_after_without_stale_if_error_is_warned_of_once() {
    let idle = MUTEX.stale_after(std::time::Duration::ZERO);
    for (policy, warnings) in [(idle, 1), (idle.stale_if_error(TTL), 0), (MUTEX, 0)] {
        let (cache, logs) = (Cache::memory(), Logs::capture());
        for key in ["a", "b"] {
            cache.get_or_load(key, policy, || ok(1)).await.unwrap();
        }
        assert_eq!(logs.lines_with("stale_after").len(), warnings);
    }
}
