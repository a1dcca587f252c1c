//! What a path, a tag and `clear` cover.

use tower_cache_aside::Invalidation;

use crate::harness::{Step::*, *};

async fn is_hit(app: &App, text: &str) -> bool {
    app.ask(text).await.cache_status().starts_with("hit")
}

fn tagged(tags: impl IntoIterator<Item = String> + Clone) -> [Reply; 2] {
    let list = Vec::from_iter(tags.clone()).join(",");
    [
        reply(&format!("200 | cache-tag: {list}")),
        reply("200").directive(Directive::new().tags(tags)),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_path_covers_every_host_query_variant_and_user() {
    let per_user = |layer: CacheLayer| {
        layer.per_user(|request| Some(format!("{:?}", request.headers.get("cookie"))))
    };
    let covered = [
        "/a",
        "/a?x=1",
        "/a | host: one",
        "/a | lang: de",
        "/a | cookie: ann",
        "/%61",
    ];
    let others = ["/", "/a/b", "/ab", "/b?/a"];
    for head in ["200 | vary: lang", "404"] {
        let app = App::with(per_user, [reply(head)]);
        app.together(covered.iter().chain(&others)).await;
        let before = app.together(covered).await;
        assert!(before.iter().all(|it| it.ends_with("hit")), "{before:?}");
        app.cache.invalidate_path("/a").await.unwrap();
        for ending in app.together(covered).await {
            assert!(ending.contains("fwd="), "{head}: {ending}");
        }
        for text in others {
            assert!(is_hit(&app, text).await, "{head}: {text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_path_may_be_given_in_any_usual_form() {
    for path in ["/caf%C3%A9", "/café", "café", "https://one/café?x=1#top"] {
        let app = App::new(MUTEX, [reply("200")]);
        app.ask("/caf%c3%a9").await;
        app.cache.invalidate_path(path).await.unwrap();
        assert!(!is_hit(&app, "/caf%c3%a9").await, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_is_read_as_people_write_it() {
    for tagged in [
        reply("200 | cache-tag: shops, shop:7"),
        reply("200 | cache-tag: ,Shops ,\tSHOP:7,"),
        reply("200 | cache-tag: \"shops\", \"shop:7\""),
        reply("200 | cache-tag: shops | cache-tag: shop:7"),
        reply("404 | cache-tag: shops").directive(Directive::new().tag(" Shop:7 ")),
        reply("200").body([Number, Trailers("cache-tag: shops, shop:7")]),
    ] {
        let app = App::new(MUTEX, [tagged]);
        app.ask("/").await;
        for (tag, hit) in [
            ("shop", true),
            ("/", true),
            ("shops", false),
            ("sHop:7", false),
        ] {
            app.cache.invalidate_tag(tag).await.unwrap();
            assert_eq!(is_hit(&app, "/").await, hit, "{tag}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_cache_tag_header_stays_in_the_response() {
    let app = App::new(MUTEX, [reply("200 | cache-tag: Shops")]);
    for _ in 0..2 {
        assert_eq!(app.ask("/").await.header("cache-tag"), Some("Shops"));
    }
}

#[tokio::test(start_paused = true)]
async fn up_to_the_limit_every_tag_counts() {
    let many = (0..1000).map(|n| n.to_string()).collect();
    for tags in [many, vec!["x".repeat(5000)], vec!["same".into(); 2000]] {
        for reply in tagged(tags.clone()) {
            let app = App::new(MUTEX, [reply]);
            assert!(app.shares("/", "/").await);
            app.cache
                .invalidate_tag(tags.last().unwrap())
                .await
                .unwrap();
            assert!(!is_hit(&app, "/").await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_tag_limit_a_response_is_served_and_not_stored() {
    for reply in tagged((0..1001).map(|n| n.to_string())) {
        let app = App::new(MUTEX, [reply]);
        assert_eq!(app.ask("/").await, "200 #1 fwd=uri-miss; detail=tag-limit");
        assert_eq!(app.ask("/").await, "200 #2 fwd=bypass; detail=tag-limit");
    }
}

#[tokio::test(start_paused = true)]
async fn several_things_at_once_and_clear() {
    let app = App::new(MUTEX, [reply("200 | cache-tag: t"), reply("200")]);
    let paths = ["/tagged", "/named", "/other"];
    app.together(paths).await;
    let what = Invalidation::new().tag("t").path("/named");
    app.cache.invalidate(what).await.unwrap();
    assert_eq!(app.together(paths).await[2], "200 #3 hit");
    assert_eq!(app.origin.calls(), 5);
    app.cache.clear().await.unwrap();
    app.together(paths).await;
    assert_eq!(app.origin.calls(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_began_before_an_invalidation_serves_no_later_request() {
    let by_path = || Invalidation::new().path("/");
    let slow = reply("200 | cache-tag: t").after(secs(5));
    // The fill of a cold key, and the refresh of a stale one.
    for (what, warm) in [
        (by_path(), 0),
        (by_path(), 1),
        (Invalidation::new().tag("t"), 0),
        (Invalidation::new().tag("t"), 1),
    ] {
        let app = App::new(LOGICAL, [slow.clone()]);
        for _ in 0..warm {
            app.ask("/").await;
            sleep(TTL).await;
        }
        let early = app.begin("/");
        sleep(secs(1)).await;
        app.cache.invalidate(what).await.unwrap();
        let new = format!("#{}", warm + 2);
        let later = app.together(["/"; 3]).await;
        assert!(later.iter().all(|it| it.contains(&new)), "{later:?}");
        assert!(ending(early).await.contains("#1"));
        assert_eq!(app.ask("/").await, format!("200 {new} hit"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_replaces_a_marker_misses_no_invalidation() {
    let slow = reply("200").after(secs(5));
    let app = App::new(MUTEX, [reply("200 | set-cookie: a=b"), slow]);
    app.ask("/").await;
    let early = app.begin("/");
    sleep(secs(1)).await;
    app.cache.invalidate_path("/").await.unwrap();
    assert!(ending(early).await.contains("#2"));
    assert_eq!(app.ask("/").await.body, b"#3");
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_ends_a_pass_marker() {
    let app = App::new(MUTEX, [reply("200 | set-cookie: a=b"), reply("200")]);
    app.ask("/").await;
    app.cache.invalidate_path("/").await.unwrap();
    app.herd(10, "/").await;
    assert_eq!(app.origin.calls(), 2);
}
