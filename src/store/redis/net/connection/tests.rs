use std::{pin::pin, str};

use futures_util::{FutureExt, future::join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split},
    time::{Instant, sleep},
};

use super::*;

const TIMEOUT: Duration = Duration::from_millis(800);

/// A connection whose socket holds `room` bytes, and the server's end of it.
fn connect(lane: Lane, room: usize) -> (Connection, DuplexStream) {
    let ((near, far), traffic) = (duplex(room), Lanes::default());
    let stream = Stream::new(split(near), traffic.of(lane).clone());
    (Connection::new(stream, lane, traffic, TIMEOUT), far)
}

/// A command is an array, so a server that echoes it gives a valid reply.
fn request(word: impl ToString) -> Arc<Request> {
    Arc::new(Request::of(&redis::cmd(&word.to_string())))
}

/// How many commands have reached the server since the last look.
async fn arrivals(server: &mut DuplexStream) -> usize {
    sleep(TIMEOUT / 100).await;
    let mut bytes = Vec::new();
    while server.read_buf(&mut bytes).now_or_never().is_some() {}
    str::from_utf8(&bytes).unwrap().matches('*').count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_caller_gets_its_own_reply_while_others_write_and_hang_up() {
    for room in [5, 1 << 20] {
        let (connection, server) = connect(Lane::Entries, room);
        let (connection, (mut source, mut sink)) = (Arc::new(connection), split(server));
        tokio::spawn(async move { tokio::io::copy(&mut source, &mut sink).await });
        let callers = (0..8).map(|caller| {
            let connection = connection.clone();
            tokio::spawn(async move {
                for turn in 0..100 {
                    connection.call(request("abandoned")).now_or_never();
                    let padding = if turn % 50 == caller { 2048 } else { 0 };
                    let request = request(format!("{caller} {turn:padding$}"));
                    let reply = connection.call(request.clone()).await.unwrap();
                    assert_eq!(reply, request.bytes);
                }
            })
        });
        join_all(callers).await.into_iter().for_each(Result::unwrap);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_to_an_idle_connection_is_written_before_any_task_runs() {
    let (connection, mut server) = connect(Lane::Entries, 1024);
    let mut bytes = Vec::new();
    connection.call(request("PING")).now_or_never();
    server.read_buf(&mut bytes).now_or_never();
    assert_eq!(bytes, request("PING").bytes);
}

#[tokio::test(start_paused = true)]
async fn each_call_has_a_whole_timeout_and_a_late_reply_goes_to_nobody() {
    let (connection, mut server) = connect(Lane::Entries, 1024);
    let waits = [0, 250].map(async |ms| {
        sleep(Duration::from_millis(ms)).await;
        let began = Instant::now();
        let fault = connection.call(request("slow")).await.unwrap_err();
        (fault.cause, began.elapsed().as_millis())
    });
    let timed_out = [800, 850].map(|ms| (Cause::TimedOut, ms));
    assert_eq!(join_all(waits).await, timed_out);

    let mut next = pin!(connection.call(request("next")));
    assert!((&mut next).now_or_never().is_none());
    assert_eq!(arrivals(&mut server).await, 3);
    server.write_all(b":1\r\n:2\r\n:3\r\n").await.unwrap();
    assert_eq!(next.await.unwrap(), ":3\r\n");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_reads_nothing_leaves_no_queue_behind() {
    let (connection, _server) = connect(Lane::Entries, 1);
    for _ in 0..1000 {
        connection.call(request("abandoned")).now_or_never();
    }
    sleep(TIMEOUT / 4).await;
    let shared = connection.shared.upgrade().unwrap();
    let calls = shared.calls.lock();
    assert_eq!((calls.unsent.len(), calls.is_watched), (0, false));
}

#[tokio::test(start_paused = true)]
async fn large_values_are_asked_for_a_few_at_a_time() {
    let (connection, mut server) = connect(Lane::LargeDownloads, 1024);
    tokio::spawn(async move { join_all((0..9).map(|it| connection.call(request(it)))).await });
    assert_eq!(arrivals(&mut server).await, 4);
    server.write_all(b":1\r\n:2\r\n").await.unwrap();
    assert_eq!(arrivals(&mut server).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_fails_its_calls_at_once_and_all_later_ones() {
    let (began, (connection, server)) = (Instant::now(), connect(Lane::Entries, 1));
    let calls = join_all((0..3).map(|it| connection.call(request(it))));
    let (mut replies, ()) = tokio::join!(biased; calls, async { drop(server) });
    replies.push(connection.call(request("later")).await);
    for reply in replies {
        assert_eq!(reply.unwrap_err().cause, Cause::Unreachable);
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_caller_is_stalled_in_its_write_is_not_the_servers() {
    let (connection, mut server) = connect(Lane::Entries, 1024);
    let shared = connection.shared.upgrade().unwrap();
    std::mem::forget(shared.writer.lock());
    let mut call = pin!(connection.call(request("held up")));
    tokio::time::timeout(10 * TIMEOUT, &mut call)
        .await
        .unwrap_err();
    assert_eq!(arrivals(&mut server).await, 0);
}

/// Fails its first write, and takes all later ones.
struct FailsOnce(Option<io::Error>);

impl AsyncWrite for FailsOnce {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.take().map_or(Ok(bytes.len()), Err))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_failed_is_not_tried_again() {
    let ((source, _server), traffic) = (duplex(1), Lanes::default());
    let sink = FailsOnce(Some(io::ErrorKind::OutOfMemory.into()));
    let stream = Stream::new((source, sink), traffic.of(Lane::Entries).clone());
    let connection = Connection::new(stream, Lane::Entries, traffic, TIMEOUT);
    let fault = connection.call(request("once")).await.unwrap_err();
    assert_eq!(fault.cause, Cause::Unreachable);
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_no_call_ends_the_connection() {
    let (connection, mut server) = connect(Lane::Entries, 1024);
    server.write_all(b":1\r\n").await.unwrap();
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    let fault = connection.call(request("next")).await.unwrap_err();
    assert_eq!(fault.cause, Cause::Unreachable);
}
