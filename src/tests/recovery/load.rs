//! Requests that arrive at their own rate, however the earlier ones fare.

use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep};

use super::{client::Answer, database::TICK};

#[derive(Debug)]
pub(super) struct Reply {
    /// Since the load began.
    pub sent: Duration,
    pub took: Duration,
    pub answer: Answer,
}

/// Calls `send` `rate` times a second for `span`, which takes that long.
pub(super) async fn arrive(rate: usize, span: Duration, mut send: impl FnMut()) {
    let mut sent = 0;
    for tick in 1..=span.div_duration_f64(TICK).round() as u32 {
        let due = rate * (TICK * tick).as_millis() as usize / 1000;
        (sent..due).for_each(|_| send());
        sent = due;
        sleep(TICK).await;
    }
}

/// Makes numbered requests at `rate` for `span`, and waits for them all.
pub(super) async fn steady(
    rate: usize,
    span: Duration,
    mut request: impl FnMut(u32) -> BoxFuture<'static, Answer>,
) -> Vec<Reply> {
    let (began, mut tasks) = (Instant::now(), Vec::new());
    let send = || {
        let (sent, answer) = (began.elapsed(), request(tasks.len() as u32));
        tasks.push(tokio::spawn(async move {
            let answer = answer.await;
            let took = began.elapsed() - sent;
            Reply { sent, took, answer }
        }));
    };
    arrive(rate, span, send).await;
    let replies = join_all(tasks).await;
    replies.into_iter().map(Result::unwrap).collect()
}

/// Makes `count` numbered requests at once, and waits for them all.
pub(super) async fn burst(
    count: usize,
    request: impl FnMut(u32) -> BoxFuture<'static, Answer>,
) -> Vec<Reply> {
    steady(count * 1000 / TICK.as_millis() as usize, TICK, request).await
}

pub(super) fn failures(replies: &[Reply]) -> usize {
    replies.iter().filter(|it| it.answer.is_err()).count()
}
