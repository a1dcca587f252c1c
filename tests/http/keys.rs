//! Which requests use the cache, and which of them share an entry.

use axum::body::Body;
use futures_util::stream;
use http::HeaderName;

use crate::harness::*;

/// Each row is two requests, and whether they share an entry.
async fn check(options: fn(CacheLayer) -> CacheLayer, rows: &[(&str, &str, bool)]) {
    for &(first, second, shared) in rows {
        let app = App::with(options, [reply("200")]);
        assert_eq!(app.shares(first, second).await, shared, "{first}, {second}");
        assert_eq!(app.ask(first).await, "200 #1 hit", "{first}");
        assert_eq!(app.ask(second).await.cache_status(), "hit", "{second}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_is_the_host_the_path_and_the_query_as_sent() {
    let rows = [
        ("/a?x=1", "/a?x=1", true),
        ("/a", "/a | accept: text/html | user-agent: curl", true),
        ("/a", "/b", false),
        ("/a", "/A", false),
        ("/a", "/a/", false),
        ("/a/b", "/a%2Fb", false),
        ("/a", "/a?x=1", false),
        ("/a?x=1", "/a%3Fx=1", false),
        ("/a?x=1&y=2", "/a?y=2&x=1", false),
        ("/a | host: one", "/a | host: ONE", true),
        ("/a | host: one", "http://one/a", true),
        ("/a | host: one", "http://one/a | host: one", true),
        ("/a | host: one", "/a | host: two", false),
        ("/a | host: one", "/a | host: one:8080", false),
        ("/a | host: one", "/a", false),
        ("/a | host: one", "http://two/a | host: one", false),
        ("/a | host: two", "http://two/a | host: one", false),
        ("/b/c | host: a", "/c | host: a/b", false),
    ];
    check(|layer| layer, &rows).await;
}

#[tokio::test(start_paused = true)]
async fn query_params_keys_by_the_chosen_parameters_in_any_order() {
    let rows = [
        ("/?q=a&page=2", "/?page=2&utm_source=mail&q=a", true),
        ("/", "/?query=a&qq=b", true),
        ("/a?q=1", "/b?q=1", false),
        ("/?q=a", "/?q=b", false),
        ("/?q=1", "/?page=1", false),
        ("/", "/?q=", false),
        ("/", "/?q", false),
        ("/?q=a", "/?q=a&q=b", false),
        ("/?q=a&q=b", "/?q=b&q=a", false),
        ("/?q=a&page=2", "/?q=a%26page=2", false),
        ("/", "/?%71=a", false),
        ("/", "/?q[]=a", false),
        ("/", "/?q%5B0%5D=a", false),
    ];
    check(|layer| layer.query_params(["q", "page"]), &rows).await;
    let rows = [("/a?x=1", "/a?y=2", true), ("/a", "/b", false)];
    check(|layer| layer.query_params([""; 0]), &rows).await;
}

#[tokio::test(start_paused = true)]
async fn ignore_host_leaves_out_nothing_but_the_host() {
    let rows = [
        ("/a | host: one", "/a | host: two:8080", true),
        ("http://one/a", "/a", true),
        ("/a?x=1", "/a?x=2", false),
    ];
    check(CacheLayer::ignore_host, &rows).await;
}

#[tokio::test(start_paused = true)]
async fn key_header_adds_a_header_to_the_key() {
    let rows = [
        ("/ | x-a: 1", "/ | X-A: 1 | x-c: 2", true),
        ("/ | x-a: 1, 2", "/ | x-a: 1 | x-a: 2", true),
        ("/ | x-a: 1", "/ | x-a: 2", false),
        ("/ | x-a: t", "/ | x-a: T", false),
        ("/ | x-a: 1", "/ | x-b: 1", false),
        ("/ | x-a: 1", "/ | x-a: 1 | x-a: 2", false),
        ("/ | x-a: 1,2", "/ | x-a: 1 | x-b: 2", false),
        ("/ | x-a:", "/", false),
    ];
    let options = |layer: CacheLayer| {
        let name = HeaderName::from_static;
        layer.key_header(name("x-a")).key_header(name("x-b"))
    };
    check(options, &rows).await;
}

fn by_page(layer: CacheLayer) -> CacheLayer {
    layer
        .key(|it| Some(it.uri.path().strip_prefix("/pages/")?.to_lowercase()))
        .key_header(HeaderName::from_static("x-tenant"))
}

#[tokio::test(start_paused = true)]
async fn a_key_function_replaces_host_path_and_query_only() {
    let rows = [
        ("/pages/a | host: one", "/pages/A?x=1 | host: two", true),
        ("/pages/a", "/pages/b", false),
        ("/pages/a | x-tenant: 1", "/pages/a | x-tenant: 2", false),
    ];
    check(by_page, &rows).await;
    let app = App::with(by_page, [reply("200")]);
    assert_eq!(app.ask("/other").await, "200 #1 fwd=bypass; detail=no-key");
    assert!(!app.shares("/pages/a", "/pages/a | cookie: a=b").await);
}

#[tokio::test(start_paused = true)]
async fn an_entry_of_a_key_function_is_invalidated_by_its_key_and_its_path() {
    let app = App::with(by_page, [reply("200")]);
    app.ask("/pages/Tea").await;
    app.cache.invalidate_key("tea").await.unwrap();
    let invalidated = |call| format!("200 #{call} fwd=miss; detail=invalidated");
    assert_eq!(app.ask("/pages/Tea").await, invalidated(2));
    app.cache.invalidate_path("/pages/Tea").await.unwrap();
    assert_eq!(app.ask("/pages/tea").await, invalidated(3));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_passes_neither_reads_nor_replaces_the_entry() {
    for (text, reason) in [
        ("/ | range: items=0-1", "bypass; detail=range"),
        ("HEAD / | range: 0-1", "bypass; detail=range"),
        ("/ | upgrade: websocket", "bypass; detail=upgrade"),
        ("/ | if-match: \"a\"", "bypass; detail=precondition"),
        ("/ | if-unmodified-since: x", "bypass; detail=precondition"),
        ("/ | content-length: 3", "bypass; detail=request-body"),
        (
            "/ | transfer-encoding: chunked",
            "bypass; detail=request-body",
        ),
        ("/ | host: one | host: two", "bypass; detail=no-key"),
        ("/ | connection: close, accept", "bypass; detail=no-key"),
        ("OPTIONS /", "method"),
        ("TRACE /", "method"),
        ("PROPFIND /", "method"),
    ] {
        let app = App::new(MUTEX, [reply("200")]);
        app.ask("/").await;
        assert_eq!(
            app.ask(text).await,
            format!("200 #2 fwd={reason}"),
            "{text}"
        );
        assert_eq!(app.origin.last_headers(), *request(text).headers());
        assert_eq!(app.ask("/").await, "200 #1 hit", "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_get_that_has_a_body_or_might_have_one_passes() {
    let app = App::new(MUTEX, [reply("200")]);
    let unknown = Body::from_stream(stream::pending::<std::io::Result<String>>());
    for body in [Body::from("query"), unknown] {
        let answer = app.send(request("/").map(|_| body)).await;
        assert_eq!(answer.cache_status(), "fwd=bypass; detail=request-body");
    }
}

#[tokio::test(start_paused = true)]
async fn what_ordinary_clients_send_does_not_pass() {
    let rows = [
        "/ | content-length: 0",
        "/ | connection: Keep-Alive",
        "/ | connection: close",
        "/ | connection: TE | te: trailers",
        "/ | connection: Upgrade, HTTP2-Settings | upgrade: h2c",
        "/ | upgrade-insecure-requests: 1",
        "/ | cache-control: no-cache | pragma: no-cache",
        "/ | cache-control: max-age=0",
    ];
    check(|layer| layer, &rows.map(|text| ("/", text, true))).await;
}

#[tokio::test(start_paused = true)]
async fn a_clients_no_cache_is_honored_only_on_request() {
    for (header, answer) in [
        ("cache-control: no-cache", "200 #2 fwd=request"),
        ("cache-control: No-Store", "200 #2 fwd=request"),
        ("cache-control: max-age=0", "200 #2 fwd=request"),
        ("pragma: No-Cache", "200 #2 fwd=request"),
        ("cache-control: max-age=600", "200 #1 hit"),
    ] {
        let app = App::with(|it| it.honor_client_no_cache(true), [reply("200")]);
        app.ask("/").await;
        assert_eq!(app.ask(&format!("/ | {header}")).await, answer, "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_host_in_a_uri_counts_as_the_host_header() {
    let rows = [
        ("http://a.test/", "http://b.test/", false),
        ("http://a.test/", "/", false),
        ("http://a.test/", "/ | host: a.test", true),
        ("http://a.test/", "http://a.test/ | host: a.test", true),
        ("/ | host: a.test", "http://b.test/ | host: a.test", false),
    ];
    check(|it| it.ignore_host().key_header(http::header::HOST), &rows).await;
    for (first, second, shared) in rows {
        let app = App::with(CacheLayer::ignore_host, [reply("200 | vary: Host")]);
        let (first, second) = app.both(first, second).await;
        assert_eq!(first.body == second.body, shared, "{first}, {second}");
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_share_invalidations_and_no_entries() {
    let app = App::new(MUTEX, [reply("200")]);
    let ask = async |name| {
        let layer = CacheLayer::new(&app.cache, MUTEX).partition(name);
        let service = tower::Layer::layer(&layer, app.origin.clone());
        Client::new(service).ask("/").await
    };
    app.ask("/").await;
    assert_eq!(ask("a").await, "200 #2 fwd=uri-miss");
    assert_eq!(ask("b").await, "200 #3 fwd=uri-miss");
    assert_eq!(ask("a").await, "200 #2 hit");
    app.ask("PUT /").await;
    assert_eq!(ask("a").await, "200 #5 fwd=miss; detail=invalidated");
}
