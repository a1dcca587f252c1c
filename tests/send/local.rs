//! Callers that are not `Send`, as on a `LocalSet` or in actix. No method may ask that of them.

use std::{cell::RefCell, error::Error, rc::Rc};

use futures_util::{StreamExt, stream};
use tokio::task::yield_now;
use tower_cache_aside::{Directive, InCurrentFill};

use crate::app::*;

#[tokio::test]
async fn a_loaders_closure_and_key_may_hold_an_rc() {
    let App { cache, .. } = App::new();
    let (key, calls) = (Rc::<str>::from, Rc::new(RefCell::new(0)));
    let load = || {
        *calls.borrow_mut() += 1;
        load("shop", 7)
    };
    let classify = |_: &_| Directive::new();
    let rows = [
        cache.get_or_load(key("a"), policy(), load).await,
        (cache.get_or_load_with(key("b"), policy(), load, classify)).await,
        cache.refresh(key("c"), policy(), load).await,
        cache.refresh_with(key("d"), policy(), load, classify).await,
    ];
    assert_eq!(rows.map(Result::unwrap), [7; 4].map(shop));
    assert_eq!(calls.take(), 4);
}

#[tokio::test]
async fn an_invalidations_text_may_be_an_rc() {
    let (app, text) = (App::new(), Rc::<str>::from("shop:7"));
    app.shops.set(7, "old".into()).await.unwrap();
    app.cache.invalidate_path(text.clone()).await.unwrap();
    app.cache.invalidate_tag(&text).await.unwrap();
    app.cache.invalidate_key(text).await.unwrap();
    assert!(!app.has_stored(7).await);
}

#[tokio::test]
async fn the_ids_loaders_and_errors_of_values_need_not_be_send() {
    let App { cache, .. } = App::new();
    let shops = cache.values::<Rc<u64>, String, Box<dyn Error>>("shop", policy());
    let find = async |id: Rc<u64>| {
        yield_now().await;
        shop(*id)
    };
    let [seven, eight] = [7, 8].map(Rc::new);

    let row = shops.get(seven.clone(), async { Ok(find(seven.clone()).await) });
    assert_eq!(row.await.unwrap(), shop(7));
    let load = async |ids: Vec<Rc<u64>>| {
        let row = find(ids[0].clone()).await;
        Ok(ids.into_iter().zip(row))
    };
    let rows = shops.get_many([seven.clone(), eight.clone()], load).await;
    assert_eq!(rows.unwrap().remove(&eight), shop(8));

    shops.set(seven.clone(), "new".into()).await.unwrap();
    assert_eq!(shops.peek(seven.clone()).await.unwrap(), "new");
    shops.invalidate(seven.clone()).await.unwrap();
    assert_eq!(shops.peek(seven).await, None);
}

#[tokio::test]
async fn a_guards_ids_streams_and_errors_need_not_be_send() {
    let App { guard, .. } = App::new();
    let ids = stream::iter([Ok::<_, Box<dyn Error>>(Rc::new(7))]).boxed_local();
    guard.rebuild(ids).await.unwrap();
    guard.add(Rc::new(8)).await.unwrap();
    assert!(guard.admits(7) && guard.admits(8) && !guard.admits(9));
}

#[tokio::test]
async fn a_future_in_the_current_fill_need_not_be_send() {
    let id = Rc::new(7);
    let row = async {
        yield_now().await;
        shop(*id)
    };
    assert_eq!(row.in_current_fill().await, shop(7));
}
