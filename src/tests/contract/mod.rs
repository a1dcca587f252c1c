//! What the engine relies on in a store. Every test runs on memory and on a real Redis.

/// Makes each of the named functions a test on each store.
macro_rules! on_every_store {
    ($($test:ident,)*) => {
        mod memory {
            $(#[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(super::Backend::memory()).await;
            })*
        }

        #[cfg(feature = "redis")]
        mod redis {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::Backend::redis().await).await;
            })*
        }
    };
}

mod bitmaps;
mod entries;
mod log;
mod register;
mod rig;

#[cfg(feature = "redis")]
#[tokio::test]
async fn waits_back_off_until_rings_are_heard() {
    use std::time::Duration;

    use crate::{
        observe::Meter,
        settings::Settings,
        store::{LogStore, redis::RedisStore},
    };

    let (ms, settings) = (Duration::from_millis, Settings::default());
    let deaf =
        RedisStore::new("redis://unused", <_>::default(), &settings, Meter::new("")).unwrap();
    let pauses = [0, 400, 3000].map(|waited| deaf.pause(ms(waited), rig::LONG));
    assert_eq!(pauses, [10, 100, 250].map(ms));
    assert_eq!(deaf.pause(ms(3000), ms(7)), ms(7));

    let listening = rig::Backend::redis().await.open().await;
    assert_eq!(listening.pause(ms(0), rig::LONG), rig::LONG);
}
