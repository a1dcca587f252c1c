use std::time::Duration;

use super::{Moment, moment::Standing};
use crate::{
    Cache, Invalidation, Policy,
    engine::{Entry, Kind, Lifetime, entry::Head, key_tag},
    store::KeyHash,
};

#[tokio::test(start_paused = true)]
async fn a_request_that_came_late_in_an_outage_respects_what_the_next_sync_brings() {
    let (cache, life) = (Cache::memory(), Duration::from_secs(600));
    let (mirror, began) = (&cache.engine.mirror, cache.engine.log.arrive().await);
    let head = Head {
        id: 1,
        kind: Kind::Value,
        stamp: began.stamp,
        life: Lifetime::fixed(life),
        cost: Duration::ZERO,
        variant: None,
        tags: [key_tag("k")].into(),
    };
    let entry = Entry::new(head, KeyHash([0; 24]), None, began.time, began.serial);
    tokio::time::sleep(life / 2).await;
    let came = Moment {
        standing: Standing::CutOff(began.time),
        ..mirror.now()
    };
    mirror.trust(came.time, life);
    let softly = Invalidation::new().key("k").soft();
    cache.invalidate(softly).await.unwrap();
    let expiry = mirror.expiry(&came, false, &entry, &Policy::mutex(life));
    assert_eq!(expiry, Some(came.time));
}
