//! Which route is cached how.

use std::time::Duration;

use axum::{Router, http::request::Parts, middleware, routing::get};
use tower_cache_aside::{CacheLayer, Policy};

use crate::{
    auth::{self, User},
    read,
    state::App,
    write,
};

pub fn router(app: App) -> Router {
    // Never an expired value: one request in the fleet queries while the others wait.
    let fresh = Policy::mutex(Duration::from_secs(60)).null_ttl(Duration::from_secs(10));
    // Never a wait: an expired value is served while one request refreshes it.
    let hot = Policy::logical_expire(Duration::from_secs(30)).stale_for(Duration::from_secs(3600));

    // There is one site, so processes on different ports can share their entries.
    let layer = |name, policy| CacheLayer::new(&app.cache, policy).name(name).ignore_host();

    // `public` caches for callers with credentials too, who would otherwise bypass the cache.
    let shop = layer("shop", fresh)
        .public()
        .guard(&app.guard, read::shop_id);
    let listing = layer("listing", fresh).public();
    let categories = layer("categories", hot).public();
    let me = layer("me", fresh).per_user(user_name);

    Router::new()
        .route("/me", get(read::me).route_layer(me))
        // Added last, so it runs first: a hit skips everything inside the cache's layer.
        .route_layer(middleware::from_fn(auth::require_user))
        .route(
            "/shops",
            get(read::listing)
                .post(write::create_shop)
                .route_layer(listing),
        )
        .route(
            "/shops/{id}",
            get(read::shop).put(write::update_shop).route_layer(shop),
        )
        .route("/categories", get(read::categories).route_layer(categories))
        .route("/queries", get(read::queries))
        .with_state(app)
}

fn user_name(request: &Parts) -> Option<String> {
    let User(name) = request.extensions.get()?;
    Some(name.clone())
}
