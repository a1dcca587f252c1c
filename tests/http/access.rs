//! No caller gets a response meant for another.

use http::{HeaderName, HeaderValue};
use tower::Layer;

use crate::harness::*;

const CREDENTIALS: [&str; 7] = [
    "Authorization",
    "Proxy-Authorization",
    "Cookie",
    "X-Api-Key",
    "Api-Key",
    "X-Auth-Token",
    "X-Access-Token",
];

fn per_user(layer: CacheLayer) -> CacheLayer {
    layer.per_user(|request| Some(request.headers.get("x-user")?.to_str().ok()?.to_owned()))
}

#[tokio::test(start_paused = true)]
async fn a_request_with_credentials_neither_fills_nor_waits_nor_hits() {
    let passed = |call| format!("200 #{call} fwd=bypass; detail=credentials");
    for name in CREDENTIALS.into_iter().chain(["X-Session"]) {
        for value in ["secret", ""] {
            let added = HeaderName::from_static("x-session");
            let app = App::with(|it| it.credential_header(added), [reply("200")]);
            let text = format!("/ | {name}: {value}");
            assert_eq!(app.ask(&text).await, passed(1), "{text}");
            let anonymous = app.begin("/");
            sleep(LATENCY / 2).await;
            assert_eq!(app.ask(&text).await, passed(3), "{text}");
            assert_eq!(ending(anonymous).await, "200 #2 fwd=uri-miss");
            assert_eq!(app.ask(&format!("HEAD {text}")).await, passed(4), "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_marked_sensitive_is_a_credential() {
    let app = App::new(MUTEX, [reply("200")]);
    app.ask("/").await;
    let (mut signed, mut value) = (request("/ | x-sig: a"), HeaderValue::from_static("b"));
    value.set_sensitive(true);
    signed.headers_mut().append("x-sig", value);
    let answer = app.send(signed).await;
    assert_eq!(answer, "200 #2 fwd=bypass; detail=credentials");
}

#[tokio::test(start_paused = true)]
async fn a_response_cannot_opt_credentials_in() {
    let app = App::new(MUTEX, [reply("200 | cache-control: public, s-maxage=60")]);
    assert!(!app.shares("/ | authorization: ann", "/").await);
}

#[tokio::test(start_paused = true)]
async fn a_public_layer_shares_one_entry_whatever_the_credentials() {
    let app = App::with(|it| it.public(), [reply("200")]);
    app.ask("/ | cookie: ann").await;
    assert_eq!(app.origin.last_headers()["cookie"], "ann");
    assert_eq!(app.ask("/").await, "200 #1 hit");
    for name in CREDENTIALS {
        assert_eq!(app.ask(&format!("/ | {name}: bob")).await, "200 #1 hit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_public_layer_still_shares_no_private_response() {
    for head in [
        "200 | cache-control: private",
        "200 | set-cookie: a=b",
        "200 | vary: cookie",
        "500 | vary: cookie",
        "401",
    ] {
        let app = App::with(|it| it.public(), [reply(head)]);
        let endings = app.together(["/ | cookie: ann", "/ | cookie: bob"]).await;
        assert!(endings[1].contains("#2"), "{head}: {endings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_user_has_entries_of_their_own_which_may_be_private() {
    for head in ["200", "200 | cache-control: private, max-age=60"] {
        let app = App::with(per_user, [reply(head)]);
        let [ann, bob] = ["/ | x-user: ann | cookie: a", "/ | x-user: Ann | cookie: a"];
        assert_eq!(
            app.together([ann, bob, ann, bob]).await,
            [
                "200 #1 fwd=uri-miss",
                "200 #2 fwd=uri-miss",
                "200 #1 fwd=miss; collapsed",
                "200 #2 fwd=miss; collapsed"
            ]
        );
        assert_eq!(app.together([ann, bob]).await, ["200 #1 hit", "200 #2 hit"]);
    }
}

#[tokio::test(start_paused = true)]
async fn without_an_identity_a_per_user_layer_caches_nothing() {
    for text in ["/", "/ | x-user:", "/ | cookie: a=b"] {
        let app = App::with(per_user, [reply("200")]);
        app.ask(text).await;
        assert_eq!(app.ask(text).await, "200 #2 fwd=bypass; detail=no-identity");
    }
}

#[tokio::test(start_paused = true)]
async fn a_per_user_layer_stores_no_cookie_and_no_no_store() {
    for head in ["200 | set-cookie: a=b", "200 | cache-control: no-store"] {
        let app = App::with(per_user, [reply(head)]);
        assert!(!app.shares("/ | x-user: ann", "/ | x-user: ann").await);
    }
}

#[tokio::test(start_paused = true)]
async fn the_scopes_of_one_cache_share_no_entry() {
    let app = App::new(MUTEX, [reply("200")]);
    let layer = CacheLayer::new(&app.cache, MUTEX).key(|_| Some("same".into()));
    let scopes = [layer.clone(), layer.clone().public(), per_user(layer)];
    for (call, layer) in (1..).zip(scopes) {
        let client = Client::new(layer.layer(app.origin.clone()));
        let answer = client.ask("/ | x-user: p").await;
        assert_eq!(answer, format!("200 #{call} fwd=uri-miss"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_entry_is_refreshed_with_that_users_request() {
    let app = App::build(Cache::builder(), LOGICAL, per_user, [reply("200")]);
    let [ann, bob] = ["/ | x-user: ann", "/ | x-user: bob"];
    app.together([ann, bob]).await;
    sleep(TTL).await;
    app.ask(bob).await;
    sleep(secs(1)).await;
    assert_eq!(app.origin.last_headers()["x-user"], "bob");
    assert_eq!(
        app.together([ann, bob]).await,
        ["200 #1 hit; detail=stale", "200 #3 hit"]
    );
}
