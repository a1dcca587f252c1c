//! The handlers that read. They only query, and tag a response with what it shows.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::request::Parts,
    response::IntoResponse,
};
use tower_cache_aside::Directive;

use super::{auth::User, error::Error};
use crate::common::db::{Db, Shop, shop_tag};

/// The tag of what changes when a shop is created.
pub const LISTING_TAG: &str = "shops";

/// The id that a request for [`shop`] names. It is parsed, so that `/shops/007` is shop 7 to the
/// guard as it is to the handler.
pub fn shop_id(request: &Parts) -> Option<i64> {
    request.uri.path().rsplit('/').next()?.parse().ok()
}

pub async fn shop(State(db): State<Db>, Path(id): Path<i64>) -> Result<impl IntoResponse, Error> {
    let shop = db.shop(id).await?;
    // The 404 is tagged too, so that creating the shop ends its cached absence.
    let tags = Directive::new().tag(shop_tag(id));
    Ok((Extension(tags), shop.map(Json).ok_or(Error::NOT_FOUND)))
}

pub async fn listing(State(db): State<Db>) -> Result<impl IntoResponse, Error> {
    let shops = db.newest_shops(10).await?;
    Ok((Extension(tags_of(&shops).tag(LISTING_TAG)), Json(shops)))
}

pub async fn me(
    State(db): State<Db>,
    Extension(User(name)): Extension<User>,
) -> Result<impl IntoResponse, Error> {
    let favourites = db.favourites(name).await?;
    Ok((Extension(tags_of(&favourites)), Json(favourites)))
}

pub async fn categories(State(db): State<Db>) -> Result<impl IntoResponse, Error> {
    Ok(Json(db.category_tree().await?))
}

pub async fn queries(State(db): State<Db>) -> String {
    format!("{}\n", db.queries())
}

fn tags_of(shops: &[Shop]) -> Directive {
    Directive::new().tags(shops.iter().map(|shop| shop_tag(shop.id)))
}
