//! How a handler fails.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tower_cache_aside::{Overloaded, StoreError};

#[derive(Debug)]
pub struct Error(StatusCode);

impl Error {
    pub const NOT_FOUND: Self = Self(StatusCode::NOT_FOUND);
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        tracing::error!(%error, "a query failed");
        Self(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "Redis failed");
        Self(StatusCode::SERVICE_UNAVAILABLE)
    }
}

impl From<Overloaded> for Error {
    fn from(_: Overloaded) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}
