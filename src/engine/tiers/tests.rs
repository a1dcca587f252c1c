use std::{convert::Infallible, time::Duration};

use crate::{
    Cache, Policy,
    engine::{Codec, Role},
    keyed::{Value, empty_key},
    pipeline::Pipeline,
};

#[tokio::test(start_paused = true)]
async fn a_slow_read_of_the_store_replaces_no_newer_local_entry() {
    let (cache, policy) = (Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    let (engine, meter) = (&cache.engine, &cache.engine.meter);
    let pipeline = Pipeline::new(engine, &policy, meter);
    let mut key = empty_key();
    key.text("k");
    let lookup = pipeline.lookup(
        key,
        Codec::of::<Value<u8>>(),
        Role::Read,
        "",
        Default::default(),
    );
    let load = |value: u8| async move || Ok::<_, Infallible>(value);

    cache.refresh("k", policy, load(1)).await.unwrap();
    let read = engine.local.get(&lookup.key).unwrap();
    tokio::time::sleep(Duration::from_millis(1)).await;
    cache.refresh("k", policy, load(2)).await.unwrap();
    engine.adopt(&lookup, &read).await;
    assert_eq!(cache.get_or_load("k", policy, load(3)).await, Ok(2));
}
