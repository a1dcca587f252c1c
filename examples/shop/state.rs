//! What the handlers share.

use axum::extract::FromRef;
use tower_cache_aside::{Cache, Guard, Values};

use crate::{
    common::db::{Db, Shop},
    error::Error,
};

#[derive(Debug, Clone)]
pub struct App {
    pub db: Db,
    pub cache: Cache,
    pub guard: Guard,
    pub shops: Values<i64, Shop, Error>,
}

impl FromRef<App> for Db {
    fn from_ref(app: &App) -> Self {
        app.db.clone()
    }
}
