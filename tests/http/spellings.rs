//! A purge reaches its entry however either was spelled.

use crate::harness::{Step::*, *};

async fn is_hit(app: &App, text: &str) -> bool {
    app.ask(text).await.cache_status() == "hit"
}

#[tokio::test(start_paused = true)]
async fn a_path_is_purged_in_each_of_its_readings() {
    for (stored, purged, reached) in [
        ("/menu/", "/menu", true),
        ("/menu", "/menu/", true),
        ("/menu//", "/menu", true),
        ("/menu", "https://one/menu/?a=b", true),
        ("/", "https://one", true),
        ("/topics/c%23", "/topics/c#", true),
        ("/topics/c%23/", "https://one/topics/c#", true),
        ("/topics/c%23?page=2", "/topics/c#?page=2", true),
        ("/faq/why%3F", "/faq/why?", true),
        ("/faq/why%3F?a=b", "/faq/why??a=b", true),
        ("/sale/50%2525", "/sale/50%25", true),
        ("/sale/50%25", "/sale/50%", true),
        ("/find/tea%20", "/find/tea ", true),
        ("/%FF/", "/%ff", true),
        ("/menu/tea", "/menu/", false),
        ("/menus", "/menu", false),
        ("/", "/menu/", false),
    ] {
        let app = App::new(MUTEX, [reply("200")]);
        app.ask(stored).await;
        app.cache.invalidate_path(purged).await.unwrap();
        assert_eq!(!is_hit(&app, stored).await, reached, "{stored}, {purged}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_is_purged_however_a_header_cut_it() {
    for (header, purged, reached) in [
        ("cache-tag: shops shop:7", "shop:7", true),
        ("cache-tag: shops shop:7", "shops shop:7", true),
        ("cache-tag: a, shops\t shop:7", "shops", true),
        ("cache-tag: \"shops\" \"shop:7\"", "shop:7", true),
        ("surrogate-key: shops Shop:7", "shop:7", true),
        ("surrogate-key: a | surrogate-key: b,shop:7", "shop:7", true),
        ("surrogate-key: teas green tea", "green tea", true),
        ("cache-tag: Bath, UK", "Bath, UK", true),
        ("cache-tag: \"Bath, UK\"", "Bath, UK", true),
        ("cache-tag: \"Bath, UK\"", "UK", false),
        ("cache-tag: black tea", "green tea", false),
        ("surrogate-key: shops shop:70", "shop:7", false),
    ] {
        let in_trailers = reply("200").body([Number, Trailers(header)]);
        for reply in [reply(&format!("200 | {header}")), in_trailers] {
            let app = App::new(MUTEX, [reply]);
            app.ask("/").await;
            app.cache.invalidate_tag(purged).await.unwrap();
            assert_eq!(!is_hit(&app, "/").await, reached, "{header}, {purged}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_words_of_tags_do_not_count_against_the_limit() {
    let tags = |separator| Vec::from_iter((0..1000).map(|n| format!("shop n{n}"))).join(separator);
    for (name, separator) in [("cache-tag", ", "), ("surrogate-key", " ")] {
        let app = App::new(
            MUTEX,
            [reply(&format!("200 | {name}: {}", tags(separator)))],
        );
        assert!(app.shares("/", "/").await, "{name}");
        app.cache.invalidate_tag("n999").await.unwrap();
        assert!(!is_hit(&app, "/").await, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn past_their_own_limit_words_keep_a_response_from_being_stored() {
    let words = Vec::from_iter((0..=25_000).map(|n| n.to_string())).join(" ");
    let app = App::new(MUTEX, [reply(&format!("200 | surrogate-key: {words}"))]);
    assert_eq!(app.ask("/").await, "200 #1 fwd=uri-miss; detail=tag-limit");
}
