//! Lets a process dial a server once at a time, and ever more rarely while that fails.
//!
//! A TLS handshake costs Redis as much as a thousand commands, whether or not its client still
//! waits. A fleet that gives up early and dials again at once therefore keeps Redis too busy for
//! any handshake to end in time, long after whatever began it.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::{self, Handle},
    time::Instant,
};

use super::deadline::within;
use crate::store::redis::fault::{Cause, Fault};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After a failure to connect at all, which costs the server nothing.
const LONGEST_CHEAP_PAUSE: Duration = Duration::from_millis(500);
/// A failure that comes this long after the last starts again at the first pause.
const MEMORY: Duration = Duration::from_secs(5);
/// How many times its first length a handshake's time may grow to.
const MOST_PATIENCE: u32 = 8;
/// Fetching a token may take far longer than a call to Redis.
const PROVIDER_PATIENCE: Duration = Duration::from_secs(10);

/// The steps of a dial, in their order.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "tls-no-provider"), expect(dead_code))]
pub(super) enum Step {
    Credentials,
    Roots,
    LookUp,
    Connect,
    Tls,
    Login,
}

impl Step {
    fn is_slow(self) -> Fault {
        let awaits = |what| Fault::new(Cause::TimedOut, format_args!("no answer to {what}"));
        match self {
            Self::Credentials => Cause::Slow("is waiting for the credentials provider").into(),
            Self::Roots => Cause::Slow("is waiting for the system's root certificates").into(),
            Self::LookUp => Cause::Slow("is waiting for the DNS look-up of its name").into(),
            Self::Connect => awaits("the TCP handshake"),
            Self::Tls => awaits("the TLS handshake"),
            Self::Login => awaits("the login"),
        }
    }
}

pub(super) struct Gate {
    least_patience: Duration,
    state: Mutex<State>,
}

struct State {
    /// Held for a whole dial. Another runtime starts a new one, since the holder's may have stopped.
    turn: Option<(runtime::Id, Arc<tokio::sync::Mutex<()>>)>,
    /// The step that began last, and when.
    step: (Step, Instant),
    patience: Duration,
    failure: Option<Failure>,
}

struct Failure {
    fault: Fault,
    /// Before jitter.
    pause: Duration,
    until: Instant,
}

impl Gate {
    pub fn new(timeout: Duration) -> Self {
        let patience = timeout.saturating_mul(4).max(Duration::from_secs(2));
        Self {
            least_patience: patience,
            state: Mutex::new(State {
                turn: None,
                step: (Step::Connect, Instant::now()),
                patience,
                failure: None,
            }),
        }
    }

    /// Runs `dial` in its turn. During the pause after a failure, gives that failure instead.
    pub async fn pass<T>(&self, dial: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let _turn = self.turn().lock_owned().await;
        if let Some(failure) = &self.state.lock().failure
            && Instant::now() < failure.until
        {
            return Err(failure.fault.clone());
        }
        let began = Instant::now();
        let dialled = dial.await.inspect_err(|fault| self.failed(fault))?;
        self.state.lock().patience = self.twice(began.elapsed());
        Ok(dialled)
    }

    fn turn(&self) -> Arc<tokio::sync::Mutex<()>> {
        let (runtime, turn) = (Handle::current().id(), &mut self.state.lock().turn);
        turn.take_if(|(other, _)| *other != runtime);
        turn.get_or_insert((runtime, Arc::default())).1.clone()
    }

    /// Runs one step of a dial. If its time runs out, later ones get twice as long.
    pub async fn step<T, E: Into<Fault>>(
        &self,
        step: Step,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Fault> {
        self.state.lock().step = (step, Instant::now());
        let (patience, if_it_panics) = match step {
            Step::Credentials => (PROVIDER_PATIENCE, Cause::NoCredentials),
            // The kernel sends its packet ever more rarely, so a new attempt gets through sooner.
            Step::Connect => (self.least_patience, Cause::Unreachable),
            _ => (self.patience(), Cause::Unreachable),
        };
        match within(patience, AssertUnwindSafe(work).catch_unwind()).await {
            Some(Ok(outcome)) => outcome.map_err(E::into),
            Some(Err(_)) => Err(Fault::new(if_it_panics, "the attempt panicked")),
            None => {
                self.state.lock().patience = self.twice(patience);
                Err(step.is_slow())
            }
        }
    }

    fn twice(&self, time: Duration) -> Duration {
        let most = self.least_patience.saturating_mul(MOST_PATIENCE);
        time.saturating_mul(2).clamp(self.least_patience, most)
    }

    /// Begins a pause, because a dial failed or a new connection was of no use.
    pub fn failed(&self, fault: &Fault) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let pause = match state.recent_failure() {
            Some(last) if now < last.until => return,
            Some(last) if state.step.0 == Step::Connect => LONGEST_CHEAP_PAUSE.min(2 * last.pause),
            Some(last) => LONGEST_PAUSE.min(2 * last.pause),
            None => FIRST_PAUSE,
        };
        state.failure = Some(Failure {
            fault: fault.clone(),
            pause,
            until: now + pause.mul_f64(0.5 + fastrand::f64() / 2.0),
        });
    }

    /// How long the server may take over a handshake, or leave a connection silent.
    pub fn patience(&self) -> Duration {
        self.state.lock().patience
    }

    /// Whether a credentials provider that has not failed of late was asked less than `limit` ago.
    pub fn expects_credentials(&self, limit: Duration) -> bool {
        let state = self.state.lock();
        let (step, since) = state.step;
        step == Step::Credentials && since.elapsed() < limit && state.recent_failure().is_none()
    }

    /// What a call gets that can wait no longer for a dial.
    pub fn too_slow(&self) -> Fault {
        self.state.lock().step.0.is_slow()
    }
}

impl State {
    fn recent_failure(&self) -> Option<&Failure> {
        let is_recent = |failure: &&Failure| failure.until.elapsed() < MEMORY;
        self.failure.as_ref().filter(is_recent)
    }
}
