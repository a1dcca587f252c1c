//! One entry for each offer, however clients spell what they accept.

use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE};
use tower::Layer;
use tower_http::compression::CompressionLayer;

use crate::harness::{Step::*, *};

fn languages(layer: CacheLayer) -> CacheLayer {
    layer.negotiate(ACCEPT_LANGUAGE, ["en", "de"])
}

/// Checks what the service sees of each way to write `header`.
async fn assert_choices(header: &str, offers: &[&str], cases: &[(&str, &str)]) {
    for (sent, choice) in cases {
        let options = |layer: CacheLayer| layer.negotiate(header.parse().unwrap(), offers);
        let app = App::with(options, [reply("200")]);
        let lines = sent.lines().map(|line| format!(" | {header}: {line}"));
        app.ask(&format!("/{}", String::from_iter(lines))).await;
        let seen = app.origin.last_headers();
        assert_eq!(Vec::from_iter(seen.get_all(header)), [choice], "{sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_encoding_is_the_best_on_offer_or_identity() {
    let cases = [
        ("gzip, deflate, br, zstd", "br"),
        ("gzip;q=1.0, br;q=0.999", "gzip"),
        ("deflate\nGZIP ; Q = \"0.5\"", "gzip"),
        ("x-gzip", "gzip"),
        ("*", "br"),
        ("br;q=0, *", "gzip"),
        ("gzip;q=0.5, identity", "identity"),
        ("identity, gzip", "gzip"),
        ("*;q=0", "identity"),
        ("deflate, brotli, br-x", "identity"),
        ("gzip;q=high, br;q=2, br;q=NaN", "identity"),
        ("", "identity"),
    ];
    assert_choices("accept-encoding", &["br", " gzip"], &cases).await;
}

#[tokio::test(start_paused = true)]
async fn a_language_also_matches_a_longer_or_a_shorter_tag() {
    let cases = [
        ("de-DE,de;q=0.9,en;q=0.8", "de"),
        ("DE-at", "de"),
        ("de_AT", "de"),
        ("de-DE, en;q=0.9, de;q=0.8", "de"),
        ("de, en", "en"),
        ("fr, de;q=0.1", "de"),
        ("pt", "pt-BR"),
        ("en-GB", "en-GB"),
        ("en-GB-oxendict", "en-GB"),
        ("en-US", "en"),
        ("en;q=0, *", "de"),
        ("en-US;q=0, *", "en"),
        ("pt, pt-BR;q=0, de;q=0.1", "de"),
        ("den, d, ja", "en"),
        ("&&&;;;\"=", "en"),
        ("", "en"),
    ];
    assert_choices("accept-language", &["en", "en-GB", "de", "pt-BR"], &cases).await;
}

#[tokio::test(start_paused = true)]
async fn a_shortened_language_matches_no_sibling_and_undoes_no_refusal() {
    let cases = [
        ("en-GB", "en"),
        ("en-GB, en-US;q=0.5", "en"),
        ("de-AT, de;q=0, en;q=0.5", "en-US"),
        ("de-AT;q=0.1, *", "fr"),
    ];
    assert_choices("accept-language", &["fr", "de", "en-US", "en"], &cases).await;
}

#[tokio::test(start_paused = true)]
async fn a_media_type_has_the_weight_of_the_range_that_names_it_most_exactly() {
    let (json, second, html) = ("application/json", "application/json; v=2", "text/html");
    let cases = [
        ("text/html,application/xml;q=0.9,*/*;q=0.8", html),
        ("*/*", json),
        ("Text/*", html),
        ("application/*;q=0.2, */*", html),
        ("text/*, text/html;q=0.1, */*;q=0.5", json),
        ("application/json;V=\"2\"", second),
        ("application/json;v=2, application/json;q=0.5", second),
        ("application/json;v=3, text/html;q=0.1", html),
        ("text/html; charset=utf-8", html),
        ("image/png, text, tex/*", json),
    ];
    assert_choices("accept", &[json, second, html], &cases).await;
}

#[tokio::test(start_paused = true)]
async fn an_offer_that_is_no_header_value_is_left_out() {
    assert_choices(
        "x-theme",
        &["", "a\nb", "light", "dark"],
        &[("", "light"), ("Dark", "dark")],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cold_herd_makes_one_call_for_each_offer_and_all_at_once() {
    let app = App::with(languages, [reply("200")]);
    let began = tokio::time::Instant::now();
    let wishes = ["en-US,en;q=0.9", "de-DE", "ja", "fr, de;q=0.5"];
    let answers = app
        .together(wishes.map(|it| format!("/ | accept-language: {it}")))
        .await;
    let bodies = Vec::from_iter(answers.iter().map(|answer| &answer[..6]));
    assert_eq!(bodies, ["200 #1", "200 #2", "200 #1", "200 #2"]);
    assert_eq!(began.elapsed(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn every_request_is_negotiated_and_its_response_says_so_once() {
    for (head, vary) in [
        ("200 | vary: origin", &["origin", "accept-language"][..]),
        (
            "200 | vary: origin, Accept-Language",
            &["origin, Accept-Language"],
        ),
        ("200 | set-cookie: a=b", &["accept-language"]),
        ("500", &["accept-language"]),
    ] {
        for options in [languages, |layer| languages(layer).dry_run()] {
            let app = App::with(options, [reply(head)]);
            for text in [
                "/",
                "/",
                "HEAD /",
                "/ | if-none-match: *",
                "/ | cookie: a=b",
                "PUT /",
            ] {
                let answer = app.ask(&format!("{text} | accept-language: de-AT")).await;
                assert_eq!(answer.lines("vary"), vary, "{head}: {text}");
                assert_eq!(app.origin.last_headers()["accept-language"], "de");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_compression_inside_clients_share_one_compressed_entry() {
    let origin = Origin::new([reply("200").body([Filler(5000)])]);
    let cached = CacheLayer::new(&Cache::memory(), MUTEX).negotiate(ACCEPT_ENCODING, ["gzip"]);
    let client = Client::new(cached.layer(CompressionLayer::new().layer(origin.clone())));
    for (accepted, encoding) in [
        ("gzip, deflate, br, zstd", Some("gzip")),
        ("br", None),
        ("deflate, gzip", Some("gzip")),
        ("gzip;q=0", None),
    ] {
        let answer = client
            .ask(&format!("/ | accept-encoding: {accepted}"))
            .await;
        assert_eq!(answer.header("content-encoding"), encoding);
        assert_eq!(answer.body.len() < 5000, encoding.is_some());
    }
    assert_eq!(origin.calls(), 2);
}
