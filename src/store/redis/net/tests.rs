use std::{
    future::pending,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use redis::RedisConnectionInfo;
use tokio::{
    io::{AsyncWriteExt, duplex},
    time::{Instant, advance, sleep},
};

use super::{
    deadline::{while_moving, within},
    dialer::log_in,
    gate::{Gate, Step},
};
use crate::store::redis::fault::{Cause, Fault};

const TIMEOUT: Duration = Duration::from_millis(800);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// After how many ms a call fails whose connection moves `bytes` every 10 ms, `times` times.
async fn fails_after(bytes: u64, times: usize) -> u128 {
    let (traffic, began) = (AtomicU64::new(0), Instant::now());
    let work = async {
        for _ in 0..times {
            sleep(ms(5)).await;
            traffic.fetch_add(bytes, Relaxed);
            sleep(ms(5)).await;
        }
        pending::<()>().await
    };
    let outcome = while_moving(TIMEOUT, 10, || traffic.load(Relaxed), || false, work).await;
    assert_eq!(outcome, None);
    began.elapsed().as_millis()
}

#[tokio::test(start_paused = true)]
async fn only_steady_traffic_extends_a_deadline_and_only_so_far() {
    assert_eq!(fails_after(0, 0).await, 800, "silence");
    assert_eq!(fails_after(1, 10_000).await, 900, "a trickle");
    assert_eq!(fails_after(1 << 20, 200).await, 2800, "a stop after 2 s");
    assert_eq!(fails_after(1 << 20, 10_000).await, 8000, "no end");
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_the_process_uses_up_little_of_a_deadline() {
    let work = async {
        sleep(TIMEOUT / 16).await;
        advance(100 * TIMEOUT).await;
        sleep(TIMEOUT * 3 / 4).await;
    };
    within(TIMEOUT, work).await.unwrap();
}

async fn dial(gate: &Gate, step: Step, takes: Duration) -> Result<(), Fault> {
    let work = async {
        sleep(takes).await;
        Ok::<_, Fault>(())
    };
    gate.pass(gate.step(step, work)).await
}

#[tokio::test(start_paused = true)]
async fn dials_take_turns() {
    let (gate, began) = (Gate::new(ms(250)), Instant::now());
    let dials = join_all((0..3).map(|_| dial(&gate, Step::Tls, ms(1200)))).await;
    assert!(dials.iter().all(Result::is_ok));
    assert_eq!(began.elapsed(), ms(3600));
}

#[tokio::test(start_paused = true)]
async fn a_handshake_is_given_longer_each_time_that_one_runs_out() {
    let (gate, mut given) = (Gate::new(ms(250)), Vec::new());
    for _ in 0..5 {
        let began = Instant::now();
        let fault = dial(&gate, Step::Tls, ms(60_000)).await.unwrap_err();
        assert!(fault.to_string().contains("TLS handshake"), "{fault}");
        given.push(began.elapsed().as_secs());
        sleep(ms(2000)).await;
    }
    assert_eq!(given, [2, 4, 8, 16, 16]);

    for _ in 0..2 {
        dial(&gate, Step::Tls, ms(7000)).await.unwrap();
    }
    dial(&gate, Step::Tls, ms(1)).await.unwrap();
    assert_eq!(gate.patience(), ms(2000));
}

#[tokio::test(start_paused = true)]
async fn failing_dials_grow_rare_however_often_they_are_wanted() {
    for (step, longest) in [(Step::Login, ms(2000)), (Step::Connect, ms(500))] {
        let (gate, mut tried) = (Gate::new(ms(250)), Vec::new());
        for _ in 0..3000 {
            let refused = async {
                tried.push(Instant::now());
                Err::<(), _>(Cause::Login)
            };
            let fault = gate.pass(gate.step(step, refused)).await.unwrap_err();
            assert_eq!(fault.cause, Cause::Login);
            sleep(ms(10)).await;
        }
        let pauses = Vec::from_iter(tried.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(pauses[0] <= ms(50));
        let late = &pauses[6..];
        assert!(late.iter().all(|it| (longest / 2..=longest).contains(it)));
        assert!(late.iter().any(|it| *it != late[0]), "they are jittered");
    }
}

#[tokio::test]
async fn a_refusal_that_quotes_the_password_is_cut_before_it() {
    for refusal in [
        "-ERR unknown command 'AUTH', with args beginning with: 'hunter2' \r\n",
        "-ERR unknown command `AUTH`, with args beginning with: `hunter2`, \r\n",
    ] {
        let (mut socket, mut server) = duplex(1024);
        server.write_all(refusal.as_bytes()).await.unwrap();
        let login = RedisConnectionInfo::default().set_password("hunter2");
        let fault = log_in(&mut socket, &login).await.unwrap_err();
        let text = format!("{fault} {fault:?}");
        assert_eq!(fault.cause, Cause::Login);
        assert!(
            text.contains("unknown command") && !text.contains("hunter2"),
            "{text}"
        );
    }
}
