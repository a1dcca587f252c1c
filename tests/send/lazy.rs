//! The futures do nothing until they are polled, as those of an `async fn` do.

use std::{convert::Infallible, future::Ready, time::Duration};

use futures_util::stream;
use tower_cache_aside::{Directive, Invalidation};

use crate::app::*;

struct UnreadKey;

impl AsRef<str> for UnreadKey {
    fn as_ref(&self) -> &str {
        panic!("the key was read before the first poll")
    }
}

fn uncalled() -> Ready<Result<Option<String>, BoxError>> {
    panic!("the loader was called before the first poll")
}

/// Makes every future there is, and drops it.
fn drop_unpolled(app: &App) {
    let (cache, shops, guard) = (&app.cache, &app.shops, &app.guard);
    let classify = |_: &_| Directive::new();
    drop(cache.get_or_load(UnreadKey, policy(), uncalled));
    drop(cache.get_or_load_with(UnreadKey, policy(), uncalled, classify));
    drop(cache.refresh(UnreadKey, policy(), uncalled));
    drop(cache.refresh_with(UnreadKey, policy(), uncalled, classify));
    drop(cache.invalidate(Invalidation::new().key("shop:7")));
    drop(cache.invalidate_key(UnreadKey));
    drop(cache.invalidate_path(UnreadKey));
    drop(cache.invalidate_tag(UnreadKey));
    drop(cache.clear());
    drop(cache.health());
    drop(cache.shutdown());
    drop(shops.get(7, async { uncalled().await }));
    drop(shops.get_many([7, 8], |_| async { Ok([]) }));
    drop(shops.peek(7));
    drop(shops.set(7, "new".into()));
    drop(shops.invalidate(7));
    drop(guard.add(9));
    drop(guard.add_all([9]));
    drop(guard.rebuild(stream::iter([Ok::<_, Infallible>(9)])));
    drop(guard.is_ready());
}

#[test]
fn futures_are_made_outside_a_runtime() {
    let app = App::new();
    drop_unpolled(&app);
    assert_eq!(app.cache.stats().misses, 0);
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_dropped_unpolled_has_done_nothing() {
    let app = App::new();
    app.guard.rebuild(app.repo.ids()).await.unwrap();
    app.shops.set(7, "old".into()).await.unwrap();
    let before = app.cache.stats();

    drop_unpolled(&app);
    tokio::time::sleep(Duration::from_secs(2)).await;

    let after = app.cache.stats();
    assert_eq!(after.local_hits, before.local_hits);
    assert_eq!(after.misses, before.misses);
    assert_eq!(app.shops.peek(7).await.unwrap(), "old");
    assert!(app.guard.admits(7) && !app.guard.admits(9));
}

#[tokio::test]
async fn a_read_respects_what_was_invalidated_before_its_first_poll() {
    let app = App::new();
    for id in 1..=4 {
        app.shops.set(id, "old".into()).await.unwrap();
    }
    let loaded = (app.cache).get_or_load("shop:1", policy(), || load("shop", 1));
    let got = app.shops.get(2, app.repo.find_boxed(2));
    let many = (app.shops).get_many([3], async |ids| app.repo.find_all(&ids).await);
    let peeked = app.shops.peek(4);

    app.cache.clear().await.unwrap();

    assert_eq!(loaded.await.unwrap(), shop(1));
    assert_eq!(got.await.unwrap(), shop(2));
    assert_eq!(many.await.unwrap().remove(&3), shop(3));
    assert_eq!(peeked.await, None);
}
