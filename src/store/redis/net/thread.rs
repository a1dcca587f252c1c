//! The thread that does the I/O of all stores in this process.

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock, Weak, mpsc},
    task::{Context, Poll},
    thread,
};

use parking_lot::Mutex;
use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
    task::JoinHandle,
};

use crate::store::redis::fault::{Cause, Fault};

/// Starts on first use, and ends when it is dropped.
#[derive(Default)]
pub(super) struct IoThread(OnceLock<Started>);

struct Started {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl IoThread {
    /// The one that other stores hold, if any do.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<IoThread>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let thread = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&thread);
        thread
    }

    /// Runs `work` on the thread. Dropping the future cancels it.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        let started = match self.0.get() {
            Some(started) => started,
            None => {
                let started = start().map_err(|error| Fault::new(Cause::Unreachable, error))?;
                self.0.get_or_init(|| started)
            }
        };
        Task(started.runtime.spawn(work)).await?
    }
}

fn start() -> io::Result<Started> {
    let (_stop, stopped) = oneshot::channel();
    let (report, reported) = mpsc::channel();
    // The runtime is built and dropped on its thread, since dropping one in a task panics.
    let main = move || match runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = report.send(Ok(runtime.handle().clone()));
            let _ = runtime.block_on(stopped);
        }
        Err(error) => drop(report.send(Err(error))),
    };
    thread::Builder::new()
        .name("cache-redis".to_owned())
        .spawn(main)?;
    let runtime = reported.recv().map_err(io::Error::other)??;
    Ok(Started { runtime, _stop })
}

/// A task that is cancelled when this is dropped.
pub(super) struct Task<T>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    /// Spawns on the current runtime, so call it only from the I/O thread.
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, Fault>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map_err(|error| Fault::new(Cause::Unreachable, error))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_runs_on_the_thread_whose_tasks_end_with_it() {
        let (io, (held, dropped)) = (IoThread::default(), oneshot::channel::<()>());
        let work = async {
            tokio::spawn(async move {
                let _held = held;
                std::future::pending::<()>().await;
            });
            Ok(thread::current().name().map(str::to_owned))
        };
        assert_eq!(io.run(work).await.unwrap().unwrap(), "cache-redis");
        drop(io);
        dropped.await.unwrap_err();
    }

    #[tokio::test]
    async fn stores_share_one_thread() {
        let (a, b) = (IoThread::shared(), IoThread::shared());
        let id = || async { Ok(thread::current().id()) };
        assert_eq!(a.run(id()).await.unwrap(), b.run(id()).await.unwrap());
    }
}
