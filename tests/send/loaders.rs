//! `get_or_load`, `refresh` and their `_with` forms, each with every kind of loader.

use std::{cell::Cell, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tower_cache_aside::{Cache, CacheValue, Directive, InCurrentFill, LoadError};

use crate::app::*;

/// A module with a test for each of the four methods. `$load` is the loader of shop 7.
macro_rules! loader {
    ($name:ident, |$app:ident| { $($set_up:tt)* } => $load:expr) => {
        mod $name {
            use super::*;

            loader!(@test get_or_load, $app, { $($set_up)* }, $load);
            loader!(@test refresh, $app, { $($set_up)* }, $load);
            loader!(@test get_or_load_with, $app, { $($set_up)* }, $load, |_| Directive::new());
            loader!(@test refresh_with, $app, { $($set_up)* }, $load, |row: &Option<String>| {
                Directive::new().tags(row.iter().map(|name| name.to_uppercase()))
            });
        }
    };
    (@test $method:ident, $app:ident, { $($set_up:tt)* }, $($arguments:expr),+) => {
        is_send!($method, |$app| {
            $($set_up)*
            let row = $app.cache.$method("k", policy(), $($arguments),+).await;
            assert_eq!(row.unwrap(), shop(7));
        });
    };
}

loader!(trait_object, |app| { let repo = app.repo.clone(); } => {
    move || async move { repo.find(7).await }
});

loader!(static_reference, |app| { let table: &'static str = "shop"; } => {
    move || async move { load(table, 7).await }
});

loader!(async_fn, |app| {} => || load("shop", 7));

loader!(boxed_future, |app| {} => {
    || -> BoxFuture<'static, _> { Box::pin(load("shop", 7)) }
});

loader!(boxed_error, |app| { let repo = app.repo.clone(); } => {
    move || async move { repo.find_boxed(7).await }
});

loader!(boxed_error_alone, |app| {} => || async { Ok::<_, BoxError>(shop(7)) });

loader!(error_that_is_a_reference, |app| {} => || async { Ok::<_, &'static str>(shop(7)) });

loader!(closure_that_borrows, |app| {} => || {
    let repo = Arc::clone(&app.repo);
    async move { repo.find(7).await }
});

loader!(iterator_with_closures, |app| { let repo = app.repo.clone(); } => {
    move || async move {
        let ids: Vec<u64> = ["7", "x"].iter().filter_map(|id| id.parse().ok()).collect();
        let rows = repo.find_all(&ids).await?;
        Ok::<_, BoxError>(rows.into_iter().map(|(_, name)| name).next())
    }
});

loader!(nothing_is_sync, |app| { let id = Cell::new(7); } => {
    move || async move {
        tokio::task::yield_now().await;
        Ok::<_, Cell<u8>>(shop(id.get()))
    }
});

loader!(nested, |app| { let inner = app.clone(); } => {
    move || async move {
        let App { cache, repo, .. } = inner;
        let load = move || async move { repo.find_boxed(7).await };
        let row = async move { cache.get_or_load("inner", policy(), load).await };
        tokio::spawn(row.in_current_fill()).await.unwrap()
    }
});

is_send!(keys_may_be_borrowed_or_owned, |app| {
    let (cache, key, load) = (&app.cache, format!("shop:{}", 7), || load("shop", 7));
    let rows = [
        cache.get_or_load(&key, policy(), load).await,
        cache.get_or_load(key.as_str(), policy(), load).await,
        cache.get_or_load(key, policy(), load).await,
    ];
    assert_eq!(rows.map(Result::unwrap), [7, 7, 7].map(shop));
});

is_send!(loads_run_side_by_side, |app| {
    let loads = [7, 8].map(|id| {
        let repo = app.repo.clone();
        let load = move || async move { repo.find_boxed(id).await };
        app.cache.get_or_load(format!("shop:{id}"), policy(), load)
    });
    let rows = futures_util::future::try_join_all(loads).await;
    assert_eq!(rows.unwrap(), [7, 8].map(shop));
});

#[tonic::async_trait]
trait Catalog: Send + Sync {
    async fn name(&self, id: u64) -> Result<Option<String>, BoxError>;
}

#[tonic::async_trait]
impl Catalog for App {
    async fn name(&self, id: u64) -> Result<Option<String>, BoxError> {
        let repo = self.repo.clone();
        let load = move || async move { repo.find_boxed(id).await };
        Ok(self.cache.get_or_load("k", policy(), load).await?)
    }
}

is_send!(a_method_of_an_async_trait_may_load, |app| {
    let catalog: &dyn Catalog = &app;
    assert_eq!(catalog.name(7).await.unwrap(), shop(7));
});

/// Asks no more of its arguments than the releases need for a future that is `Send`.
fn cached<'a, T, E, F>(
    cache: &'a Cache,
    key: impl AsRef<str> + Send + 'a,
    load: impl FnOnce() -> F + Send + 'a,
) -> BoxFuture<'a, Result<T, LoadError<E>>>
where
    T: CacheValue,
    E: Send + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
{
    cache.get_or_load::<T, E, F>(key, policy(), load).boxed()
}

is_send!(a_generic_wrapper_may_load, |app| {
    let row = cached(&app.cache, "k", || load("shop", 7)).await;
    assert_eq!(row.unwrap(), shop(7));
});

is_send!(type_parameters_may_be_named, |app| {
    let (cache, load, classify) = (&app.cache, || async { Ok(7) }, |_: &_| Directive::new());
    let rows = [
        (cache.get_or_load::<u8, DbError, _>("a", policy(), load)).await,
        (cache.get_or_load_with::<u8, DbError, _>("b", policy(), load, classify)).await,
        (cache.refresh::<u8, DbError, _>("c", policy(), load)).await,
        (cache.refresh_with::<u8, DbError, _>("d", policy(), load, classify)).await,
    ];
    assert_eq!(rows.map(Result::unwrap), [7; 4]);
});
