//! Large hits, whose clients read them slowly or not at all.

use axum::body::Body;
use http::Response;
use tokio::time::Instant;

use crate::harness::{Step::*, *};

const LEN: usize = 900_000;
const PAUSE: std::time::Duration = secs(10);

/// The budget has room for one entry, and `/first` has it.
async fn crowded(script: impl Into<Vec<Reply>>) -> (App, Response<Body>) {
    let app = App::on(Cache::builder().fill_buffers(1 << 20), MUTEX, script);
    for path in ["/first", "/"] {
        app.ask(path).await;
    }
    let first = app.open(request("/first")).await.unwrap();
    (app, first)
}

fn file() -> Reply {
    reply("200").body([Filler(LEN / 3), Filler(LEN / 3), Filler(LEN / 3)])
}

async fn read(response: Response<Body>) -> Answer {
    Answer::read(response, Instant::now()).await
}

#[tokio::test(start_paused = true)]
async fn past_the_budget_a_client_that_pauses_still_gets_what_it_asked_for() {
    let with_trailers = reply("200").body([Filler(LEN / 2), Filler(LEN / 2), Trailers("x-end: 1")]);
    for (file, text) in [
        (file(), "/"),
        (file(), "/ | range: bytes=7-"),
        (file(), "/ | range: bytes=299999-300000"),
        (file(), "/ | range: bytes=1-300001, 500000-"),
        (with_trailers, "/"),
    ] {
        let roomy = App::new(MUTEX, [file.clone()]);
        roomy.ask("/").await;
        let (expected, (app, _first)) = (roomy.ask(text).await, crowded([file]).await);

        let paused = app.open(request(text)).await.unwrap();
        sleep(PAUSE).await;
        for answer in [read(paused).await, app.ask(text).await] {
            assert!(answer.body == expected.body && !answer.torn, "{text}");
            assert_eq!(answer.trailers, expected.trailers);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_breaks_off_only_if_it_is_past_the_budget_and_paused_and_its_bytes_are_gone() {
    let changed = reply("200").body([Filler(LEN)]);
    for (next, pause, is_torn) in [
        (file(), PAUSE, false),
        (changed.clone(), ms(0), false),
        (changed, PAUSE, true),
    ] {
        let (app, first) = crowded([file(), file(), next]).await;
        let mut within = vec![first];
        // Those who read one entry have one share.
        within.push(app.open(request("/first")).await.unwrap());
        let past = app.open(request("/")).await.unwrap();

        app.cache.clear().await.unwrap();
        app.ask("/").await;
        sleep(pause).await;
        let past = read(past).await;
        assert_eq!((past.torn, past.body.len() == LEN), (is_torn, !is_torn));
        for response in within {
            assert_eq!(read(response).await, "200 [900000 bytes] hit");
        }
    }
}
