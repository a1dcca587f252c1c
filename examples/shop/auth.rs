//! A stand-in for real authentication, with two fixed tokens.

use axum::{
    extract::Request,
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::{IntoResponse, Response},
};

#[derive(Debug, Clone)]
pub struct User(pub String);

/// Answers 401, or passes the request on with a [`User`] in its extensions.
pub async fn require_user(mut request: Request, next: Next) -> Response {
    let name = match request.headers().get(AUTHORIZATION) {
        Some(token) if token == "Bearer alice-token" => "alice",
        Some(token) if token == "Bearer bob-token" => "bob",
        _ => return StatusCode::UNAUTHORIZED.into_response(),
    };
    request.extensions_mut().insert(User(name.to_owned()));
    next.run(request).await
}
