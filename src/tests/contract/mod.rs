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
