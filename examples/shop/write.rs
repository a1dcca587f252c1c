//! The handlers that write: the database first, then the cache.
//!
//! The layer invalidates a write's own path by itself. These invalidate the row, which ends every
//! page that was built from it, and answer only when no process can serve the old ones.

use axum::{
    Json,
    extract::{Path, State},
    http::{StatusCode, header::LOCATION},
    response::IntoResponse,
};
use serde::Deserialize;
use tower_cache_aside::{Invalidation, StoreError};

use crate::{common::db::Shop, error::Error, read::LISTING_TAG, state::App};

#[derive(Debug, Deserialize)]
pub struct ShopForm {
    name: String,
}

pub async fn update_shop(
    State(app): State<App>,
    Path(id): Path<i64>,
    Json(form): Json<ShopForm>,
) -> Result<Json<Shop>, Error> {
    let shop = app.db.update_shop(id, form.name).await?;
    let shop = shop.ok_or(Error::NOT_FOUND)?;
    warn_if_failed(app.shops.invalidate(id).await);
    Ok(Json(shop))
}

pub async fn create_shop(
    State(app): State<App>,
    Json(form): Json<ShopForm>,
) -> Result<impl IntoResponse, Error> {
    // The guard learns the id before the row exists. If it cannot, there must be no row: it would
    // be answered with 404.
    let id = app.db.next_shop_id().await?;
    app.guard.add(id).await?;
    let shop = app.db.create_shop(id, form.name).await?;

    let changed = Invalidation::new()
        .key(format!("shop:{id}"))
        .tag(LISTING_TAG);
    warn_if_failed(app.cache.invalidate(changed).await);
    let location = [(LOCATION, format!("/shops/{id}"))];
    Ok((StatusCode::CREATED, location, Json(shop)))
}

/// A failure does not fail the write: the row is saved, and the cache replays the invalidation
/// when Redis is back.
fn warn_if_failed(invalidation: Result<(), StoreError>) {
    if let Err(error) = invalidation {
        tracing::warn!(%error, "other processes may serve the old shop for a while");
    }
}
