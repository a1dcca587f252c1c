//! Gives a flight a task only once it needs one.
//!
//! A flight's task serves other waiters, and keeps the lease alive against other processes. In a
//! cache without Redis, most flights need neither. Their one caller then polls the flight itself (a
//! *step*): once to get its ticket, and once more when the fill has ended.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

#[derive(Default)]
pub(super) struct Runner(Mutex<State>);

#[derive(Default)]
struct State {
    /// The flight, between two steps.
    resting: Option<BoxFuture<'static, ()>>,
    needs_task: bool,
}

impl Runner {
    /// Keeps the flight until it is [spawned](Self::spawn), or its [`Tether`] is used or dropped.
    pub fn rest(&self, flight: BoxFuture<'static, ()>) {
        let mut state = self.0.lock();
        state.resting = Some(flight);
        if state.needs_task {
            drop(state);
            self.spawn();
        }
    }

    /// Runs the flight until it has to wait, and then lets it [`rest`](Self::rest).
    pub fn step(&self, mut flight: BoxFuture<'static, ()>) {
        let nobody = &mut Context::from_waker(Waker::noop());
        if flight.as_mut().poll(nobody).is_pending() {
            self.rest(flight);
        }
    }

    /// Gives the flight a task, now or after the step that it is in.
    pub fn spawn(&self) {
        let mut state = self.0.lock();
        state.needs_task = true;
        let resting = state.resting.take();
        drop(state);
        if let (Some(flight), Ok(runtime)) = (resting, Handle::try_current()) {
            runtime.spawn(flight);
        }
    }

    pub fn has_task(&self) -> bool {
        self.0.lock().needs_task
    }

    /// Waits until the flight has a task, which it must before it sets a timer. No waker is needed,
    /// since spawning polls the flight again.
    pub async fn in_task(&self) {
        poll_fn(|_| match self.has_task() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }
}

/// Lets a ticket poll its flight. Dropping it spawns the flight, if that has no task yet.
pub(super) struct Tether(pub Arc<Runner>);

impl Tether {
    /// Lets a resting flight act on the end of its fill.
    pub fn step(self) {
        let resting = self.0.0.lock().resting.take();
        if let Some(flight) = resting {
            self.0.step(flight);
        }
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.0.spawn();
    }
}
