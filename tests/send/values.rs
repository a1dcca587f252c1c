//! `Values`, whose loaders may borrow. Its default error is a boxed one.

use std::{collections::HashMap, fmt::Display, hash::Hash, rc::Rc};

use futures_util::{FutureExt, future::BoxFuture};
use tower_cache_aside::{CacheValue, Overloaded, Values};

use crate::app::*;

fn shops<const N: usize>(ids: [u64; N]) -> HashMap<u64, String> {
    ids.map(|id| (id, shop(id).unwrap())).into()
}

is_send!(get_takes_the_future_of_an_async_trait, |app| {
    let row = app.shops.get(7, app.repo.find_boxed(7)).await;
    assert_eq!(row.unwrap(), shop(7));
});

is_send!(get_takes_a_block_that_borrows, |app| {
    let (repo, table): (&dyn Repo, String) = (&*app.repo, "shop".into());
    let first = app.shops.get(7, async { Ok(repo.find(7).await?) }).await;
    assert_eq!(first.unwrap(), shop(7));
    let second = app.shops.get(8, async { Ok(load(&table, 8).await?) });
    assert_eq!(second.await.unwrap(), shop(8));
});

is_send!(get_takes_a_block_that_owns_a_trait_object, |app| {
    let repo = app.repo.clone();
    let row = app.shops.get(7, async move { repo.find_boxed(7).await });
    assert_eq!(row.await.unwrap(), shop(7));
});

is_send!(ids_may_be_references, |app| {
    let slug = String::from("tea");
    let by_slug = app.cache.values::<&str, String, BoxError>("slug", policy());
    let row = by_slug.get(&slug, app.repo.find_boxed(7)).await;
    assert_eq!(row.unwrap(), shop(7));
    let rows = by_slug
        .get_many([slug.as_str()], |_| async { Ok([]) })
        .await;
    assert_eq!(rows.unwrap().remove("tea"), shop(7));
    by_slug.set(&slug, "new".into()).await.unwrap();
    assert_eq!(by_slug.peek(&slug).await.unwrap(), "new");
    by_slug.invalidate(&slug).await.unwrap();
    by_slug.tenant(&slug).clear().await.unwrap();
    assert_eq!(by_slug.peek(&slug).await, None);
});

is_send!(get_many_takes_a_closure_that_borrows, |app| {
    let repo: &dyn Repo = &*app.repo;
    let load = |ids: Vec<u64>| async move { repo.find_all(&ids).await };
    let rows = app.shops.get_many([7, 8], load).await;
    assert_eq!(rows.unwrap(), shops([7, 8]));
});

is_send!(get_many_takes_an_async_closure, |app| {
    let load = async |ids: Vec<u64>| app.repo.find_all(&ids).await;
    let rows = app.shops.get_many([7, 8], load).await;
    assert_eq!(rows.unwrap(), shops([7, 8]));
});

is_send!(get_many_takes_a_boxed_future, |app| {
    let load = |ids: Vec<u64>| {
        let repo = app.repo.clone();
        async move { repo.find_all(&ids).await }.boxed()
    };
    let rows = app.shops.get_many([7, 8], load).await;
    assert_eq!(rows.unwrap(), shops([7, 8]));
});

is_send!(get_many_takes_and_is_given_iterators_with_closures, |app| {
    let (orders, repo) = ([(7, "tea"), (8, "rice"), (9, "")], &app.repo);
    let rows = app.shops.get_many(
        orders.iter().filter(|it| !it.1.is_empty()).map(|it| it.0),
        |ids| async move {
            let rows = repo.find_all(&ids).await?;
            Ok(rows.into_iter().filter(|(id, _)| *id != 8))
        },
    );
    assert_eq!(rows.await.unwrap(), shops([7]));
});

is_send!(the_ids_of_get_many_need_not_be_send, |app| {
    let load = async |ids: Vec<u64>| app.repo.find_all(&ids).await;
    let rows = {
        let ids = [Rc::new(7)].into_iter().map(|id| *id);
        app.shops.get_many::<_, _, _, Vec<_>>(ids, load)
    };
    assert_eq!(rows.await.unwrap(), shops([7]));
});

is_send!(rows_are_set_peeked_at_and_invalidated, |app| {
    app.shops.set(7, "new".into()).await.unwrap();
    assert_eq!(app.shops.peek(7).await.unwrap(), "new");
    app.shops.invalidate(7).await.unwrap();
    assert_eq!(app.shops.peek(7).await, None);
});

/// Goes through every method, in code that knows only the bounds.
fn through<'a, K, V, E>(
    values: &'a Values<K, V, E>,
    id: K,
    load: impl Future<Output = Result<Option<V>, E>> + Send + 'a,
) -> BoxFuture<'a, Option<V>>
where
    K: Display + Eq + Hash + Clone + Send + Sync,
    V: CacheValue,
    E: From<Overloaded> + Send,
{
    Box::pin(async move {
        let row = values.get(id.clone(), load).await.ok()??;
        values.invalidate(id.clone()).await.ok()?;
        values.clear().await.ok()?;
        values.tenant("t").clear().await.ok()?;
        values.set(id.clone(), row).await.ok()?;
        values.peek(id.clone()).await?;
        let rows = values.get_many([id.clone()], |_| async { Ok([]) });
        rows.await.ok()?.remove(&id)
    })
}

is_send!(a_generic_wrapper_may_use_values, |app| {
    let row = through(&app.shops, 7, app.repo.find_boxed(7)).await;
    assert_eq!(row, shop(7));
});
