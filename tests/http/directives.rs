//! A handler or a classifier overrules the status and the policy.

use crate::harness::{Step::*, *};

fn by_body(layer: CacheLayer) -> CacheLayer {
    layer.classify(|head, body| match body {
        b"null" => Directive::new().absent(),
        b"oops" => Directive::new().failed(),
        b"mine" => Directive::new().skip(),
        b"brief" => Directive::new().ttl(secs(5)).tag("brief"),
        b"bug" => panic!("a scripted panic"),
        _ if head.status == 302 => Directive::new().value(),
        _ => Directive::new(),
    })
}

#[tokio::test(start_paused = true)]
async fn a_handlers_directive_sets_the_class_and_the_lifetime() {
    let new = Directive::new;
    for (head, directive, fresh) in [
        ("200", new(), 60),
        ("200", new().ttl(secs(5)), 5),
        ("200", new().ttl(secs(0)), 0),
        ("200 | cache-control: max-age=9", new().ttl(secs(90)), 90),
        ("200", new().absent(), 30),
        ("200", new().absent().ttl(secs(5)), 5),
        ("200", new().failed(), 0),
        ("200", new().skip(), 0),
        ("302", new().value(), 60),
        ("404", new().value(), 60),
        ("500", new().value(), 60),
        ("403", new().absent(), 30),
        ("403", new().ttl(secs(5)), 0),
        ("200", new().ttl(std::time::Duration::MAX), 1000),
    ] {
        let app = App::new(MUTEX, [reply(head).directive(directive.clone())]);
        assert_eq!(app.lifetime().await, (fresh, 0), "{head}, {directive:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_directive_makes_a_private_or_partial_response_shareable() {
    let keep = || Directive::new().value().ttl(TTL);
    for head in [
        "200 | set-cookie: a=b",
        "200 | cache-control: private",
        "200 | cache-control: no-store",
        "200 | vary: *",
        "206",
        "304",
    ] {
        let by_handler = App::new(MUTEX, [reply(head).directive(keep())]);
        let by_classifier = App::with(|it| it.classify(move |_, _| keep()), [reply(head)]);
        for app in [by_handler, by_classifier] {
            app.herd(5, "/").await;
            assert_eq!(app.origin.calls(), 5, "{head}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_sees_the_head_and_the_whole_body() {
    for (status, [start, end], fresh, calls_for_a_herd) in [
        ("200", ["da", "ta"], 60, 1),
        ("200", ["nu", "ll"], 30, 1),
        ("200", ["bri", "ef"], 5, 1),
        ("200", ["oo", "ps"], 0, 1),
        ("200", ["mi", "ne"], 0, 5),
        ("302", ["mo", "ved"], 60, 1),
        ("400", ["nu", "ll"], 30, 1),
        ("400", ["b", "ad"], 0, 5),
    ] {
        let body = [Text(start), Pause(ms(10)), Text(end)];
        let app = App::with(by_body, [reply(status).body(body)]);
        for ending in app.together(["/herd"; 5]).await {
            assert!(ending.starts_with(&format!("{status} {start}{end} ")));
        }
        assert_eq!(app.origin.calls(), calls_for_a_herd, "{start}{end}");
        assert_eq!(app.lifetime().await, (fresh, 0), "{start}{end}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_directive_comes_before_the_classifiers_and_both_tag() {
    let own = Directive::new().ttl(secs(9)).tag("own");
    let app = App::with(by_body, [reply("200").directive(own).body([Text("brief")])]);
    assert_eq!(app.lifetime().await, (9, 0));
    for tag in ["own", "brief"] {
        app.ask("/tagged").await;
        app.cache.invalidate_tag(tag).await.unwrap();
        let answer = app.ask("/tagged").await;
        assert_eq!(answer, "200 brief fwd=miss; detail=invalidated", "{tag}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_inside_a_200_is_replaced_by_a_stale_value() {
    let oops = reply("200").body([Text("oo"), Pause(ms(10)), Text("ps")]);
    let policy = MUTEX.stale_if_error(TTL);
    let app = App::build(Cache::builder(), policy, by_body, [reply("200"), oops]);
    app.ask("/").await;
    sleep(TTL).await;
    assert_eq!(app.herd(5, "/").await, "5 × 200 #1 hit; detail=stale");
}

#[tokio::test(start_paused = true)]
async fn a_classifier_that_panics_strands_nobody() {
    let app = App::with(by_body, [reply("200").body([Text("bug")]), reply("200")]);
    assert_eq!(
        app.together(["/"; 3]).await,
        ["panic", "200 #2 fwd=uri-miss", "200 #2 fwd=miss; collapsed"]
    );
}
