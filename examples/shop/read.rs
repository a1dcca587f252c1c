//! The handlers that read. A page is built from cached rows and inherits their keys, so it needs no
//! list of the shops that it shows.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::request::Parts,
    response::IntoResponse,
};
use tower_cache_aside::Directive;

use crate::{
    auth::User,
    common::db::{Db, Shop},
    error::Error,
    state::App,
};

/// The tag of what changes when a shop is created.
pub const LISTING_TAG: &str = "shops";

/// The id that a request for [`shop`] names. It is parsed, so that `/shops/007` is shop 7 to the
/// guard as it is to the handler.
pub fn shop_id(request: &Parts) -> Option<i64> {
    request.uri.path().rsplit('/').next()?.parse().ok()
}

/// Its 404 depends on the row too, so creating the shop ends it.
pub async fn shop(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<Shop>, Error> {
    let shop = app
        .shops
        .get(id, async { Ok(app.db.shop(id).await?) })
        .await?;
    shop.map(Json).ok_or(Error::NOT_FOUND)
}

pub async fn listing(State(app): State<App>) -> Result<Json<Vec<Shop>>, Error> {
    // No row can tell it of a shop that does not exist yet.
    Directive::new().tag(LISTING_TAG).apply();
    rows(&app, app.db.newest_ids(10).await?).await
}

pub async fn me(
    State(app): State<App>,
    Extension(User(name)): Extension<User>,
) -> Result<Json<Vec<Shop>>, Error> {
    rows(&app, app.db.favourite_ids(name).await?).await
}

pub async fn categories(State(db): State<Db>) -> Result<impl IntoResponse, Error> {
    Ok(Json(db.category_tree().await?))
}

pub async fn queries(State(db): State<Db>) -> String {
    format!("{}\n", db.queries())
}

/// The shops in the order of `ids`. Those that are not cached come from one query.
async fn rows(app: &App, ids: Vec<i64>) -> Result<Json<Vec<Shop>>, Error> {
    let load = async |missing| Ok(app.db.shops(missing).await?);
    let mut shops = app.shops.get_many(ids.clone(), load).await?;
    Ok(Json(ids.iter().filter_map(|id| shops.remove(id)).collect()))
}
