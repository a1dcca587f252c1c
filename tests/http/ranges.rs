//! Byte ranges, answered from an entry.

use tower::Layer;
use tower_http::compression::CompressionLayer;

use crate::harness::{Step::*, *};

const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const WHOLE: &str = "200 0123456789 hit";

fn digits(head: &str) -> Reply {
    reply(head).body([Text("0123456789")])
}

async fn warm(head: &str) -> App {
    let app = App::new(LOGICAL, [digits(head)]);
    app.ask("/").await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_range_is_cut_from_the_entry() {
    let app = warm("200 | content-length: 10").await;
    for (range, answer, content_range) in [
        ("bytes=2-4", "206 234 hit", Some("bytes 2-4/10")),
        ("Bytes = 2 - 4 ,", "206 234 hit", Some("bytes 2-4/10")),
        ("bytes=7-", "206 789 hit", Some("bytes 7-9/10")),
        (
            "bytes=9-99999999999999999999999",
            "206 9 hit",
            Some("bytes 9-9/10"),
        ),
        ("bytes=-2", "206 89 hit", Some("bytes 8-9/10")),
        ("bytes=-20", "206 0123456789 hit", Some("bytes 0-9/10")),
        ("bytes=20-30, 0-0", "206 0 hit", Some("bytes 0-0/10")),
        ("bytes=10-", "416 hit", Some("bytes */10")),
        ("bytes=-0", "416 hit", Some("bytes */10")),
        ("bytes=4-2", WHOLE, None),
        ("bytes=a-b", WHOLE, None),
        ("bytes=-", WHOLE, None),
        ("bytes=", WHOLE, None),
        ("bytes=0-,0-", WHOLE, None),
        (&format!("bytes=0-0{}", ",20-".repeat(16)), WHOLE, None),
    ] {
        let got = app.ask(&format!("/ | range: {range}")).await;
        assert_eq!(got, answer, "{range}");
        assert_eq!(got.header("content-range"), content_range, "{range}");
        assert_eq!(got.lines("content-length"), [got.body.len().to_string()]);
    }
    assert_eq!(app.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn several_ranges_are_parts_of_one_body() {
    let app = warm("200 | content-type: text/plain").await;
    let answer = app.ask("/ | range: bytes=0-1, -1").await;
    let kind = answer.header("content-type").unwrap();
    let boundary = kind
        .strip_prefix("multipart/byteranges; boundary=")
        .unwrap();
    let part = |range, text| {
        format!(
            "--{boundary}\r\nContent-Type: text/plain\r\nContent-Range: bytes {range}/10\r\n\r\n{text}\r\n"
        )
    };
    let parts = part("0-1", "01") + &part("9-9", "9") + &format!("--{boundary}--\r\n");
    assert_eq!(
        (answer.head.status.as_u16(), &answer.body[..]),
        (206, parts.as_bytes())
    );
}

#[tokio::test(start_paused = true)]
async fn if_range_takes_a_strong_validator() {
    let modified = format!("last-modified: {MODIFIED}");
    for (fields, known, partial) in [
        ("etag: \"a\"", "\"a\"", true),
        ("etag: \"a\"", "\"b\"", false),
        ("etag: \"a\"", "W/\"a\"", false),
        ("etag: W/\"a\"", "W/\"a\"", false),
        ("etag: W/\"a\"", "\"a\"", false),
        ("a: b", "\"a\"", false),
        (&modified, MODIFIED, true),
        (&modified, "Sun, 06 Nov 1994 08:49:38 GMT", false),
        (&format!("{modified} | date: {MODIFIED}"), MODIFIED, false),
    ] {
        let app = warm(&format!("200 | {fields}")).await;
        let text = format!("/ | range: bytes=0-0 | if-range: {known}");
        let answer = if partial { "206 0 hit" } else { WHOLE };
        assert_eq!(app.ask(&text).await, answer, "{fields}, {known}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_get_of_a_modified_200_is_cut() {
    for (head, text, answer) in [
        ("404", "/", "404 0123456789 hit"),
        ("200 | accept-ranges: None", "/", WHOLE),
        ("200", "HEAD /", "200 hit"),
        ("200 | etag: \"a\"", "/ | if-none-match: \"a\"", "304 hit"),
    ] {
        let text = format!("{text} | range: bytes=0-0");
        assert_eq!(warm(head).await.ask(&text).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn without_an_entry_a_range_is_the_origins_to_answer() {
    let app = App::new(MUTEX, [reply("206"), reply("200")]);
    let text = "/ | range: bytes=0-1 | if-range: \"a\"";
    assert_eq!(app.ask(text).await, "206 #1 fwd=bypass; detail=range");
    assert_eq!(app.origin.last_headers(), *request(text).headers());
    assert_eq!(app.ask("/").await, "200 #2 fwd=uri-miss");
}

#[tokio::test(start_paused = true)]
async fn a_range_finds_an_entry_in_the_shared_tier() {
    let app = App::on(Cache::builder().local_capacity(0), MUTEX, [digits("200")]);
    app.ask("/").await;
    let answer = app.ask("/ | range: bytes=0-1").await;
    assert_eq!(answer, "206 01 hit; detail=shared");
}

#[tokio::test(start_paused = true)]
async fn a_range_refreshes_the_whole_entry() {
    let app = warm("200").await;
    sleep(TTL).await;
    let answer = app.ask("/ | range: bytes=0-1").await;
    assert_eq!(answer, "206 01 hit; detail=stale");
    sleep(secs(1)).await;
    assert!(app.origin.last_headers().is_empty());
    assert_eq!(app.ask("/").await, WHOLE);
}

#[tokio::test(start_paused = true)]
async fn a_compressed_download_is_resumed_only_with_the_bytes_that_it_began_with() {
    let (gzip, plain) = (
        "accept-encoding: gzip",
        "accept-encoding: gzip;q=0, identity",
    );
    for (is_outside, head, accepts, status) in [
        (true, "200", gzip, 200),
        (true, "200 | etag: \"a\"", gzip, 200),
        (true, "200", plain, 206),
        (false, "200", gzip, 206),
        (false, "200 | etag: \"a\"", gzip, 200),
    ] {
        let (cached, zipped) = (
            CacheLayer::new(&Cache::memory(), MUTEX).etag(),
            CompressionLayer::new(),
        );
        let origin = Origin::new([reply(head).body([Filler(500)])]);
        let client = match is_outside {
            true => Client::new(zipped.layer(cached.layer(origin))),
            false => Client::new(cached.layer(zipped.layer(origin))),
        };
        client.ask(&format!("/ | {accepts}")).await;
        let first = client.ask(&format!("/ | {accepts}")).await;
        let etag = first.header("etag").unwrap();
        let rest = format!("/ | {accepts} | range: bytes=9- | if-range: {etag}");
        let rest = client.ask(&rest).await;
        assert_eq!(rest.head.status, status, "{is_outside} {head} {accepts}");
        assert_eq!(rest.body, first.body[if status == 206 { 9 } else { 0 }..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_416_has_none_of_the_entrys_lifetimes() {
    let lifetimes = "cache-control: max-age=60 | cdn-cache-control: max-age=60 | own: max-age=60 \
        | surrogate-control: max-age=60 | expires: 0 | age: 1";
    let app = warm(&format!(
        "200 | {lifetimes} | access-control-allow-origin: *"
    ))
    .await;
    let refused = app.ask("/ | range: bytes=10-").await;
    let mut names = Vec::from_iter(refused.head.headers.keys().map(|name| name.as_str()));
    names.sort_unstable();
    assert_eq!(
        names,
        [
            "access-control-allow-origin",
            "cache-status",
            "content-length",
            "content-range"
        ]
    );
}
