//! A layer with `tenant`.

use tower_cache_aside::Invalidation;

use crate::harness::*;

fn shop(script: impl Into<Vec<Reply>>) -> App {
    let name = |it: &http::request::Parts| Some(it.headers.get("x-shop")?.to_str().ok()?.into());
    App::with(|layer| layer.tenant(name), script)
}

/// Whether the tenants `a` and `b` get a new `/teas/7` after `change`.
async fn refills(app: &App, change: impl Future) -> [bool; 2] {
    let pages = || app.both("/teas/7 | x-shop: a", "/teas/7 | x-shop: b");
    let before = pages().await;
    assert_ne!(before.0.body, before.1.body);
    change.await;
    let after = pages().await;
    [before.0.body != after.0.body, before.1.body != after.1.body]
}

#[tokio::test(start_paused = true)]
async fn a_purge_through_a_view_reaches_its_tenant_and_one_through_the_cache_all() {
    let app = shop([reply("200 | cache-tag: teas")]);
    let (view, what) = (app.cache.tenant("a"), Invalidation::new);
    for (cache, reached) in [(&view, [true, false]), (&app.cache, [true, true])] {
        for what in [
            what().path("/teas/7"),
            what().prefix("/teas").soft(),
            what().tag("teas"),
        ] {
            assert_eq!(refills(&app, cache.invalidate(what)).await, reached);
        }
        assert_eq!(refills(&app, cache.clear()).await, reached);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_reaches_its_own_tenant_and_without_one_all() {
    let app = shop([reply("200 | content-location: /teas/7")]);
    for (write, reached) in [
        ("PUT /teas/7 | x-shop: a", [true, false]),
        ("POST /teas | x-shop: b", [false, true]),
        ("PUT /teas/7 | x-shop: c", [false, false]),
        ("PUT /teas/7", [true, true]),
    ] {
        assert_eq!(refills(&app, app.ask(write)).await, reached, "{write}");
    }
    let abandoned = async {
        let write = app.begin("POST /teas | x-shop: a");
        sleep(LATENCY / 2).await;
        write.abort();
        sleep(LATENCY).await;
    };
    assert_eq!(refills(&app, abandoned).await, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_tenant_goes_past_the_cache() {
    let app = shop([reply("200")]);
    app.ask("/").await;
    assert_eq!(app.ask("/").await, "200 #2 fwd=bypass; detail=no-tenant");
}

#[tokio::test(start_paused = true)]
async fn a_layer_on_a_view_is_that_tenants() {
    use tower::Layer;

    let app = shop([reply("200")]);
    let layer = CacheLayer::new(&app.cache.tenant("a"), MUTEX);
    let own = Client::new(layer.layer(app.origin.clone()));
    assert_eq!(refills(&app, own.ask("PUT /teas/7")).await, [true, false]);
    assert_eq!(own.ask("/teas/7").await.cache_status(), "hit");
}
