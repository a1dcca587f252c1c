//! Each variant of a response goes to the requests that select it.

use crate::harness::*;

const VARIES: &str = "200 | vary: lang";
const LANGS: [&str; 3] = ["/ | lang: de", "/ | lang: fr", "/"];

#[tokio::test(start_paused = true)]
async fn vary_is_read_as_people_write_it() {
    for vary in [
        "a, b",
        "B,A",
        "a ,\tb ,",
        "a | vary: b",
        "a, a, b | vary: | vary: A",
        "\"a\", \"b\"",
        "\"a, b\"",
    ] {
        let app = App::new(MUTEX, [reply(&format!("200 | vary: {vary}"))]);
        let texts = ["/ | a: 1 | b: 1", "/ | a: 2 | b: 1", "/ | a: 1 | b: 2"];
        for text in texts {
            app.ask(text).await;
        }
        let hits = ["200 #1 hit", "200 #2 hit", "200 #3 hit"];
        assert_eq!(app.together(texts).await, hits, "{vary}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_vary_that_could_mean_anything_is_not_stored() {
    for vary in ["*", "a, *", "a | vary: *", "\"*\"", "a b", "a; b"] {
        let app = App::new(MUTEX, [reply(&format!("200 | vary: {vary}"))]);
        app.ask("/").await;
        assert_eq!(
            app.ask("/").await,
            "200 #2 fwd=bypass; detail=vary",
            "{vary}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_spaces_and_line_breaks_in_a_list_make_no_new_variant() {
    for (first, second, shared) in [
        ("/ | lang: de, fr", "/ | lang: de,fr", true),
        ("/ | lang: de, fr", "/ | lang: de | lang: fr", true),
        ("/ | lang: de", "/ | lang: de | other: 1", true),
        ("/ | lang: de, fr", "/ | lang: fr, de", false),
        ("/ | lang: de", "/ | lang: de | lang: fr", false),
        ("/ | lang: \"a, b\"", "/ | lang: \"a,b\"", false),
        ("/ | lang:", "/", false),
    ] {
        let app = App::new(MUTEX, [reply(VARIES)]);
        assert_eq!(app.shares(first, second).await, shared, "{first}, {second}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mixed_herd_makes_one_origin_call_a_variant() {
    for local_capacity in [1 << 20, 0] {
        let settings = Cache::builder().local_capacity(local_capacity);
        let app = App::on(settings, MUTEX, [reply(VARIES)]);
        // Cold, and then expired.
        for calls in [3, 6] {
            let endings = app.together(LANGS.repeat(20)).await;
            let bodies: Vec<_> = endings.iter().map(|it| &it[4..6]).collect();
            assert_eq!(bodies, bodies[..3].repeat(20));
            assert!(bodies[0] != bodies[1] && bodies[1] != bodies[2] && bodies[2] != bodies[0]);
            assert_eq!(app.origin.calls(), calls);
            sleep(TTL).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_variant_outlives_the_first_one_of_its_key() {
    let app = App::new(MUTEX, [reply(VARIES)]);
    app.ask(LANGS[0]).await;
    sleep(TTL / 2).await;
    assert_eq!(app.ask(LANGS[1]).await, "200 #2 fwd=vary-miss");
    sleep(TTL / 2).await;
    assert_eq!(app.ask(LANGS[0]).await, "200 #3 fwd=stale");
    assert_eq!(app.ask(LANGS[1]).await, "200 #2 hit");
}

#[tokio::test(start_paused = true)]
async fn each_variant_is_refreshed_by_a_request_of_its_own() {
    let app = App::new(LOGICAL, [reply(VARIES)]);
    app.together(LANGS).await;
    sleep(TTL).await;
    for (call, text) in (4..).zip(LANGS.into_iter().rev()) {
        assert_eq!(app.ask(text).await.cache_status(), "hit; detail=stale");
        sleep(secs(1)).await;
        assert_eq!(app.origin.last_headers(), *request(text).headers());
        assert_eq!(app.ask(text).await, format!("200 #{call} hit"));
    }
}

#[tokio::test(start_paused = true)]
async fn another_variant_never_stands_in_for_a_failure() {
    let app = App::new(MUTEX.stale_if_error(TTL), [reply(VARIES), reply("500")]);
    app.ask(LANGS[0]).await;
    sleep(TTL).await;
    let endings = app.together(LANGS).await;
    assert_eq!(endings[0], "200 #1 hit; detail=stale");
    assert!(endings[1..].iter().all(|it| it.starts_with("500")));
}

#[tokio::test(start_paused = true)]
async fn variants_may_name_different_headers() {
    let app = App::new(MUTEX, [reply(VARIES), reply("200 | vary: lang, size")]);
    let texts = [
        "/ | lang: de",
        "/ | lang: fr | size: s",
        "/ | lang: fr | size: l",
    ];
    for text in texts {
        app.ask(text).await;
    }
    let hits = ["200 #1 hit", "200 #2 hit", "200 #3 hit"];
    assert_eq!(app.together(texts).await, hits);
}

#[tokio::test(start_paused = true)]
async fn a_private_variant_leaves_the_others_cached() {
    let private = reply("200 | vary: lang | cache-control: private");
    let app = App::new(MUTEX, [reply(VARIES), private]);
    app.ask(LANGS[0]).await;
    assert!(!app.shares(LANGS[1], LANGS[1]).await);
    assert_eq!(app.ask(LANGS[0]).await, "200 #1 hit");
}

#[tokio::test(start_paused = true)]
async fn a_variant_that_waited_for_the_error_of_another_is_found_again() {
    let error = reply("500 | vary: lang").after(ms(10));
    let app = App::new(MUTEX, [error, reply(VARIES)]);
    let (first, second) = app.both(LANGS[0], LANGS[1]).await;
    assert_eq!(first, "500 #1 fwd=uri-miss; detail=status");
    assert_eq!(second, "200 #2 fwd=uri-miss");
    assert_eq!(app.ask(LANGS[1]).await, "200 #2 hit");
}
