//! Invalidations, health, shutdown and guards.

use std::{borrow::Cow, fmt::Display, rc::Rc, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use tower_cache_aside::Invalidation;

use crate::app::*;

is_send!(invalidations_take_any_text, |app| {
    let names = ["shop:7".to_owned(), "shop:8".to_owned()];
    app.shops.set(7, "old".into()).await.unwrap();
    app.cache.invalidate_path(&names[0]).await.unwrap();
    app.cache
        .invalidate_tag(Cow::from(&names[0]))
        .await
        .unwrap();
    app.cache
        .invalidate_tag(Arc::<str>::from("t"))
        .await
        .unwrap();
    for name in &names {
        app.cache.invalidate_key(name.as_str()).await.unwrap();
    }
    assert!(!app.has_stored(7).await);
});

is_send!(an_invalidation_is_built_from_an_iterator, |app| {
    app.shops.set(7, "old".into()).await.unwrap();
    let keys = [7, 8].iter().map(|id| format!("shop:{id}"));
    let what = keys.fold(Invalidation::new(), |all, key| all.key(key));
    app.cache.invalidate(what).await.unwrap();
    assert!(!app.has_stored(7).await);
});

is_send!(a_cache_is_checked_cleared_and_shut_down, |app| {
    app.cache.health().await.unwrap();
    app.shops.set(7, "old".into()).await.unwrap();
    app.cache.clear().await.unwrap();
    assert!(!app.has_stored(7).await);
    app.cache.tenant("t").clear().await.unwrap();
    app.cache.settle().await.unwrap();
    app.cache.shutdown().await;
});

is_send!(a_guard_is_rebuilt_from_a_trait_objects_stream, |app| {
    app.guard.rebuild(app.repo.ids()).await.unwrap();
    assert!(app.guard.is_ready().await);
    assert!(app.guard.admits(7) && !app.guard.admits(9));
});

is_send!(a_guard_is_rebuilt_from_streams_with_closures, |app| {
    let ids = app.repo.ids().map_ok(|id| id + 1);
    app.guard.rebuild::<u64, BoxError>(ids).await.unwrap();
    assert!(app.guard.admits(9) && !app.guard.admits(7));

    let slugs = ["tea".to_owned()];
    let ids = stream::iter(&slugs).map(Ok::<_, DbError>).boxed();
    app.guard.rebuild(ids).await.unwrap();
    assert!(app.guard.admits("tea") && !app.guard.admits(9));
});

is_send!(a_guard_is_given_ids_of_any_kind, |app| {
    app.guard.rebuild(app.repo.ids()).await.unwrap();
    let (slug, rows) = (String::from("tea"), [(1, "a"), (2, "b")]);
    app.guard.add(&slug).await.unwrap();
    let erased: &(dyn Display + Sync) = &3;
    app.guard.add(erased).await.unwrap();
    let added = app.guard.add_all(rows.iter().map(|row| &row.0));
    added.await.unwrap();
    let added = app.guard.add_all::<[Rc<u8>; 1]>([Rc::new(4)]);
    added.await.unwrap();
    assert!(app.guard.admits(slug) && (1..=4).all(|id| app.guard.admits(id)));
});
